import { describe, expect, it } from 'vitest'
import { DROPS } from '../../../src/broker/model/drops.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'

const EMQTTD_STATS = ['clients', 'sessions', 'topics', 'subscribers', 'subscriptions', 'routes', 'retained'].flatMap(
  (name) => [`${name}/count`, `${name}/max`],
)
const EMQTTD_METRICS = Object.entries({
  bytes: 'received sent',
  packets: 'received sent connect connack subscribe suback unsubscribe unsuback pingreq pingresp disconnect',
  'packets/publish': 'received sent',
  'packets/puback': 'received sent missed',
  'packets/pubrec': 'received sent missed',
  'packets/pubrel': 'received sent missed',
  'packets/pubcomp': 'received sent missed',
  messages: 'received sent retained dropped',
  'messages/qos0': 'received sent',
  'messages/qos1': 'received sent',
  'messages/qos2': 'received sent dropped',
}).flatMap(([prefix, names]) => names.split(' ').map((name) => `${prefix}/${name}`))

describe('stats and metrics', () => {
  it("has all of emqttd's, and one for each reason to drop", async () => {
    const { stats, metrics } = (await startHub()).hub.monitor.read()
    expect(Object.keys(stats)).toEqual(expect.arrayContaining(EMQTTD_STATS))
    expect(EMQTTD_METRICS).toHaveLength(38)
    expect(Object.keys(metrics)).toEqual(expect.arrayContaining(EMQTTD_METRICS))
    for (const reason of Object.keys(DROPS)) expect(metrics[`drops/${reason}`]).toBe(0)
    expect([...Object.values(stats), ...Object.values(metrics)].every(Number.isInteger)).toBe(true)
  })

  it('counts traffic, drops, endings and limits, and keeps peaks', async () => {
    const { hub, url } = await startHub({ limits: { subscriptions: 1 } })
    const reader = await connectClient(url)
    const writer = await connectClient(url)
    await reader.subscribeAsync('a', { qos: 2 })
    await expect(reader.subscribeAsync('b')).rejects.toThrow()
    for (const qos of [0, 1, 2]) await writer.publishAsync('a', 'x', { qos })
    await writer.publishAsync('nobody', 'x', { qos: 1 })
    await eventually(() => expect(reader.messages).toHaveLength(3))
    await reader.endAsync()
    await eventually(() =>
      expect(hub.monitor.read()).toMatchObject({
        stats: { 'clients/count': 1, 'clients/max': 2, 'subscriptions/count': 0, 'subscriptions/max': 1 },
        metrics: {
          'packets/connect': 2,
          'packets/suback': 2,
          'packets/pubrel/received': 1,
          'messages/received': 4,
          'messages/qos1/received': 2,
          'messages/sent': 3,
          'messages/qos2/sent': 1,
          'messages/dropped': 1,
          'drops/no-subscribers': 1,
          'endings/disconnect': 1,
          'limits/subscriptions': 1,
          'limits/rate': 0,
        },
      }),
    )
  })

  it('listens to nothing that happens for each message', async () => {
    const { events } = (await startHub()).broker
    expect([events.sent, events.acknowledged, events.packetReceived].map(({ heard }) => heard)).toEqual([
      false,
      false,
      false,
    ])
  })

  it('keeps a history of rates', async () => {
    const { hub, url } = await startHub()
    const client = await connectClient(url)
    for (let count = 0; count < 20; count++) client.publish('a', 'x')
    await eventually(() => expect(hub.monitor.history().some(({ received }) => received > 0)).toBe(true))
    await eventually(() => expect(hub.monitor.rates()).toMatchObject({ received: 0, clients: 1 }))
  })

  it('logs them when the config asks, also after a reload', async () => {
    const { url, logged, reload } = await startHub()
    await connectClient(url)
    await reload({ status: { logging: { enable: true, interval: '100ms' } } })
    await eventually(() => expect(logged.join('')).toMatch(/status.* clients=1 .*rssBytes=\d+/))
  })
})

describe('runtime', () => {
  it('reports the process, and sees a stall', async () => {
    const { hub } = await startHub()
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 400)
    await eventually(async () => expect((await hub.monitor.runtime()).eventLoop.worstLagMs).toBeGreaterThan(250))
    expect(hub.monitor.worstLagMs).toBeGreaterThan(250)
    const { memory, descriptors, cpu } = await hub.monitor.runtime()
    expect(memory.heapUsed).toBeLessThan(memory.heapLimit)
    expect(descriptors.open).toBeGreaterThan(3)
    expect(cpu.userSeconds).toBeGreaterThan(0)
  })

  it('counts garbage collections', async () => {
    const { hub } = await startHub()
    await eventually(async () => {
      Array.from({ length: 100_000 }, (_, index) => ({ index }))
      expect((await hub.monitor.runtime()).gc.count).toBeGreaterThan(0)
    })
  })
})

describe('Prometheus', () => {
  it('gets the same values, with no text from any client', async () => {
    const { hub, url } = await startHub()
    const client = await connectClient(url, { clientId: 'needle' })
    await client.publishAsync('needle', 'x', { qos: 1 })
    await hub.monitor.prometheus()
    const text = await hub.monitor.prometheus()
    expect(text).toContain('# TYPE hubctl_clients gauge\nhubctl_clients 1\n')
    expect(text).toContain('# TYPE hubctl_messages_received_total counter\nhubctl_messages_received_total 1\n')
    expect(text).toContain('hubctl_drops_total{reason="no-subscribers"} 1\n')
    expect(text).toMatch(/^hubctl_cpu_seconds_total \d+\.?\d*$/m)
    expect(text).not.toContain('needle')
  })
})
