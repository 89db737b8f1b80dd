import { describe, expect, test } from 'vitest'
import { codesOf, KIB, MIB, numbersOf, padded, park } from '../broker/support.js'
import { eventually, startHub } from '../support/hub.js'
import { connect, numbers, persistent } from '../support/raw-client.js'
import { canMount, smallDisk } from '../support/small-disk.js'

async function startOnDisk(bytes) {
  const disk = await smallDisk(bytes)
  const started = await startHub({ storage: { dir: disk.data } })
  await park(started.port, 'reader', 't/#')
  return { ...started, disk }
}

describe.skipIf(!canMount)('on a small disk', () => {
  test.each([
    ['queued', 't', {}],
    ['retained', 'r', { retain: true }],
  ])('of %s messages that come at once, those that would not fit are refused', async (_kind, prefix, options) => {
    const first = await startOnDisk(4 * MIB)
    const publishers = await Promise.all(numbers(100).map(() => connect(first.port)))
    const payloads = padded(100, 60 * KIB)
    const acks = publishers.map((client, at) => client.publish(`${prefix}/${at}`, payloads[at], options))
    const codes = codesOf(await Promise.all(acks))
    const taken = numbers(100).filter((_, at) => codes[at] < 0x80)
    expect(new Set(codes.filter((code) => code >= 0x80))).toEqual(new Set([0x97]))
    expect(taken.length).toBeGreaterThan(30)
    const reader = await connect((await first.restart()).port, persistent('reader'))
    await reader.subscribe('r/#')
    expect(numbersOf(await reader.receive(taken.length)).sort()).toEqual(taken.sort())
    await reader.expectNothing()
  })

  /** Stores a backlog. Then another program takes the rest of the disk, unseen, and a large message comes. */
  async function overrun(options = {}) {
    const started = await startOnDisk(16 * MIB)
    const publisher = await connect(started.port, persistent('publisher'))
    expect(codesOf(await publisher.publishAll('t/a', padded(2000, KIB)))).toEqual(Array(2000).fill(0))
    const large = publisher.message('t/a', '2000 '.padEnd(4 * MIB), options)
    const stopFilling = beforeLargeCommit(started.broker, () => started.disk.leave(0))
    publisher.send(large)
    expect((await publisher.closed()).filter(({ cmd }) => cmd !== 'disconnect')).toEqual([])
    stopFilling()
    return { ...started, large }
  }

  function beforeLargeCommit(broker, act) {
    const contributor = { collect: (writes) => writes.some(({ value }) => value?.length > MIB) && act() }
    broker.journal.contributors.push(contributor)
    return () => broker.journal.contributors.splice(broker.journal.contributors.indexOf(contributor), 1)
  }

  test.each([{ qos: 1 }, { qos: 2 }, { retain: true }])(
    'a backlog drains after a commit that did not fit (%j), and the message can be sent again',
    async (options) => {
      const { broker, port, disk, large, restart } = await overrun(options)
      await eventually(() => expect(broker.journal.failure).toBeUndefined())
      const reader = await connect(port, persistent('reader'))
      await reader.subscribe('t/#', 2, { rh: 2 })
      expect(numbersOf(await reader.receive(2000))).toEqual(numbers(2000))
      await reader.expectNothing()
      await reader.disconnect()

      disk.leave(16 * MIB)
      await eventually(() => expect(broker.quota.storeFailure).toBeUndefined())
      const publisher = await connect(port, persistent('publisher'))
      publisher.send({ ...large, dup: true })
      expect((await publisher.next()).reasonCode).toBe(0)
      const back = await connect((await restart()).port, persistent('reader'))
      expect(numbersOf(await back.receive())).toEqual(['2000'])
      await back.expectNothing()
    },
  )

  test('a session can be deleted after a commit that did not fit', async () => {
    const { broker, restart } = await overrun()
    broker.sessions.end(broker.sessions.get('reader'), 'deleted')
    await broker.saved()
    expect((await restart()).broker.sessions.get('reader')).toBeUndefined()
  })

  test('a retained message that did not fit is stored once there is room', async () => {
    const { broker, disk, restart } = await overrun({ retain: true })
    await eventually(() => expect(broker.journal.failure).toBeUndefined())
    disk.leave(16 * MIB)
    await eventually(() => expect(broker.quota.storeFailure).toBeUndefined())
    expect((await restart()).broker.retained.count).toBe(1)
  })
})
