import { describe, expect, test } from 'vitest'
import { codesOf, HOUR, KIB, MIB, numbersOf, padded, park } from '../broker/support.js'
import { eventually, startHub } from '../support/hub.js'
import { attempt, connect, numbers, persistent, texts } from '../support/raw-client.js'
import { canMount, smallDisk } from '../support/small-disk.js'

const MONTH = 30 * 24 * HOUR
const OLD = { version: 4 }

async function startOnDisk(bytes) {
  const disk = await smallDisk(bytes)
  return { ...(await startHub({ storage: { dir: disk.data } })), disk }
}

describe.skipIf(!canMount)('when the disk is full', () => {
  test('deleting one of two interleaved sessions does not keep the other from draining', async () => {
    const { broker, port, disk, skip } = await startOnDisk(64 * MIB)
    for (const name of ['a', 'b']) await park(port, name, name)
    const publisher = await connect(port)
    const payloads = padded(10_000, 2 * KIB)
    publisher.send(...payloads.map((payload, at) => publisher.message(at % 5 < 3 ? 'a' : 'b', payload)))
    for (const _ of payloads) expect((await publisher.next('puback')).reasonCode).toBe(0)
    disk.leave(0)
    await eventually(() => expect(broker.quota.storeFailure).toBeDefined())
    await broker.turn.run(() => broker.sessions.end(broker.sessions.get('a'), 'deleted'))
    await eventually(() => broker.saved())
    // Long enough for the half-empty segments to be due for compaction, and to be read for it.
    for (const _ of numbers(20)) await skip(3000).then(() => broker.saved())
    const reader = await connect(port, persistent('b'))
    expect(numbersOf(await reader.receive(4000))).toEqual(numbers(10_000).filter((at) => at % 5 >= 3))
  })

  test('compaction still gives back the space of a deleted session, if the backlog itself filled it', async () => {
    const { broker, port, skip } = await startOnDisk(16 * MIB)
    for (const name of ['a', 'b']) await park(port, name, name)
    const publisher = await connect(port)
    const publish = async (at) => (await publisher.publish(at % 5 < 4 ? 'a' : 'b', 'x'.repeat(10 * KIB))).reasonCode
    for (let at = 0; (await publish(at)) === 0; at++);
    await broker.turn.run(() => broker.sessions.end(broker.sessions.get('a'), 'deleted'))
    await eventually(async () => {
      await skip(3000)
      expect(broker.backlog.storedBytes).toBeLessThan(4 * MIB)
      expect(await publish(4)).toBe(0)
    })
  })

  test('dead letters give way once something is refused for lack of it, and not before', async () => {
    const { broker, port, disk, skip } = await startOnDisk(16 * MIB)
    await park(port, 'gone', 'old', OLD)
    const publisher = await connect(port)
    let kept = 0
    while ((await publisher.publish('old', 'x'.repeat(60 * KIB))).reasonCode === 0) kept++
    await skip(2000)
    await skip(MONTH + HOUR)
    disk.leave(3 * MIB)
    await eventually(() => expect(broker.quota.storeFailure).toBeDefined())
    for (const _ of numbers(3)) await skip(2000)
    expect(broker.deadLetters.count).toBe(kept)
    await eventually(async () => {
      await skip(1000)
      expect((await attempt(port, persistent('new'))).connack.reasonCode).toBe(0)
    }, 40_000)
    expect(broker.deadLetters.count).toBeGreaterThan(0)
    expect(broker.deadLetters.count).toBeLessThan(kept)
  })

  test('a QoS 2 message whose commit did not fit reaches each subscriber once', async () => {
    const { broker, port, disk } = await startOnDisk(16 * MIB)
    await park(port, 'stored', 't')
    const [live, publisher] = [await connect(port), await connect(port, persistent('publisher'))]
    await live.subscribe('t', 2)
    const fill = { collect: (writes) => writes.some(({ table }) => table === 'bodies') && disk.leave(0) }
    broker.journal.contributors.push(fill)
    const message = publisher.message('t', '0 '.padEnd(200 * KIB), { qos: 2 })
    publisher.send(message)
    expect(await publisher.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x97 }])
    broker.journal.contributors.pop()
    disk.leave(16 * MIB)
    await eventually(() => expect(broker.quota.storeFailure).toBeUndefined())
    const again = await connect(port, persistent('publisher'))
    again.send({ ...message, dup: true })
    expect((await again.next('pubrec')).reasonCode).toBe(0)
    for (const subscriber of [live, await connect(port, persistent('stored'))]) {
      expect(numbersOf(await subscriber.receive())).toEqual(['0'])
      await subscriber.expectNothing()
    }
  })
})

test('an expired member hands a long queue to its group over several turns, and leaves no dead letters', async () => {
  const { broker, port, clock } = await startHub()
  await park(port, 'gone', '$share/g/t', OLD)
  expect(codesOf(await (await connect(port)).publishAll('t', numbers(3000))).filter(Boolean)).toEqual([])
  await park(port, 'other', '$share/g/t')
  // Each look at the clock takes 5 ms, so that slices are short.
  const { monotonic } = clock
  let looks = 0
  clock.monotonic = () => monotonic() + 5 * ++looks
  const { queued } = broker.sessions.get('other').deliveryQueue
  const inFirstSlice = await broker.turn.run(() => {
    broker.sessions.end(broker.sessions.get('gone'), 'expired')
    return queued.length
  })
  expect(inFirstSlice).toBeLessThan(1000)
  expect(texts(await (await connect(port, persistent('other'))).receive(3000))).toEqual(numbers(3000))
  await eventually(() => expect(broker.deadLetters.queues.size).toBe(0))
})
