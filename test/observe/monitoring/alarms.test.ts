import { expect, it } from 'vitest'
import { SYSTEM } from '../../../src/broker/model/origin.js'
import { Alarms } from '../../../src/observe/monitoring/alarms.js'
import { MAX_ALARMED_SESSIONS, Watchdog } from '../../../src/observe/monitoring/watchdog.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'

const KIB = 1024
const idsOf = (alarms) => alarms.list().map(({ id }) => id)
const publish = (broker, count, size, qos) =>
  Promise.all(
    Array.from({ length: count }, () => broker.publish({ topic: 't', payload: Buffer.alloc(size), qos }, SYSTEM)),
  )

/** A separate watchdog on a real broker, so that the test decides when it checks. */
function watchdogOf(broker) {
  const watched = { broker, samples: { all: [] }, runtime: { heapFullness: 0, worstLagMs: 0 } }
  const alarms = new Alarms()
  const watchdog = new Watchdog(watched, alarms)
  const look = () => {
    watchdog.check()
    watchdog.step()
    return idsOf(alarms)
  }
  return { ...watched, look }
}

async function leaveSession(url, clientId) {
  const client = await connectClient(url, { clientId, clean: false })
  await client.subscribeAsync('t', { qos: 1 })
  await client.endAsync()
}

it('warns of a backlog long before it is refused, and clears when its client has read it', async () => {
  const { url, broker, hub, logged } = await startHub({ storage: { max: '4MiB' } })
  await leaveSession(url, 'away')
  await publish(broker, 60, 10 * KIB, 1)
  await eventually(() => expect(idsOf(hub.monitor.alarms)).toEqual(['backlog_high_watermark.away']))
  expect(broker.counters.drops['backlog-full']).toBe(0)
  await connectClient(url, { clientId: 'away', clean: false })
  await eventually(() => expect(hub.monitor.alarms.size).toBe(0))
  expect(hub.monitor.alarms.recentlyCleared()).toMatchObject([{ clientId: 'away', clearedAt: expect.any(String) }])
  expect(logged.join('')).toMatch(/alarm raised[\s\S]*alarm cleared/)
})

it('warns of a slow reader and of memory, and clears when it has gone', async () => {
  const { url, broker } = await startHub({ limits: { queue: '2MiB', memory: '4MiB' } })
  const { look } = watchdogOf(broker)
  const reader = await connectClient(url, { clientId: 'slow' })
  await reader.subscribeAsync('t')
  reader.stream.unpipe().pause()
  while (broker.counters.drops['queue-full'] + broker.counters.drops['memory-full'] === 0)
    await publish(broker, 20, 10 * KIB, 0)
  expect(look()).toEqual(['memory_high_watermark', 'queue_high_watermark.slow'])
  reader.stream.destroy()
  await eventually(() => expect(look()).toEqual([]))
})

it('clears at a lower level than it is raised at', async () => {
  const { broker, url } = await startHub({ storage: { max: '1MiB' }, limits: { retained: '1MiB' } })
  const { look } = watchdogOf(broker)
  const client = await connectClient(url)
  const counts = []
  for (const share of [0.75, 0.85, 0.75, 0.6, 0.75, 0.85]) {
    await client.publishAsync('big', Buffer.alloc(share * KIB * KIB), { qos: 1, retain: true })
    counts.push(look().length)
  }
  expect(counts).toEqual([0, 2, 2, 0, 0, 2])
  expect(look()).toEqual(['storage_high_watermark', 'retained_high_watermark'])
})

it('follows a failing store, the heap, and lag that lasts', async () => {
  const { broker } = await startHub()
  const { look, runtime, samples } = watchdogOf(broker)
  samples.all.push({ lagMs: 900 })
  expect(look()).toEqual([])
  samples.all.push({ lagMs: 900 }, { lagMs: 900 }, { lagMs: 900 })
  runtime.heapFullness = 0.9
  broker.journal.failure = 'the disk is gone'
  expect(look()).toEqual(['store_failing', 'heap_high_watermark', 'event_loop_lag'])
  samples.all.push(...Array(10).fill({ lagMs: 20 }))
  runtime.heapFullness = 0.5
  broker.journal.failure = undefined
  expect(look()).toEqual([])
})

it('raises a bounded number for a fleet that falls behind', async () => {
  const { url, broker } = await startHub({ storage: { max: '4MiB' } })
  await Promise.all(Array.from({ length: MAX_ALARMED_SESSIONS + 5 }, (_, index) => leaveSession(url, `c${index}`)))
  await eventually(() => expect(broker.sessions.online).toBe(0))
  await publish(broker, 1, 600 * KIB, 1)
  expect(watchdogOf(broker).look()).toHaveLength(MAX_ALARMED_SESSIONS)
})
