import { expect, test } from 'vitest'
import { route } from '../protocol/delivery/routes.js'
import { startHub } from '../support/hub.js'
import { attempt, connect, numbers, persistent, texts, topics } from '../support/raw-client.js'
import { codesOf, KIB, padded, park } from './support.js'

const RETAIN = { retain: true }

test('limits.connections refuses a newcomer, but not a takeover', async () => {
  const { port, logged } = await startHub({ limits: { connections: 1 } })
  await connect(port, { clientId: 'only' })
  expect((await attempt(port)).connack.reasonCode).toBe(0x97)
  expect((await attempt(port, { version: 4 })).connack.returnCode).toBe(3)
  await (await connect(port, { clientId: 'only' })).disconnect()
  await connect(port)
  expect(logged.join('')).toContain('limits.connections')
})

test('limits.subscriptions refuses a new filter, but not a known one', async () => {
  const { broker, port, logged } = await startHub({ limits: { subscriptions: 1 } })
  const client = await connect(port)
  expect([await client.subscribe('a'), await client.subscribe('b'), await client.subscribe('a', 2)]).toEqual([
    1, 0x97, 2,
  ])
  await client.unsubscribe('a')
  expect(broker.subscriptions.trie.root.leaf).toBe(true)
  expect(await client.subscribe('b')).toBe(1)
  expect(broker.counters.subscriptionsOverLimit).toBe(1)
  expect(logged.join('')).toContain('limits.subscriptions')
})

test('message.length.max takes a packet of that size, and not a byte more [MQTT-3.2.2-15]', async () => {
  const client = await connect((await startHub({ message: { length: { max: 1000 } } })).port)
  // The rest of the packet takes 9 bytes.
  await client.publish('t', 'x'.repeat(991))
  client.send(client.message('t', 'x'.repeat(992)))
  expect(await client.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x95 }])
})

test('limits.retained refuses growth, but not a replacement or a deletion', async () => {
  const { port, logged } = await startHub({ limits: { retained: '10k' } })
  const [publisher, subscriber] = [await connect(port), await connect(port)]
  await subscriber.subscribe('+')
  const retain = async (topic, size) => (await publisher.publish(topic, 'x'.repeat(size), RETAIN)).reasonCode
  expect([await retain('a', 8 * KIB), await retain('b', 4 * KIB), await retain('a', 8 * KIB)]).toEqual([0, 0x97, 0])
  await publisher.publish('passed', 'x'.repeat(4 * KIB), { qos: 0, retain: true })
  expect([await retain('a', 0), await retain('b', 4 * KIB)]).toEqual([0, 0])
  expect(topics(await subscriber.receive(5))).toEqual(['a', 'a', 'passed', 'a', 'b'])
  await subscriber.subscribe('#')
  expect(topics(await subscriber.receive())).toEqual(['b'])
  await subscriber.expectNothing()
  expect(logged.join('')).toContain('limits.retained')
})

test("limits.rate allows a second's worth at once, to each client", async () => {
  const { port, skip, logged } = await startHub({ limits: { rate: 3 } })
  const [modern, old] = [await connect(port), await connect(port, { version: 4 })]
  for (const _ of [1, 2]) {
    expect(codesOf(await modern.publishAll('t', numbers(5)))).toEqual([0x10, 0x10, 0x10, 0x97, 0x97])
    await skip(1000)
  }
  old.send(...numbers(5).map((text) => old.message('t', text)))
  expect(await old.closed()).toMatchObject(Array(3).fill({ cmd: 'puback' }))
  expect(logged.join('')).toContain('limits.rate')
})

test('higher priorities leave a queue first, also after a restart', async () => {
  const priorities = [
    { topic: 'alarm/#', priority: 255 },
    { topic: '+/warm', priority: 1 },
  ]
  const first = await startHub({ sessions: { queue: { priorities } } })
  await park(first.port, 's', '#')
  const publisher = await connect(first.port)
  for (const topic of ['a/cold', 'a/warm', 'alarm/warm', 'b/cold', 'b/warm', 'alarm'])
    await publisher.publish(topic, 'x')
  const subscriber = await connect((await first.restart()).port, persistent('s'))
  expect(topics(await subscriber.receive(6))).toEqual(['alarm/warm', 'alarm', 'a/warm', 'b/warm', 'a/cold', 'b/cold'])
})

test.each([
  [false, ['at 1']],
  [true, ['at 0', 'at 1']],
])('sessions.queue.qos0 %s: an offline session gets %j', async (qos0, expected) => {
  const first = await startHub({ sessions: { queue: { qos0 } } })
  await park(first.port, 's', 't')
  const publisher = await connect(first.port)
  for (const qos of [0, 1]) await publisher.publish('t', `at ${qos}`, { qos })
  expect(first.broker.counters.drops.offline).toBe(qos0 ? 0 : 1)
  const subscriber = await connect((await first.restart()).port, persistent('s'))
  expect(texts(await subscriber.receive(expected.length))).toEqual(expected)
})

test.each([
  ['expired', {}, { messageExpiryInterval: 100 }],
  ['retention', { message: { ingress: { qos1: { cleanup: { retention: '100s' } } } } }, {}],
])('old messages leave a queue as %s, without waiting for a reader', async (reason, config, properties) => {
  const { broker, port, skip } = await startHub(config)
  await park(port, 's', 't')
  const publisher = await connect(port)
  await publisher.publishAll('t', padded(200, KIB), { properties })
  await skip(60_000)
  await publisher.publish('t', 'young', { properties })
  await skip(45_000)
  await broker.saved()
  expect(broker.counters.drops[reason]).toBe(200)
  expect(broker.backlog.storedBytes).toBeLessThan(64 * KIB)
  expect(texts(await (await connect(port, persistent('s'))).receive())).toEqual(['young'])
})

test('a chain of routes stops at the hop limit', async () => {
  const subscriptions = numbers(70).map((hop) => route(`hop/${hop}`, `hop/${Number(hop) + 1}`))
  const { broker, port } = await startHub({ subscriptions })
  const client = await connect(port)
  await client.subscribe('hop/+', 0)
  await client.publish('hop/0', 'x')
  expect(topics(await client.take(65)).at(-1)).toBe('hop/64')
  await client.expectNothing()
  expect(broker.counters.drops['hop-limit']).toBe(1)
})

test.each([
  ['begins with $', 'in/$SYS'],
  ['is empty', 'in/'],
])("a route's copy whose topic %s is dropped with that reason", async (why, topic) => {
  const { broker, port, logged } = await startHub({ subscriptions: [route('in/+', '{1}')] })
  const client = await connect(port)
  await client.subscribe('#')
  await client.publish(topic, 'x')
  expect(topics(await client.receive())).toEqual([topic])
  await client.expectNothing()
  expect(broker.counters.drops['invalid-copy']).toBe(1)
  expect(logged.join('')).toContain(why)
})
