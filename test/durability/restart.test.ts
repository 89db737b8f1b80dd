import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { expect, test } from 'vitest'
import { KIB, MIB, numbersOf, padded, park } from '../broker/support.js'
import { startHub } from '../support/hub.js'
import { connect, numbers, persistent, texts, topics } from '../support/raw-client.js'

const lasting = (clientId, seconds, options = {}) =>
  persistent(clientId, { ...options, properties: { sessionExpiryInterval: seconds } })

test('an unacknowledged delivery goes to its subscriber, and to nobody else', async () => {
  const first = await startHub()
  const [quick, slow] = [await connect(first.port, persistent('quick')), await connect(first.port, persistent('slow'))]
  for (const subscriber of [quick, slow]) await subscriber.subscribe('t')
  await (await connect(first.port)).publish('t', 'x')
  await quick.receive()
  await quick.ping()
  const [{ messageId }] = await slow.take(1)
  await park(first.port, 'late', 't')
  const { port } = await first.restart()
  expect(await (await connect(port, persistent('slow'))).receive()).toMatchObject([{ messageId, dup: true, text: 'x' }])
  for (const clientId of ['quick', 'late']) await (await connect(port, persistent(clientId))).expectNothing()
})

test('subscriptions keep their options and groups, and removed ones stay removed', async () => {
  const first = await startHub()
  const before = await connect(first.port, persistent('s'))
  await before.subscribe('t', 1, { nl: true, rap: true, properties: { subscriptionIdentifier: 7 } })
  for (const filter of ['$share/g/job', 'gone']) await before.subscribe(filter)
  await before.unsubscribe('gone')
  await (await connect(first.port)).publish('t', 'queued', { retain: true })
  const { port } = await first.restart()
  const [after, publisher] = [await connect(port, persistent('s')), await connect(port)]
  await after.publish('t', 'own')
  for (const topic of ['gone', 't', 'job']) await publisher.publish(topic, 'live', { qos: 2, retain: true })
  const properties = { subscriptionIdentifier: 7 }
  expect(await after.receive(3)).toMatchObject([
    { text: 'queued', retain: true, properties },
    { topic: 't', text: 'live', qos: 1, retain: true, properties },
    { topic: 'job', retain: false },
  ])
})

test('a retained message keeps its writer and its deadline through two restarts', async () => {
  const first = await startHub()
  const writer = await connect(first.port, { clientId: 'phone' })
  await writer.publish('t', 'x', { retain: true, properties: { messageExpiryInterval: 1000 } })
  for (const payload of ['x', '']) await writer.publish('deleted', payload, { retain: true })
  const { broker, port, skip } = await (await first.restart({}, 300_000)).restart({}, 300_000)
  expect(broker.retained.trie.get('t').toMessage().origin.clientId).toBe('phone')
  const client = await connect(port)
  await client.subscribe('+')
  const { messageExpiryInterval } = (await client.receive())[0].properties
  expect(messageExpiryInterval).toBeGreaterThan(350)
  expect(messageExpiryInterval).toBeLessThanOrEqual(400)
  await client.expectNothing()
  await skip(401_000)
  expect(broker.retained.count).toBe(0)
})

test('sessions, queued messages and will delays run out while the broker is down', async () => {
  const first = await startHub()
  await park(first.port, 'watcher', '#')
  await (await connect(first.port, lasting('brief', 100))).disconnect()
  await (await connect(first.port)).publish('stale', 'x', { properties: { messageExpiryInterval: 100 } })
  for (const willDelayInterval of [100, 300]) {
    const will = { topic: `will/${willDelayInterval}`, payload: '', qos: 1, properties: { willDelayInterval } }
    await (await connect(first.port, persistent(will.topic, { will }))).hangUp()
  }
  const { port, skip } = await first.restart({}, 200_000)
  expect((await connect(port, lasting('brief', 100))).connack.sessionPresent).toBe(false)
  const watcher = await connect(port, persistent('watcher'))
  expect(topics(await watcher.receive())).toEqual(['will/100'])
  await watcher.expectNothing()
  await skip(101_000)
  expect(topics(await watcher.receive())).toEqual(['will/300'])
})

test('messages past cleanup.retention by the time of a restart are not delivered', async () => {
  const config = { message: { ingress: { qos1: { cleanup: { retention: '100s' } } } } }
  const first = await startHub(config)
  await park(first.port, 's', 't')
  await (await connect(first.port)).publish('t', 'stale')
  const { port } = await first.restart(config, 200_000)
  const subscriber = await connect(port, persistent('s'))
  await subscriber.publish('t', 'fresh')
  expect(texts(await subscriber.receive())).toEqual(['fresh'])
})

test('retained messages that a subscription had not yet been sent come after a restart', async () => {
  const first = await startHub()
  const publisher = await connect(first.port)
  for (const topic of numbers(5)) await publisher.publish(topic, 'x', { retain: true })
  const slow = await connect(first.port, persistent('s', { properties: { receiveMaximum: 1 } }))
  await slow.subscribe('+')
  await slow.take(1)
  const back = await connect((await first.restart()).port, persistent('s'))
  const seen = new Set()
  while (seen.size < 5) seen.add((await back.receive())[0].topic)
  expect([...seen].sort()).toEqual(numbers(5))
})

test("a shared group's message that a clean member had taken over is handed back", async () => {
  const first = await startHub()
  await park(first.port, 'first', '$share/g/t')
  await (await connect(first.port)).publish('t', 'job')
  await park(first.port, 'last', '$share/g/t')
  const clean = await connect(first.port)
  await clean.subscribe('$share/g/t')
  await connect(first.port, { clientId: 'first' })
  await clean.take(1)
  expect(texts(await (await connect((await first.restart()).port, persistent('last'))).receive())).toEqual(['job'])
})

test('a backlog larger than the cache is stored once, and read back in order by two sessions', async () => {
  const { broker, port } = await startHub()
  for (const clientId of ['a', 'b']) await park(port, clientId, 't')
  await (await connect(port)).publishAll('t', padded(2500, 10 * KIB))
  expect(broker.backlog.storedBytes).toBeLessThan(26 * MIB)
  expect([...broker.backlog.storedSegments].some(({ bytes }) => bytes === undefined)).toBe(true)
  const readers = await Promise.all(['a', 'b'].map((clientId) => connect(port, persistent(clientId))))
  for (const messages of await Promise.all(readers.map((reader) => reader.receive(2500)))) {
    expect(numbersOf(messages)).toEqual(numbers(2500))
  }
})

test('messages of every size up to the limit survive, in order', async () => {
  const first = await startHub()
  await park(first.port, 's', 't')
  const publisher = await connect(first.port)
  const payloads = [1, 64 * KIB, 1, 256 * KIB, 0, 16 * MIB - 12, 1].map((size, index) =>
    Buffer.alloc(size, `${index}-`),
  )
  for (const payload of payloads) await publisher.publish('t', payload, { qos: 2 })
  await publisher.publish('kept', payloads[3], { retain: true })
  const subscriber = await connect((await first.restart()).port, persistent('s', { version: 4 }))
  await subscriber.subscribe('kept')
  for (const payload of [...payloads, payloads[3]])
    expect((await subscriber.receive())[0].payload.equals(payload)).toBe(true)
})

test('a data folder that cannot be made is refused at start, by name', async () => {
  const { folder } = await startHub()
  writeFileSync(join(folder, 'file'), '')
  const dir = join(folder, 'file', 'data')
  await expect(startHub({ storage: { dir } })).rejects.toThrow(join(folder, 'file'))
  await expect(startHub({}, { folder })).rejects.toThrow('Another broker')
})
