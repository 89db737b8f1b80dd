import { expect, test } from 'vitest'
import { openStore } from '../../src/store/lmdb-store.js'
import { codesOf, HOUR, KIB, padded, park } from '../broker/support.js'
import { eventually, startHub } from '../support/hub.js'
import { connect, numbers, persistent } from '../support/raw-client.js'

const MONTH = 30 * 24 * HOUR
const OLD = { version: 4 }

/** An offline session with that many numbered messages. */
async function backlog(port, clientId, payloads, options = OLD) {
  await park(port, clientId, clientId, options)
  const publisher = await connect(port)
  expect(codesOf(await publisher.publishAll(clientId, payloads)).filter(Boolean)).toEqual([])
  await publisher.disconnect()
}

test('the default expiry keeps the backlog, also across restarts, and the session is gone', async () => {
  const first = await startHub()
  await backlog(first.port, 's', numbers(5))
  const second = await first.restart({}, MONTH + HOUR)
  const { broker, port } = await second.restart()
  expect(broker.deadLetters.count).toBe(5)
  expect(broker.sessions.size).toBe(0)
  expect((await connect(port, persistent('s', OLD))).connack.sessionPresent).toBe(false)
  expect(second.logged.join('')).toContain('kept as dead letters')
})

test.each([
  ['the config', { sessions: { expiry: '30d' } }, OLD],
  ['a 5.0 client', {}, { properties: { sessionExpiryInterval: MONTH / 1000 } }],
])('an expiry that %s asked for keeps nothing, though it equals the default', async (_who, config, options) => {
  const first = await startHub(config)
  await backlog(first.port, 's', numbers(5), options)
  const { broker } = await first.restart(config, MONTH + HOUR)
  expect([broker.sessions.size, broker.deadLetters.count, broker.backlog.slots.count]).toEqual([0, 0, 0])
})

test('dead letters are evicted oldest first, and only as far as space is needed', async () => {
  const { broker, port, skip } = await startHub({ storage: { max: '1m' } })
  for (const name of ['a', 'b', 'c']) await backlog(port, name, padded(24, 10 * KIB))
  await skip(MONTH + HOUR)
  await backlog(port, 'd', padded(24, 10 * KIB))
  expect(broker.deadLetters.count).toBe(72)
  await backlog(port, 'e', padded(16, 10 * KIB))
  const left = (name) => broker.deadLetters.of(name)[0].deliveryQueue.queued.length
  expect([left('a'), left('b'), left('c')]).toEqual([12, 24, 24])
  await broker.saved()
  expect(broker.backlog.storedBytes).toBeLessThan(broker.config.storage.max)
  expect(broker.deadLetters.of('')[0].deadLetters).toMatchObject({ reason: 'lost', lost: 12 })
})

test('a session that expires during a retained replay leaves only its stored messages as dead letters', async () => {
  const { broker, port, skip } = await startHub({ message: { egress: { qos1: { buffer: { size: 1 } } } } })
  const publisher = await connect(port)
  for (const name of numbers(3)) await publisher.publish(`r/${name}`, 'x', { retain: true })
  const client = await connect(port, persistent('s', OLD))
  await client.subscribe('r/+')
  await client.take(1)
  await client.hangUp()
  await publisher.publish('r/new', 'x')
  await skip(MONTH + HOUR)
  expect([broker.deadLetters.count, broker.backlog.slots.count, broker.drainer.replayCount]).toEqual([2, 2, 0])
})

test('dead letters are evicted to free memory for new sessions', async () => {
  const { broker, port, skip } = await startHub({ limits: { state: '4m' } })
  const names = numbers(90)
  for (const name of names) await park(port, name, 't', OLD)
  await (await connect(port)).publishAll('t', numbers(400))
  await skip(MONTH + HOUR)
  await eventually(() => expect(broker.deadLetters.count).toBe(36_000))
  for (const batch of numbers(20)) {
    await Promise.all(numbers(25).map((name) => park(port, `new-${batch}-${name}`, 'u')))
    await skip(0)
  }
  expect(broker.deadLetters.count).toBeGreaterThan(0)
  expect(broker.deadLetters.count).toBeLessThan(36_000)
})

test('messages whose bodies a salvaged store lacks are on record as lost', async () => {
  const first = await startHub()
  await backlog(first.port, 's', numbers(5))
  await first.hub.stop()
  const store = await openStore(first.hub.config.storage.dir)
  const bodies = []
  for await (const rows of store.read('bodies')) bodies.push(...rows.map(({ key }) => ({ table: 'bodies', key })))
  await store.commit(bodies)
  await store.close()
  const { port, hub } = await first.restart()
  await connect(port, persistent('s', OLD))
  await eventually(() =>
    expect(hub.monitor.alarms.list()).toMatchObject([{ id: 'messages_lost', summary: expect.stringContaining('(5)') }]),
  )
})
