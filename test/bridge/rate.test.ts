import { expect, it } from 'vitest'
import { RateLimit } from '../../src/bridge/flow-control/rate-limit.js'
import { eventually } from '../support/hub.js'
import { connect, numbers } from '../support/raw-client.js'
import { deadLettersOf, publishAll, reaches, startEdge, startScripted } from './support.js'

const OUT = { out: [{ topic: 't' }] }

/** A broker that discards, without an answer, what exceeds so many publishes in a second. */
async function startLimited(perSecond) {
  const taken = []
  const times = []
  const counts = { discarded: 0 }
  const onPublish = (packet, link) => {
    const now = performance.now()
    if (now - times.at(-perSecond) < 1000) return counts.discarded++
    times.push(now)
    taken.push(`${packet.payload}`)
    link.ack(packet)
  }
  return { ...(await startScripted({ onPublish })), taken, counts }
}

it.each(['3.1.1', '5.0'])(
  'on %s, discarded messages raise an alarm and are sent again, more slowly',
  async (protocol) => {
    const remote = await startLimited(100)
    const edge = await startEdge(remote.url, { ...OUT, protocol })
    await edge.hub.bridges.switch('cloud', false)
    await publishAll(edge, 't', numbers(250))
    await edge.hub.bridges.switch('cloud', true)
    await eventually(() =>
      expect(edge.hub.monitor.alarms.list()).toMatchObject([{ title: 'Bridge cloud is slowed down' }]),
    )
    await reaches(edge, { backlog: 0, sent: 250, dropped: 0, deadLettered: 0 })
    expect(remote.taken.sort((one, other) => one - other)).toEqual(numbers(250))
  },
)

it.each([0, 1])('with a rate, QoS %i messages leave in order and no faster', async (qos) => {
  const remote = await startLimited(1000)
  const edge = await startEdge(remote.url, { ...OUT, rate: 200 })
  const startedAt = performance.now()
  const client = await connect(edge.port)
  for (const payload of numbers(101)) await client.publish('t', payload, { qos })
  await eventually(() => expect(remote.taken).toEqual(numbers(101)))
  expect(performance.now() - startedAt).toBeGreaterThanOrEqual(500)
})

it('with a rate, a backlog larger than what may wait in memory drains in order, also past a spell without room', async () => {
  const taken = []
  let full = false
  const onPublish = (packet, link) => {
    full = packet.dup ? false : full || `${packet.payload}`.trim() === '100'
    link.ack(packet, !full && taken.push(`${packet.payload}`.trim()) ? 0 : 0x97)
  }
  const edge = await startEdge((await startScripted({ onPublish })).url, { ...OUT, rate: 1000 })
  await edge.hub.bridges.switch('cloud', false)
  await publishAll(
    edge,
    't',
    numbers(300).map((text) => text.padEnd(20_000)),
  )
  await edge.hub.bridges.switch('cloud', true)
  await reaches(edge, { backlog: 0 })
  expect(taken).toEqual(numbers(300))
})

it.each([1, 7, 100, 5000])('a rate of %i is not exceeded in any second, however late the timers are', (rate) => {
  const limit = new RateLimit(rate, () => {})
  const times = []
  for (let now = 0, step = 0; now < 20_000; now += [1, 1, 3, 1, 40][step++ % 5])
    while (limit.take(now) === 0) times.push(now)
  expect(times.filter((time, index) => index >= rate && time - times[index - rate] < 1000)).toEqual([])
  expect(times.length).toBeGreaterThan(10 * rate)
})

it('a broker that is only slow to acknowledge gets more time', () => {
  const slowed = []
  const limit = new RateLimit(undefined, (rate) => slowed.push(rate))
  const before = limit.ackTimeoutMs
  limit.discarded()
  expect([limit.ackTimeoutMs, limit.perSecond, slowed]).toEqual([2 * before, undefined, []])
})

it('a message that is never answered becomes a dead letter once others pass', async () => {
  const remote = await startScripted({
    onPublish: (packet, link) => `${packet.payload}` === 'ignored' || link.ack(packet),
  })
  const edge = await startEdge(remote.url, OUT)
  edge.hub.bridges.bridges.get('cloud').connector.rate.ackTimeoutMs = 10
  await publishAll(edge, 't', ['ignored', 'next'])
  await eventually(() => expect(deadLettersOf(edge)).toEqual({ 'bridge-refused': ['ignored'] }))
  await reaches(edge, { backlog: 0, sent: 1 })
})
