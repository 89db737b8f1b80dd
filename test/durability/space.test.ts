import { expect, test } from 'vitest'
import { codesOf, HOUR, KIB, MIB, numbersOf, padded, park } from '../broker/support.js'
import { eventually, startHub } from '../support/hub.js'
import { connect, numbers, persistent, texts } from '../support/raw-client.js'

const SMALL = { storage: { max: '1m' } }

/** Publishes numbered messages of 10 KiB, and returns how many were taken. All later ones must have been refused. */
async function fill(publisher, topic, count = 40) {
  const codes = codesOf(await publisher.publishAll(topic, padded(count, 10 * KIB)))
  const taken = codes.filter((code) => code === 0).length
  expect(codes.slice(taken)).toEqual(Array(count - taken).fill(0x97))
  return taken
}

test('space is reused while an abandoned session holds a few old messages', async () => {
  const started = await startHub()
  const { hub, broker, port, skip } = started
  await park(port, 'abandoned', 'rare')
  await park(port, 'busy', 'bulk')
  const publisher = await connect(port)
  const sizes = []
  for (let round = 0; round < 6; round++) {
    for (const text of numbers(30, 30 * round)) {
      await Promise.all([publisher.publishAll('bulk', padded(6, 10 * KIB)), publisher.publishAll('rare', [text])])
    }
    const busy = await connect(port, persistent('busy'))
    await busy.receive(180)
    await busy.disconnect()
    await skip(3000)
    await eventually(() => expect(broker.backlog.storedBytes).toBeLessThan(128 * KIB))
    sizes.push(hub.store.fileBytes)
  }
  expect(sizes[5]).toBeLessThan(sizes[1] + 2 * MIB)
  const back = await connect((await started.restart()).port, persistent('abandoned'))
  expect(texts(await back.receive(180))).toEqual(numbers(180))
})

test('segments that are only on disk are compacted too', async () => {
  const first = await startHub()
  await park(first.port, 'rare', 'rare')
  await park(first.port, 'bulk', '+')
  const publisher = await connect(first.port)
  for (const text of numbers(20)) {
    await Promise.all([publisher.publishAll('bulk', padded(6, 10 * KIB)), publisher.publishAll('rare', [text])])
  }
  const second = await first.restart()
  await connect(second.port, { clientId: 'bulk' })
  await second.skip(3000)
  await eventually(() => expect(second.broker.backlog.storedBytes).toBeLessThan(4 * KIB))
  expect(texts(await (await connect((await second.restart()).port, persistent('rare'))).receive(20))).toEqual(
    numbers(20),
  )
})

test('when one session holds a quarter of the store, only messages for it are refused, and nobody else gets them', async () => {
  const { port, logged } = await startHub(SMALL)
  await park(port, 'full', 't')
  await park(port, 'other', 'u')
  const [publisher, old, live] = [await connect(port), await connect(port, { version: 4 }), await connect(port)]
  await live.subscribe('t', 0)
  const taken = await fill(publisher, 't')
  expect(taken).toBe(26)
  await live.take(taken)
  await live.expectNothing()
  old.send(old.message('t', 'x'))
  expect(await old.closed()).toEqual([])
  expect(await fill(publisher, 'u', 5)).toBe(5)
  expect(logged.join('')).toMatch(/queued for full.*storage\.max/)
  const back = await connect(port, persistent('full'))
  expect(numbersOf(await back.receive(taken))).toEqual(numbers(taken))
  expect(await fill(publisher, 't', 5)).toBe(5)
})

test('a full store refuses, drops nothing that it took, and takes more once it is read', async () => {
  const first = await startHub(SMALL)
  const publisher = await connect(first.port)
  const taken = []
  for (const name of numbers(6)) {
    await park(first.port, name, name)
    taken.push(await fill(publisher, name, 20))
  }
  expect(taken).toEqual([20, 20, 20, 20, 20, 2])
  const { broker, port } = await first.restart()
  const again = await connect(port)
  expect((await again.publish('new', 'x', { retain: true })).reasonCode).toBe(0x97)
  expect(await fill(again, '5', 1)).toBe(0)
  for (const [name, count] of taken.entries()) {
    const reader = await connect(port, persistent(`${name}`))
    expect(numbersOf(await reader.receive(count))).toEqual(numbers(count))
    await reader.disconnect()
  }
  await broker.saved()
  expect(await fill(again, '5', 20)).toBe(20)
})

test('a session at its share is abandoned once it has been offline for 48 hours', async () => {
  const { port, skip, logged } = await startHub(SMALL)
  await park(port, 's', 't')
  const publisher = await connect(port)
  await fill(publisher, 't')
  await skip(47 * HOUR)
  expect(await fill(publisher, 't', 1)).toBe(0)
  await skip(HOUR)
  expect(await fill(publisher, 't', 1)).toBe(1)
  expect((await connect(port, persistent('s'))).connack.sessionPresent).toBe(false)
  expect(logged.join('')).toContain('abandoned')
})

test('sessions.queue.max counts neither QoS 0 nor what was in flight, and others still get every message', async () => {
  const { broker, port } = await startHub({ sessions: { queue: { max: 3, qos0: true } } })
  const [publisher, live] = [await connect(port), await connect(port)]
  const away = await connect(port, persistent('away'))
  for (const client of [live, away]) await client.subscribe('t', 1)
  await publisher.publishAll('t', ['sent'])
  await away.take(1)
  await away.hangUp()
  await eventually(() => expect(broker.sessions.get('away').connection).toBeUndefined())
  await publisher.publish('t', 'light', { qos: 0 })
  expect(codesOf(await publisher.publishAll('t', numbers(5)))).toEqual(Array(5).fill(0))
  expect(texts(await live.receive(7))).toEqual(['sent', 'light', ...numbers(5)])
  const back = await connect(port, persistent('away'))
  expect(texts(await back.receive(5))).toEqual(['sent', 'light', ...numbers(3)])
  await back.expectNothing()
  expect(broker.counters.drops['queue-max']).toBe(2)
})

test('with sessions.queue.max, a stalled client keeps its share of the store, and no publisher is refused', async () => {
  const { broker, port } = await startHub({ ...SMALL, sessions: { queue: { max: 3 } } })
  const stalled = await connect(port, persistent('stalled', { properties: { receiveMaximum: 1 } }))
  await stalled.subscribe('t', 1)
  expect(await fill(await connect(port), 't')).toBe(40)
  const { queued } = broker.sessions.get('stalled').deliveryQueue
  expect(queued.length).toBeGreaterThan(20)
  expect(broker.counters.drops['queue-max']).toBe(39 - queued.length)
  expect(queued.length).toBeLessThan(30)
})

test.each([1, 8])('drop-oldest with %i sessions refuses nothing, and keeps the newest in order', async (sessions) => {
  const { broker, port } = await startHub({ storage: { ...SMALL.storage, overflow: 'drop-oldest' } })
  const publisher = await connect(port)
  for (const name of numbers(sessions)) await park(port, name, name)
  for (const text of padded(40, 10 * KIB)) {
    const acks = await Promise.all(numbers(sessions).map((name) => publisher.publishAll(name, [text])))
    expect(codesOf(acks.flat())).toEqual(Array(sessions).fill(0))
  }
  expect(broker.backlog.storedBytes).toBeLessThanOrEqual(MIB)
  let delivered = 0
  for (const name of numbers(sessions)) {
    const reader = await connect(port, persistent(name))
    const oldest = Number(numbersOf(await reader.receive())[0])
    expect(numbersOf(await reader.receive(39 - oldest))).toEqual(numbers(39 - oldest, oldest + 1))
    delivered += 40 - oldest
  }
  expect(delivered).toBeGreaterThanOrEqual(sessions === 1 ? 25 : 90)
  expect(broker.counters.drops.overflow).toBe(40 * sessions - delivered)
})
