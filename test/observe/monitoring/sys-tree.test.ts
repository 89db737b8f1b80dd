import fc from 'fast-check'
import { describe, expect, it } from 'vitest'
import { MosquittoSys } from '../../../src/observe/monitoring/mosquitto-sys.js'
import { levelOf, uptimeText } from '../../../src/observe/monitoring/sys-tree.js'
import { Topic } from '../../../src/topics/topic.js'
import { version } from '../../../src/version.js'
import { connectClient, eventually, startHub } from '../../support/hub.js'

const NODE = '$SYS/brokers/edge/'

async function watch(filter, input = {}, options = {}) {
  const started = await startHub({ name: 'edge', ...input })
  const watcher = await connectClient(started.url, options)
  await watcher.subscribeAsync(filter)
  const all = (name) => watcher.messages.filter(({ topic }) => topic === NODE + name).map(({ payload }) => payload)
  const first = (name) => eventually(() => all(name)[0] ?? expect.unreachable(`nothing on ${name}`))
  return { ...started, watcher, all, first }
}

describe('$SYS', () => {
  it('gives a new subscriber every stat and metric, without waiting for the interval', async () => {
    const { hub, first } = await watch('$SYS/#', { sys: { interval: '1h' } })
    for (const [section, values] of Object.entries(hub.monitor.read()))
      for (const name of Object.keys(values)) expect(await first(`${section}/${name}`)).toMatch(/^\d+$/)
    expect(await first('stats/clients/count')).toBe('1')
    expect(await first('uptime')).toMatch(/^\d+ seconds$/)
    expect(await first('datetime')).toMatch(/^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d$/)
  })

  it("has Mosquitto's topics, with its units", async () => {
    const { watcher, url } = await watch('$SYS/broker/#', { sys: { interval: '100ms' } })
    const away = await connectClient(url, { clientId: 'away', clean: false })
    for (const topic of ['a', 'b', 'c']) await away.publishAsync(topic, 'x', { qos: 1, retain: true })
    await away.endAsync()
    const latest = () => Object.fromEntries(watcher.messages.map(({ topic, payload }) => [topic.slice(12), payload]))
    await eventually(() =>
      expect(latest()).toMatchObject({
        'clients/connected': '1',
        'clients/disconnected': '1',
        'clients/total': '2',
        'retained messages/count': '3',
        'publish/messages/received': '3',
        'publish/messages/dropped': '0',
        'messages/received': '7',
        uptime: expect.stringMatching(/^\d+ seconds$/),
      }),
    )
    const { uptime, version: _, ...figures } = latest()
    for (const figure of Object.values(figures)) expect(figure).toMatch(/^\d+(\.\d\d)?$/)
  })

  it("gives Mosquitto's load averages, however seldom they are read", async () => {
    const { stats, metrics } = (await startHub()).hub.monitor.read()
    const after = (sys, minutes) =>
      sys.topics({ stats, metrics: { ...metrics, 'messages/received': 600 * minutes } }, 60_000 * minutes)
    const often = new MosquittoSys()
    for (let tenths = 1; tenths < 50; tenths++) after(often, tenths / 10)
    for (const sys of [often, new MosquittoSys()])
      expect(after(sys, 5)).toMatchObject({
        'load/publish/received/1min': '595.96',
        'load/publish/received/5min': '379.27',
      })
  })

  it('repeats them at the interval', async () => {
    const { all } = await watch(`${NODE}metrics/bytes/sent`, { sys: { interval: '100ms' } })
    await eventually(() => expect(new Set(all('metrics/bytes/sent')).size).toBeGreaterThan(3))
  })

  it('retains its identity, outside the store and its limits, and lets a cluster name the nodes', async () => {
    const { hub, watcher, broker } = await watch('$SYS/#', { sys: { interval: 0 } })
    const retained = () => watcher.messages.filter(({ retain }) => retain).map(({ topic, payload }) => [topic, payload])
    await eventually(() =>
      expect(Object.fromEntries(retained())).toEqual({
        '$SYS/brokers': 'edge',
        [`${NODE}version`]: version(),
        [`${NODE}sysdescr`]: 'hubctl MQTT broker',
      }),
    )
    expect([broker.retained.count, broker.quota.storedBytes]).toEqual([0, 0])
    hub.monitor.sys.nodeNames = () => ['edge', 'other']
    hub.monitor.sys.publishIdentity()
    await eventually(() => expect(watcher.messages.map(({ payload }) => payload)).toContain('edge,other'))
  })

  it('reports clients, whose ids can neither break nor forge a topic', async () => {
    const { url, first, all } = await watch(`${NODE}clients/+/+`)
    await (await connectClient(url, { clientId: 'a/#+%', protocolVersion: 5 })).endAsync()
    await expect(connectClient(url, { clientId: 'b', will: { topic: '$SYS/x', payload: '' } })).rejects.toThrow()
    expect(JSON.parse(await first('clients/a%2F%23%2B%25/connected'))).toEqual({
      clientid: 'a/#+%',
      ipaddress: '127.0.0.1',
      clean_sess: true,
      protocol: 5,
      connack: 0,
      ts: expect.closeTo(Date.now() / 1000, -2),
    })
    expect(JSON.parse(await first('clients/a%2F%23%2B%25/disconnected')).reason).toBe('disconnect')
    expect(JSON.parse(await first('clients/b/refused'))).toMatchObject({ connack: 5, reason: 'will-denied' })
    expect(all('clients/b/connected')).toEqual([])
  })

  it('routes nothing that nobody would get', async () => {
    const input = { sys: { interval: '100ms', logs: true } }
    const { url, broker, all, watcher } = await watch('$SYS/#', input, { clientId: 'away', clean: false })
    await eventually(() => expect(all('version').length).toBeGreaterThan(0))
    await watcher.endAsync()
    await eventually(() => expect(broker.sessions.online).toBe(0))
    await broker.turn.run(() => {})
    const routed = new Set()
    broker.events.routed.on(({ published }) => routed.add(published.topic.toString()))
    const other = await connectClient(url)
    await other.subscribeAsync(`${NODE}stats/clients/count`)
    await eventually(() => expect(other.messages.length).toBeGreaterThan(1))
    expect([...routed]).toEqual([`${NODE}stats/clients/count`])
  })

  it('publishes log lines only on request, and not the drops that they cause', async () => {
    const sys = { logs: true }
    const { hub, url, reload, first, all, broker } = await watch(`${NODE}logs/#`)
    const tiny = await connectClient(url, { protocolVersion: 5, properties: { maximumPacketSize: 100 } })
    await tiny.subscribeAsync(`${NODE}logs/warning`)
    hub.log.warn({}, 'unheard')
    await reload({ name: 'edge', sys })
    hub.log.warn({ padding: 'x'.repeat(100) }, 'heard')
    expect(await first('logs/warning')).toMatch(/Z heard /)
    hub.log.error({}, 'last')
    await first('logs/error')
    expect([all('logs/warning').length, broker.counters.drops['too-large']]).toEqual([1, 1])
  })

  it('reports alarms and stalls', async () => {
    const { hub, first } = await watch('$SYS/#')
    const details = { severity: 'warning', title: 'Down', summary: 'It is down' }
    hub.monitor.alarms.raise('bridge_down.a/b', details)
    hub.monitor.alarms.clear('bridge_down.a/b')
    expect(JSON.parse(await first('alarms/bridge_down.a%2Fb/alert'))).toMatchObject({
      id: 'bridge_down.a/b',
      ...details,
    })
    expect(JSON.parse(await first('alarms/bridge_down.a%2Fb/clear'))).toMatchObject({ id: 'bridge_down.a/b' })
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 400)
    expect(await first('sysmon/long_schedule')).toContain('was blocked')
  })
})

it('escapes any name as one valid level, reversibly', () => {
  const name = fc.string({
    unit: fc.oneof(fc.constantFrom(...'/+#%\0\n\uffff'), fc.string({ unit: 'binary', maxLength: 1 })),
  })
  const oneLevel = (text) => Topic.of(`a/${levelOf(text)}`).levels === 2
  fc.assert(
    fc.property(name, (text) => oneLevel(text) && decodeURIComponent(levelOf(text)) === text),
    { seed: 1 },
  )
  expect(oneLevel('/'.repeat(65_535))).toBe(true)
})

it('formats the uptime as emqttd does', () => {
  expect([5, 3600, 183_845].map((seconds) => uptimeText(1000 * seconds))).toEqual([
    '5 seconds',
    '1 hours, 0 minutes, 0 seconds',
    '2 days,3 hours, 4 minutes, 5 seconds',
  ])
})
