import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { Bus, tokenOf } from '../../../src/cluster/nats/bus.js'
import { NatsClient } from '../../../src/cluster/nats/nats-client.js'
import { scan } from '../../../src/cluster/nats/scan.js'
import { SYSTEM_CLOCK } from '../../../src/cluster/platform/clock.js'
import { IncompleteLog, StoreLog } from '../../../src/cluster/replication/store-log.js'
import { eventually } from '../../support/hub.js'
import { NATS_SERVERS, startNats } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'

async function startBus(servers, program) {
  const nats = await startNats(servers, [], program)
  const config = { name: 'test', nats: nats.urls }
  const bus = new Bus(config, await NatsClient.connect(config, 'a'), SYSTEM_CLOCK)
  const life = new AbortController()
  onTestFinished(() => {
    life.abort()
    return bus.nats.close()
  })
  await bus.createStreams(life.signal)
  return { nats, bus, signal: life.signal }
}

const commitOf = (key, bytes = 1) => [{ table: 'sessions', key, value: Buffer.alloc(bytes, key) }]

/** The key and size of each row that a takeover reads. */
async function takeOver(bus, signal) {
  const log = new StoreLog(bus, 'store', signal)
  const rows = []
  await log.fence()
  await log.replay(async (writes) => rows.push(...writes.map(({ key, value }) => [key, value.length])))
  return rows
}

describe.skipIf(lacks('nats-server')).each(NATS_SERVERS)('on three of %s', (program) => {
  test('one of the writes that expect the same revision succeeds', async () => {
    const { bus, signal } = await startBus(3, program)
    for (let round = 0, revision = 0; round < 20; round++) {
      const claim = (node) => bus.appendIf('claims', 'device', Buffer.from(node), revision, signal)
      const winners = (await Promise.all(['a', 'b', 'c'].map(claim))).filter((seq) => seq !== undefined)
      expect(winners).toHaveLength(1)
      revision = winners[0]
    }
  })

  test('one of them succeeds after a crash has given the last message the number that it expected', async () => {
    const { bus, signal } = await startBus(3, program)
    const subject = bus.subject('claims', 'device')
    const renumbered = await bus.nats.js.publish(subject, 'old', { msgID: `${tokenOf(subject)}.1` })
    expect(renumbered.seq).toBe(1)
    const claim = (node) => bus.appendIf('claims', 'device', Buffer.from(node), 1, signal)
    const answers = await bus.clock.within(20_000, Promise.all(['a', 'b', 'c'].map(claim)))
    expect(answers?.filter((seq) => seq !== undefined)).toEqual([2])
  })

  test('a commit that is retried while the leader is paused is stored once', async () => {
    const { nats, bus, signal } = await startBus(3, program)
    const log = new StoreLog(bus, 'store', signal)
    await log.append(commitOf(1))
    const { cluster } = await bus.nats.manager.streams.info(bus.streamName('stores'))
    const leader = nats.servers[Number(cluster.leader.slice(1))]
    const { failures } = bus
    leader.signal('SIGSTOP')
    const committed = log.append(commitOf(2))
    await eventually(() => expect(bus.failures).toBeGreaterThan(failures + 1))
    leader.signal('SIGCONT')
    await committed
    await log.append(commitOf(3))
    const stored = []
    for await (const message of scan(bus, 'stores', 'store', 1, signal)) stored.push(message)
    expect(stored).toHaveLength(3)
  })
})

describe.skipIf(lacks('nats-server'))('a log in which NATS has stored each message twice', () => {
  async function startWithRepeats(answer) {
    const { bus, signal } = await startBus(1)
    const log = new StoreLog(bus, 'store', signal)
    const store = (data) => bus.append('stores', 'store', data, signal)
    const appendIf = vi
      .spyOn(bus, 'appendIf')
      .mockImplementation(async (_stream, _key, data) => [await store(data), await store(data)][answer])
    for (const commit of [commitOf(1), commitOf(2, 1_200_000), commitOf(3)]) await log.append(commit)
    appendIf.mockRestore()
    return { bus, signal }
  }

  test.each([0, 1])('is taken over whole, if its writer heard of copy %i', async (answer) => {
    const { bus, signal } = await startWithRepeats(answer)
    expect(await takeOver(bus, signal)).toEqual([
      [1, 1],
      [2, 1_200_000],
      [3, 1],
    ])
  })

  test('is not taken over if both copies of a message are gone', async () => {
    const { bus, signal } = await startWithRepeats(1)
    for (const seq of [5, 6]) await bus.remove('stores', seq)
    await expect(takeOver(bus, signal)).rejects.toThrow(IncompleteLog)
  })
})
