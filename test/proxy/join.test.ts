import { describe, expect, it } from 'vitest'
import { eventually } from '../support/hub.js'
import { connectPacket, RawClient } from '../support/raw-client.js'
import { openSocket, startPlayed as startWith, stopClock } from './support.js'

const startPlayed = () => startWith({ whileWaiting: stopClock() })
const delivery = (topic, payload, fields = {}) => ({ cmd: 'publish', topic, payload, qos: 0, ...fields })
const misses = async (proxy) => (await proxy.settled('delivery')).filter(({ outcome }) => outcome === 'dropped')

describe("a message's tree", () => {
  it('has its sender, its recipients and their acknowledgements, through topic aliases', async () => {
    const proxy = await startPlayed()
    const [sensor, dash] = [await proxy.link('sensor', { username: 'plant' }), await proxy.link('dash')]
    await dash.subscribe('plant/#')
    await sensor.publish('plant/a', 'one', { properties: { topicAlias: 4 } })
    await dash.down(delivery('plant/a', 'one', { properties: { topicAlias: 9 } }))
    await sensor.publish('', 'two', { properties: { topicAlias: 4, contentType: 'text/plain' } })
    await dash.down(
      delivery('', 'two', { qos: 1, messageId: 5, properties: { topicAlias: 9, subscriptionIdentifier: 1 } }),
    )
    await dash.up({ cmd: 'puback', messageId: 5 })
    const message = await proxy.line({ type: 'message', payload: 'two' })
    expect(message).toMatchObject({
      topic: 'plant/a',
      outcome: 'routed',
      from: { kind: 'client', clientId: 'sensor', username: 'plant' },
      properties: { contentType: 'text/plain' },
      deliveries: [{ clientId: 'dash', filter: 'plant/#', outcome: 'sent', inferred: true }],
    })
    await proxy.line({ type: 'delivery', id: message.id, clientId: 'dash', outcome: 'acknowledged' })
    expect(await misses(proxy)).toEqual([])
  })

  it('says "no subscribers" only if the broker does, and gives its refusals', async () => {
    const proxy = await startPlayed()
    const { client, broker } = await proxy.link('sensor')
    broker.socket.on('data', () => {
      const { messageId } = broker.packets.at(-1)
      broker.send({ cmd: 'puback', messageId, reasonCode: [0, 0x10, 0x87, 0x97][messageId - 1] })
    })
    for (const messageId of [1, 2, 3, 4]) {
      client.send({ cmd: 'publish', topic: 't', payload: `${messageId}`, qos: 1, messageId })
      await client.next('puback')
    }
    await proxy.line({ payload: '1', outcome: 'unseen', answer: expect.objectContaining({ packet: 'PUBACK' }) })
    await proxy.line({ payload: '2', outcome: 'no-subscribers' })
    await proxy.line({ outcome: 'denied', code: 'denied' })
    await proxy.line({ outcome: 'dropped', reason: expect.stringContaining('quota') })
  })

  it('pairs equal messages in order, and names no sender for one that bypassed the proxy', async () => {
    const proxy = await startPlayed()
    const [one, other, dash] = [await proxy.link('one'), await proxy.link('other'), await proxy.link('dash')]
    await dash.subscribe('t')
    for (const sender of [one, other]) await sender.publish('t', 'ON')
    for (let count = 0; count < 3; count++) await dash.down(delivery('t', 'ON'))
    const messages = await proxy.settled('message')
    expect(messages.map(({ from }) => from.clientId ?? from.kind)).toEqual(['one', 'other', 'unknown'])
    for (const { deliveries } of messages) expect(deliveries).toMatchObject([{ clientId: 'dash', outcome: 'sent' }])
  })

  it('follows a message that waited for an offline session', async () => {
    const proxy = await startPlayed()
    const session = { version: 4, clean: false }
    const dash = await proxy.link('dash', session)
    await dash.subscribe('t')
    await dash.up({ cmd: 'disconnect' })
    await (await proxy.link('sensor')).publish('t', 'later')
    const { id, deliveries } = await proxy.line({ type: 'message' })
    expect(deliveries).toMatchObject([{ outcome: 'queued', waiting: 'offline', inferred: true }])
    const back = await proxy.link('dash', { ...session, connack: { sessionPresent: true } })
    await back.down(delivery('t', 'later'))
    await proxy.line({ type: 'delivery', id, outcome: 'sent', inferred: true })
  })

  it('tells retained messages and wills from new messages', async () => {
    const proxy = await startPlayed()
    const sensor = await proxy.link('sensor', { will: { topic: 'state', payload: 'gone', retain: true } })
    await sensor.publish('seen', 'v', { retain: true })
    const { id } = await proxy.line({ type: 'message' })
    const dash = await proxy.link('dash')
    await dash.subscribe('#')
    await dash.down(delivery('seen', 'v', { retain: true }))
    await dash.down(delivery('older', 'v', { retain: true }))
    await sensor.client.hangUp()
    await dash.down(delivery('state', 'gone'))
    await proxy.line({ type: 'delivery', id, retained: true })
    await proxy.line({ type: 'message', topic: 'older', replayed: true, from: { kind: 'unknown' } })
    await proxy.line({ type: 'will', clientId: 'sensor', inferred: true })
    await proxy.line({ type: 'message', topic: 'state', retain: true, from: expect.objectContaining({ kind: 'will' }) })
  })

  it('counts what it leaves out of a flood, and still shows a quiet client', async () => {
    const proxy = await startPlayed()
    const [flood, quiet] = [await proxy.link('flood', { version: 4 }), await proxy.link('quiet')]
    const packet = Buffer.from('\x30\x04\x00\x01tx', 'latin1')
    flood.client.send(Buffer.concat(Array(100_000).fill(packet)))
    await eventually(() => expect(flood.broker.packets).toHaveLength(100_000))
    await quiet.publish('q', 'here')
    const messages = await proxy.settled('message')
    const gaps = proxy.lines.filter(({ type }) => type === 'gap')
    expect(messages.at(-1).payload).toBe('here')
    expect(gaps[0]).toMatchObject({ reason: 'thinned', clientId: 'flood' })
    expect(gaps.reduce((total, { count }) => total + count, messages.length)).toBe(100_001)
  })
})

describe('not-delivered', () => {
  it('names a subscriber that never got an acknowledged message, and no subscriber with a reason', async () => {
    const proxy = await startPlayed()
    const subscribed = async (clientId, filter, options, login) => {
      const link = await proxy.link(clientId, login)
      await link.subscribe(filter, options)
      return link
    }
    await subscribed('missed', 'plant/+')
    await subscribed('small', 'plant/+', {}, { properties: { maximumPacketSize: 20 } })
    await subscribed('member', '$share/group/plant/+')
    await subscribed('elsewhere', 'other/#')
    const sender = await subscribed('no-local', 'plant/#', { nl: true })
    const served = await subscribed('served', '#')
    const busy = await subscribed('busy', '#')
    const [unsubscribing, leaving] = [await subscribed('unsubscribing', '#'), await subscribed('leaving', '#')]
    await (await subscribed('resumed', '#', {}, { version: 4, clean: false })).client.hangUp()
    await proxy.link('resumed', { version: 4, clean: false, connack: { sessionPresent: true } })
    await busy.down(delivery('unacknowledged', '', { qos: 1, messageId: 1 }))

    await sender.publish('plant/a', 'x'.repeat(30))
    await served.down(delivery('plant/a', 'x'.repeat(30)))
    await unsubscribing.up({ cmd: 'unsubscribe', messageId: 2, unsubscriptions: ['#'] })
    await leaving.client.hangUp()
    await subscribed('late', '#')

    await proxy.line({ code: 'not-delivered' })
    expect(await misses(proxy)).toMatchObject([
      { clientId: 'missed', topic: 'plant/a', code: 'not-delivered', inferred: true, from: { clientId: 'no-local' } },
      { clientId: 'small', code: 'too-large' },
    ])
  })

  it('is not said of what the broker has not taken on, or may rightly drop', async () => {
    const proxy = await startPlayed()
    const [sensor, dash] = [await proxy.link('sensor'), await proxy.link('dash')]
    await dash.subscribe('#')
    await sensor.publish('expiring', '', { properties: { messageExpiryInterval: 1 } })
    await sensor.up(delivery('unanswered', '', { qos: 1, messageId: 1 }))
    await sensor.up(delivery('unreleased', '', { qos: 2, messageId: 2 }))
    await sensor.down({ cmd: 'pubrec', messageId: 2 })
    await sensor.up(delivery('refused', '', { qos: 1, messageId: 3 }))
    await sensor.down({ cmd: 'puback', messageId: 3, reasonCode: 0x87 })
    await sensor.publish('changed', 'by the broker')
    await dash.down(delivery('changed', 'BY THE BROKER'))
    await sensor.publish('lost', '')
    await proxy.line({ code: 'not-delivered' })
    // The broker says nothing after this one, so it may be frozen.
    await sensor.up(delivery('unread', ''))
    expect((await misses(proxy)).map(({ topic }) => topic)).toEqual(['lost'])
    await proxy.line({ topic: 'unanswered', answer: null })
  })
})

describe('the end of a connection', () => {
  it("is taken from the broker's packets where it sends one", async () => {
    const proxy = await startPlayed()
    await proxy.link('typo', { version: 4, username: 'u', password: 'secret', connack: { returnCode: 4 } })
    await (await proxy.link('kicked')).down({ cmd: 'disconnect', reasonCode: 0x98 })
    await proxy.line({ type: 'refused', clientId: 'typo', username: 'u', code: 'bad-credentials' })
    expect((await proxy.line({ type: 'disconnected', code: 'kicked' })).inferred).toBeUndefined()
    expect(JSON.stringify(proxy.lines)).not.toContain('secret')
  })

  it('is inferred from what came before a bare close', async () => {
    const proxy = await startPlayed()
    await proxy.link('twin', { version: 4 })
    await proxy.link('twin', { version: 4 })
    await proxy.line({ type: 'disconnected', clientId: 'twin', code: 'taken-over', inferred: true })

    for (const [clientId, topic] of [
      ['malformed', 'a/#'],
      ['denied', 'a/b'],
    ]) {
      const { client, broker } = await proxy.link(clientId, { version: 4, keepalive: 0 })
      broker.socket.once('data', () => broker.socket.end())
      client.send(delivery(topic, 'x'))
      await client.closed()
    }
    await proxy.line({ clientId: 'malformed', code: 'malformed-packet', reason: expect.stringContaining('topic') })
    await proxy.line({ code: 'closed-by-broker', reason: expect.stringContaining('PUBLISH of 8 bytes on a/b') })
  })

  it('names HTTP on an MQTT port, and a refusal that the client did not wait for', async () => {
    const proxy = await startPlayed()
    ;(await openSocket(proxy.port)).end('GET / HTTP/1.1\r\n\r\n')
    await proxy.server.accept()
    await proxy.line({ type: 'refused', code: 'wrong-transport' })

    const hasty = new RawClient(await openSocket(proxy.port), 4)
    const broker = new RawClient(await proxy.server.accept(), 4)
    hasty.send(connectPacket({ version: 4, clientId: 'hasty' }), delivery('t', 'x'), { cmd: 'disconnect' })
    await broker.next('disconnect')
    broker.send({ cmd: 'connack', returnCode: 5 })
    await proxy.line({ type: 'refused', clientId: 'hasty', code: 'not-authorized' })
  })
})
