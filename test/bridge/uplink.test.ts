import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { createServer as createTlsServer } from 'node:tls'
import { describe, expect, it } from 'vitest'
import { serverCertificate } from '../support/certificates.js'
import { hubctl, tempFolder } from '../support/cli.js'
import { eventually, startHub, startServe } from '../support/hub.js'
import { lacks } from '../support/programs.js'
import { connect, numbers, persistent, texts, topics } from '../support/raw-client.js'
import {
  deadLettersOf,
  edgeConfig,
  publishAll,
  reaches,
  startEdge,
  startMosquitto,
  startScripted,
  statusOf,
  subscriber,
} from './support.js'

const OUT = { out: [{ topic: 'up/#' }] }
const BOTH = { out: [{ topic: 't/#' }], in: [{ topic: 't/#' }] }
const noMosquitto = lacks('mosquitto')

describe("a bridge's id at the other broker", () => {
  it('differs between two sites with one config, so each gets its messages', async () => {
    const cloud = await startHub()
    const sites = [await startEdge(cloud.url, BOTH), await startEdge(cloud.url, BOTH)]
    await publishAll(cloud, 't/a', numbers(10))
    for (const site of sites) await reaches(site, { received: 10, connects: 1 })
  })

  it('outlasts a restart, the deletion of its backlog, a new name and being removed from the config for a while', async () => {
    const cloud = await startHub()
    const first = await startEdge(cloud.url, BOTH)
    const { remoteClientId } = statusOf(first)
    await first.broker.turn.run(() => first.broker.sessions.end(first.broker.sessions.get('$bridge/cloud'), 'deleted'))
    await reaches(first, { connects: 2 })
    const second = await first.restart({})
    expect(second.hub.monitor.alarms.list()).toEqual([])
    await publishAll(cloud, 't/a', ['meanwhile'])
    await reaches(await second.restart(edgeConfig(cloud.url, BOTH, { name: 'other' })), { remoteClientId, received: 1 })
  })

  it('raises an alarm if two sites are given the same', async () => {
    const cloud = await startHub()
    const config = edgeConfig(cloud.url, { ...OUT, clientId: 'same' })
    const [site] = [await startHub(config), await startHub(config)]
    await eventually(() =>
      expect(site.hub.monitor.alarms.list()).toMatchObject([{ title: 'Bridge cloud shares its client id' }]),
    )
  })

  it.each([
    ['$bridge/cloud', 'edge-cloud'],
    ['$bridge/cloud@node', 'node-cloud'],
  ])('stays what it was for a session %s that was stored without one', async (clientId, remoteClientId) => {
    const cloud = await startHub()
    const old = await startEdge(cloud.url, { ...BOTH, clientId: remoteClientId })
    await old.hub.bridges.switch('cloud', false)
    for (const hub of [old, cloud]) await publishAll(hub, 't/a', numbers(3))
    await old.broker.turn.run(() => {
      const session = old.broker.sessions.get('$bridge/cloud')
      session.remote = undefined
      old.broker.sessions.rename(session, clientId)
    })
    await reaches(await old.restart(edgeConfig(cloud.url, BOTH)), { remoteClientId, sent: 3, received: 3 })
  })

  it('has no session kept for it with cleanSession', async () => {
    const cloud = await startHub()
    const edge = await startEdge(cloud.url, { ...BOTH, cleanSession: true })
    await edge.hub.bridges.switch('cloud', false)
    await eventually(() => expect(cloud.broker.sessions.size).toBe(0))
  })
})

describe('echoes', () => {
  it('from a 5.0 broker that ignores No Local do not arrive, but its copies and equal messages do', async () => {
    let messageId = 0
    const onPublish = (packet, link) => {
      link.ack(packet)
      for (const change of [{}, { topic: 't/copy' }, { properties: {} }])
        link.send({ ...packet, messageId: ++messageId, ...change })
    }
    const remote = await startScripted({ onPublish })
    const edge = await startEdge(remote.url, BOTH)
    const reader = await subscriber(edge, 't/#')
    await publishAll(edge, 't/a', ['1'])
    await eventually(() => expect(remote.got('puback')).toHaveLength(3))
    expect(topics(await reader.receive(3))).toEqual(['t/a', 't/copy', 't/a'])
    expect(statusOf(edge)).toMatchObject({ received: 2, dropped: 0 })
  })

  it.skipIf(noMosquitto)('do not come from Mosquitto on 3.1.1, and retain flags do', async () => {
    const mosquitto = await startMosquitto()
    const edge = await startEdge(mosquitto.url, { ...BOTH, protocol: '3.1.1' })
    const reader = await subscriber(edge, 't/#')
    await publishAll(edge, 't/a', ['on'])
    await reaches(edge, { sent: 1 })
    await publishAll(mosquitto, 't/a', ['on', 'kept'], { retain: true })
    expect(texts(await reader.receive(3))).toEqual(['on', 'on', 'kept'])
    expect(await (await subscriber(edge, 't/#')).receive()).toMatchObject([{ text: 'kept', retain: true }])
  })

  it.skipIf(noMosquitto)('are still known in a session of Mosquitto that began without bridge mode', async () => {
    const mosquitto = await startMosquitto()
    const first = await startEdge(mosquitto.url, { ...BOTH, protocol: '3.1.1', bridgeMode: false })
    const edge = await first.restart(edgeConfig(mosquitto.url, { ...BOTH, protocol: '3.1.1' }))
    const reader = await subscriber(edge, 't/#')
    await publishAll(edge, 't/a', ['out'])
    await reaches(edge, { sent: 1 })
    await publishAll(mosquitto, 't/a', ['in'])
    expect(texts(await reader.receive(2))).toEqual(['out', 'in'])
  })

  it.each([
    ['with return code 1', (link) => link.send({ cmd: 'connack', returnCode: 1 })],
    ['by closing', (link) => link.socket.destroy()],
  ])('a broker that refuses bridge mode %s is asked again without', async (_how, refuse) => {
    const remote = await startScripted({ onConnect: ({ bridgeMode }, link) => bridgeMode && refuse(link) })
    const edge = await startEdge(remote.url, { ...OUT, protocol: '3.1.1' })
    expect(remote.got('connect').map(({ bridgeMode }) => bridgeMode === true)).toEqual([true, false])
    expect(statusOf(edge).lastError).toBeUndefined()
  })
})

describe('topics', () => {
  it('get a prefix with $, lose a prefix, or are mapped', async () => {
    const remote = await startScripted()
    const out = [
      { topic: 'a/#', prefix: '$aws/rules/x/' },
      { topic: 'plant/#', target: '{1}' },
      { topic: 'dev/+/+', target: 'things/{2}/of/{1}' },
    ]
    const edge = await startEdge(remote.url, { out, in: [{ topic: 'site/#', target: '{1}' }] })
    for (const topic of ['a/1', 'plant/b/c', 'dev/d/temp']) await publishAll(edge, topic, ['1'])
    await reaches(edge, { sent: 3 })
    expect(topics(remote.got('publish'))).toEqual(['$aws/rules/x/a/1', 'b/c', 'things/temp/of/d'])
    const reader = await subscriber(edge, '#')
    for (const topic of ['site/$SYS/forged', 'site/cmd']) remote.link.send({ cmd: 'publish', topic, payload: '1' })
    expect(topics(await reader.receive())).toEqual(['cmd'])
    expect(statusOf(edge)).toMatchObject({ received: 1, dropped: 1 })
  })

  it('that the other broker queued under an in rule that is gone still come in, and its filter goes', async () => {
    const cloud = await startHub()
    const first = await startEdge(cloud.url, { in: [{ topic: 'old', prefix: 'p/' }] })
    await (await connect(first.port, persistent('keeper'))).subscribe('#', 1)
    await first.hub.bridges.switch('cloud', false)
    await publishAll(cloud, 'old', ['1'])
    const edge = await first.restart(edgeConfig(cloud.url, { in: [{ topic: 'new' }] }))
    expect(topics(await (await connect(edge.port, persistent('keeper'))).receive())).toEqual(['p/old'])
    expect([...cloud.broker.sessions.get(statusOf(edge).remoteClientId).subscriptions.keys()]).toEqual(['new'])
    await eventually(() => expect(edge.broker.sessions.get('$bridge/cloud').remote.rules).toHaveLength(1))
  })
})

describe.skipIf(noMosquitto).each(['5.0', '3.1.1'])('the status topic at Mosquitto on %s', (protocol) => {
  it('follows the link', async () => {
    const mosquitto = await startMosquitto()
    const edge = await startEdge(mosquitto.url, { ...OUT, protocol, status: { topic: 'site/state' } })
    const watcher = await subscriber(mosquitto, 'site/state')
    expect(await watcher.receive()).toMatchObject([{ text: 'online', retain: true }])
    await edge.hub.bridges.switch('cloud', false)
    await edge.hub.bridges.switch('cloud', true)
    await reaches(edge, { connects: 2 })
    await edge.hub.stop()
    expect(texts(await watcher.receive(3))).toEqual(['offline', 'online', 'offline'])
  })
})

describe('a backlog that cannot cross', () => {
  async function expectRetryInOrder(edge, reader, reason) {
    expect(deadLettersOf(edge)).toEqual({ [reason]: numbers(300) })
    await eventually(() => expect(edge.hub.monitor.alarms.size).toBe(1))
    expect((await hubctl(['dead-letters', 'retry'])).code).toBe(0)
    expect(texts(await reader.receive(300))).toEqual(numbers(300))
    await eventually(() => expect(edge.hub.monitor.alarms.list()).toEqual([]))
  }

  it.skipIf(noMosquitto)('for lack of a permit is kept, and one command sends it', async () => {
    const acl = join(tempFolder(), 'acl')
    writeFileSync(acl, 'topic read #\n')
    const mosquitto = await startMosquitto({ settings: [`acl_file ${acl}`] })
    const edge = await startEdge(mosquitto.url, OUT)
    await publishAll(edge, 'up/a', numbers(300))
    await reaches(edge, { backlog: 0, deadLettered: 300 })
    writeFileSync(acl, 'topic readwrite #\n')
    mosquitto.child.kill('SIGHUP')
    await eventually(() => expect(mosquitto.output.stderr).toContain('Reloading config'))
    await expectRetryInOrder(edge, await subscriber(mosquitto, '#'), 'bridge-refused')
  })

  it('after a typo in a rule is kept, and one command sends it', async () => {
    const cloud = await startHub()
    const edge = await startEdge(cloud.url, OUT)
    await edge.hub.bridges.switch('cloud', false)
    await publishAll(edge, 'up/a', numbers(300))
    await edge.reload(edgeConfig(cloud.url, { out: [{ topic: 'pu/#' }] }))
    await edge.hub.bridges.switch('cloud', true)
    await reaches(edge, { backlog: 0, deadLettered: 300 })
    await edge.reload(edgeConfig(cloud.url, OUT))
    const reader = await subscriber(cloud, '#')
    await cloud.hub.api.stop()
    await expectRetryInOrder(edge, reader, 'bridge-no-rule')
  })
})

describe('the transport', () => {
  it('offers the ALPN name', async () => {
    const { certificate, authority } = serverCertificate()
    const pems = { cert: readFileSync(certificate.cert), key: readFileSync(certificate.key) }
    const serve = (options, accept) => createTlsServer({ ...options, ...pems, ALPNProtocols: ['x-mqtt'] }, accept)
    const remote = await startScripted({ serve })
    await startEdge(remote.url.replace('mqtt', 'mqtts'), {
      ...OUT,
      alpn: 'x-mqtt',
      certificate: { ca: authority.cert },
    })
    expect(remote.link.socket.alpnProtocol).toBe('x-mqtt')
  })
})

describe('the status topic on this broker', () => {
  const keys = { out: [{ topic: '#' }], status: { topic: 'link', at: 'local' } }
  const says = (hub, text) =>
    eventually(async () => expect(await (await subscriber(hub, 'link')).receive()).toMatchObject([{ text }]))

  it('follows the link, and does not cross it', async () => {
    const remote = await startScripted()
    const edge = await startEdge(remote.url, keys)
    const watcher = await subscriber(edge, 'link')
    await edge.hub.bridges.switch('cloud', false)
    await edge.hub.bridges.switch('cloud', true)
    expect(texts(await watcher.receive(3))).toEqual(['online', 'offline', 'online'])
    await publishAll(edge, 'last', ['1'])
    await reaches(edge, { backlog: 0 })
    expect(topics(remote.got('publish'))).toEqual(['last'])
  })

  it.each([
    ['while the other broker is silent', (config) => config],
    ['if the bridge has left the config', () => ({ name: 'edge' })],
  ])('is offline after a crash, %s', async (_when, configAfter) => {
    const remote = await startScripted({ onConnect: () => remote.got('connect').length > 1 })
    const config = edgeConfig(remote.url, keys)
    const first = await startServe(config)
    await says(first, 'online')
    await publishAll(first, 'flushed', ['1'], { retain: true })
    first.child.kill('SIGKILL')
    await first.done
    const second = await startServe(configAfter(config), { folder: first.folder })
    expect(await (await subscriber(second, 'link')).receive()).toMatchObject([{ text: 'offline' }])
  })
})
