import { describe, expect, it } from 'vitest'
import { SYSTEM } from '../../src/broker/model/origin.js'
import { serverCertificate } from '../support/certificates.js'
import { hubctl } from '../support/cli.js'
import { eventually, startHub } from '../support/hub.js'
import { attempt, connect, numbers, persistent, texts, topics } from '../support/raw-client.js'
import {
  deadLettersOf,
  edgeConfig,
  freePort,
  publishAll,
  reaches,
  startEdge,
  startScripted,
  statusOf,
  subscriber,
} from './support.js'

const OUT = { out: [{ topic: 'up/#' }] }

describe.each(['5.0', '3.1.1'])('a bridge on MQTT %s', (protocol) => {
  it.each([0, 1, 2])('carries QoS %i both ways, in order, under its prefixes', async (qos) => {
    const cloud = await startHub()
    const rules = { out: [{ topic: 'up/#', prefix: 'site/', qos }], in: [{ topic: 'down/#', prefix: 'hq/', qos }] }
    const edge = await startEdge(cloud.url, { protocol, ...rules })
    for (const [from, to, topic, arrives] of [
      [edge, cloud, 'up/a', 'site/up/a'],
      [cloud, edge, 'down/b', 'hq/down/b'],
    ]) {
      const reader = await subscriber(to, '#', 2)
      await publishAll(from, topic, numbers(60), { qos: 2 })
      const messages = await reader.receive(60)
      expect(texts(messages)).toEqual(numbers(60))
      expect(messages[59]).toMatchObject({ topic: arrives, qos })
    }
    await reaches(edge, { backlog: 0, sent: 60, received: 60, dropped: 0 })
  })

  it('does not echo, even when equal messages come from both sides', async () => {
    const cloud = await startHub()
    const edge = await startEdge(cloud.url, { protocol, out: [{ topic: 't/#' }], in: [{ topic: 't/#' }] })
    const readers = [await subscriber(edge, 't/#'), await subscriber(cloud, 't/#')]
    for (const [from, payloads] of [
      [edge, ['on', 'on']],
      [cloud, ['on', 'last']],
      [edge, ['end']],
    ]) {
      await publishAll(from, 't/lamp', payloads)
      for (const reader of readers) expect(texts(await reader.receive(payloads.length))).toEqual(payloads)
    }
    await reaches(edge, { sent: 3, received: 2 })
  })
})

describe('a bridge', () => {
  it('keeps the retain flag, the properties in their order, and a large payload', async () => {
    const cloud = await startHub()
    const edge = await startEdge(cloud.url, OUT)
    const seen = []
    cloud.broker.events.routed.on(({ hops: [{ message }] }) => message.topic.reserved || seen.push(message.copy()))
    const userProperties = [
      ['b', '1'],
      ['2', 'x'],
      ['b', ''],
    ]
    const payload = Buffer.alloc(3_000_000, 'large')
    await edge.broker.publish({ topic: 'up/a', payload, qos: 1, retain: true, properties: { userProperties } }, SYSTEM)
    await reaches(edge, { sent: 1 })
    expect(seen[0].retain).toBe(true)
    expect(seen[0].payload.equals(payload)).toBe(true)
    expect(seen[0].properties.userProperties).toEqual([...userProperties, ['hubctl-bridge', expect.any(String)]])
  })

  it('queues through an outage and a restart, with an alarm meanwhile', async () => {
    const port = await freePort()
    const first = await startHub(edgeConfig(`mqtt://127.0.0.1:${port}`, OUT))
    await publishAll(first, 'up/a', numbers(2000))
    await reaches(first, { state: 'down', backlog: 2000, problem: 'nothing listens there (connection refused)' })
    const edge = await first.restart()
    await eventually(() => expect(edge.hub.monitor.alarms.list()).toMatchObject([{ title: 'Bridge cloud is down' }]))
    await edge.hub.bridges.switch('cloud', false)
    const reader = await subscriber(await startHub({ listen: [`tcp://127.0.0.1:${port}`] }), '#')
    await edge.hub.bridges.switch('cloud', true)
    expect(texts(await reader.receive(2000))).toEqual(numbers(2000))
    await reaches(edge, { state: 'connected', backlog: 0, problem: undefined })
    expect(edge.hub.monitor.alarms.list()).toEqual([])
  })

  it.each(['mqtts', 'wss'])('logs in over %s, and says why if it cannot', async (scheme) => {
    const { certificate, authority } = serverCertificate()
    const principals = [{ username: 'edge', password: 'sesame', permissions: [{ action: 'pub', permit: ['#'] }] }]
    const cloud = await startHub({ listen: [`${scheme}://127.0.0.1:0`], certificate, principals })
    const login = { ...OUT, username: 'edge', password: 'guess' }
    const edge = await startHub(edgeConfig(cloud.url, login))
    await reaches(edge, { problem: expect.stringContaining('not signed by a trusted CA') })
    login.certificate = { ca: authority.cert }
    await edge.reload(edgeConfig(cloud.url, login))
    await reaches(edge, { problem: expect.stringContaining('wrong user name or password') })
    await edge.reload(edgeConfig(cloud.url, { ...login, password: 'sesame' }))
    await publishAll(edge, 'up/a', ['1'])
    await reaches(edge, { state: 'connected', sent: 1 })
    await cloud.hub.stop()
    await reaches(edge, { state: 'down' })
    expect(edge.logged.join()).not.toMatch(/sesame|guess/)
  })

  it('stops a message that has gone round a ring', async () => {
    const hubs = [await startHub({ name: 'a' }), await startHub({ name: 'b' }), await startHub({ name: 'c' })]
    for (const [index, hub] of hubs.entries()) {
      await hub.reload(
        edgeConfig(hubs[(index + 1) % 3].url, { out: [{ topic: '#', prefix: 'x/' }] }, { name: 'abc'[index] }),
      )
    }
    const reader = await subscriber(hubs[0], '#')
    await publishAll(hubs[0], 't', ['1'])
    await eventually(() => expect(hubs[0].broker.counters.drops['hop-limit']).toBe(1))
    expect(topics(await reader.receive(2))).toEqual(['t', 'x/x/x/t'])
    await reaches(hubs[0], { sent: 1, dropped: 1, backlog: 0 })
  })

  it('lets no client have its session, even one that came first', async () => {
    const cloud = await startHub()
    const edge = await startHub({ name: 'edge' })
    const squatter = await connect(edge.port, persistent('$bridge/cloud'))
    await edge.reload(edgeConfig(cloud.url, OUT))
    await squatter.closed()
    await edge.hub.bridges.switch('cloud', false)
    await publishAll(edge, 'up/a', ['1'])
    expect((await attempt(edge.port, { clientId: '$bridge/cloud' })).connack.reasonCode).toBe(0x87)
    expect(statusOf(edge)).toMatchObject({ state: 'stopped', backlog: 1 })
  })

  it('goes on with an empty backlog once its session is deleted', async () => {
    const edge = await startEdge((await startHub()).url, OUT)
    const { broker } = edge
    await broker.turn.run(() => broker.sessions.end(broker.sessions.get('$bridge/cloud'), 'deleted'))
    await reaches(edge, { state: 'connected', connects: 2 })
    await publishAll(edge, 'up/a', ['1'])
    await reaches(edge, { sent: 1 })
  })
})

describe('a reload', () => {
  it('changes the subscriptions at both ends, and keeps what no rule carries any more', async () => {
    const cloud = await startHub()
    const edge = await startEdge(cloud.url, { out: [{ topic: 'a' }, { topic: 'b' }], in: [{ topic: 'old' }] })
    const reader = await subscriber(cloud, '#')
    await edge.hub.bridges.switch('cloud', false)
    for (const topic of ['a', 'b']) await publishAll(edge, topic, ['1'])
    await edge.reload(
      edgeConfig(cloud.url, { out: [{ topic: 'b', prefix: 'p/' }, { topic: 'c' }], in: [{ topic: 'new' }] }),
    )
    for (const topic of ['a', 'c']) await publishAll(edge, topic, ['2'])
    expect(statusOf(edge)).toMatchObject({ state: 'stopped', backlog: 3 })
    await edge.hub.bridges.switch('cloud', true)
    expect(topics(await reader.receive(2))).toEqual(['p/b', 'c'])
    expect(statusOf(edge).lastError).toMatch(/^a did not leave.* no rule/)
    expect(deadLettersOf(edge)).toEqual({ 'bridge-no-rule': ['1'] })
    expect([...cloud.broker.sessions.get(statusOf(edge).remoteClientId).subscriptions.keys()]).toEqual(['new'])
  })

  it('keeps the backlog of a removed bridge until it is back, and ends a session that has none', async () => {
    const remote = await startScripted()
    const first = await startEdge(remote.url, OUT)
    await first.hub.bridges.switch('cloud', false)
    await publishAll(first, 'up/a', ['1', '2'])
    await first.reload({ name: 'edge' })
    const edge = await first.restart({ name: 'edge' })
    await publishAll(edge, 'up/a', ['3'])
    expect(statusOf(edge)).toMatchObject({ state: 'removed', backlog: 2 })
    expect(edge.hub.monitor.alarms.has('bridge/cloud')).toBe(true)
    await edge.reload(edgeConfig(remote.url, OUT))
    await reaches(edge, { sent: 2, backlog: 0 })
    await edge.reload({ name: 'edge' })
    expect([edge.hub.bridges.list(), edge.hub.monitor.alarms.list()]).toEqual([[], []])
    expect(edge.broker.sessions.get('$bridge/cloud')).toBeUndefined()
  })
})

describe('the bridges commands', () => {
  it('list, stop and start a bridge', async () => {
    const remote = await startScripted()
    const edge = await startEdge(remote.url, OUT)
    expect((await hubctl(['bridges', 'stop', 'cloud'])).stdout).toBe('Bridge cloud is stopped\n')
    await publishAll(edge, 'up/a', numbers(7))
    expect((await hubctl(['bridges', 'list'])).stdout).toMatch(/cloud +stopped .* 7 +0 +0 +0 +0 +mqtt:/)
    expect(await hubctl(['bridges', 'start', 'clod'])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining('one of: cloud'),
    })
    await hubctl(['bridges', 'start', 'cloud'])
    await reaches(edge, { sent: 7 })
  })
})
