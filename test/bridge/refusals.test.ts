import mqttPacket from 'mqtt-packet'
import { describe, expect, it } from 'vitest'
import { apiOf } from '../support/api.js'
import { eventually, startHub } from '../support/hub.js'
import { connect, numbers, persistent, texts } from '../support/raw-client.js'
import { deadLettersOf, edgeConfig, publishAll, reaches, startEdge, startScripted, statusOf } from './support.js'

const OUT = { out: [{ topic: '#', qos: 2 }] }

/** An edge that starts its link with these messages waiting. */
async function withBacklog(remote, payloads, { qos = 1, retain, ...bridge } = {}) {
  const edge = await startEdge(remote.url, { ...OUT, ...bridge })
  await edge.hub.bridges.switch('cloud', false)
  await publishAll(edge, 't', payloads, { qos, retain })
  await edge.hub.bridges.switch('cloud', true)
  return edge
}

describe("the other broker's limits", () => {
  it('Receive Maximum is used, and never exceeded [MQTT-3.3.4-7]', async () => {
    const open = []
    let most = 0
    const onPublish = (packet, link) => {
      most = Math.max(most, open.push(packet))
      const answer = () => open.splice(0).map((each) => link.ack(each))
      if (Number(packet.payload) < 20) answer()
      else if (open.length === 3) setImmediate(answer)
    }
    const remote = await startScripted({ properties: { receiveMaximum: 3 }, onPublish })
    await reaches(await withBacklog(remote, numbers(200)), { sent: 200, backlog: 0 })
    expect(most).toBe(3)
    expect(texts(remote.got('publish'))).toEqual(numbers(200))
  })

  it.each([0, 1])('Maximum QoS %i and no retain are obeyed', async (maximumQoS) => {
    const remote = await startScripted({ properties: { maximumQoS, retainAvailable: false } })
    await reaches(await withBacklog(remote, numbers(20), { qos: 2, retain: true }), { sent: 20, backlog: 0 })
    await eventually(() =>
      expect(remote.got('publish')).toMatchObject(Array(20).fill({ qos: maximumQoS, retain: false })),
    )
    expect(remote.got('pubrel')).toEqual([])
  })

  it('a message over Maximum Packet Size is kept as a dead letter, and the rest go on', async () => {
    const remote = await startScripted({ properties: { maximumPacketSize: 100 } })
    const edge = await withBacklog(remote, ['a', 'b'.repeat(90), 'c'])
    await reaches(edge, { sent: 2, deadLettered: 1, backlog: 0, lastError: expect.stringContaining('allows 100') })
    expect(deadLettersOf(edge)).toEqual({ 'bridge-refused': ['b'.repeat(90)] })
  })
})

describe('a message that the other broker', () => {
  it('has not acknowledged stays in the backlog, and goes again under the same id', async () => {
    const remote = await startScripted({
      onPublish: (packet, link) => (packet.dup ? link.ack(packet) : link.socket.destroy()),
    })
    await reaches(await withBacklog(remote, ['a'], { qos: 2 }), { sent: 1, backlog: 0 })
    const [first, second] = remote.got('publish')
    expect(second).toMatchObject({ messageId: first.messageId, dup: true })
  })

  it.each([1, 2])('refuses at QoS %i is kept as a dead letter', async (qos) => {
    const remote = await startScripted({
      onPublish: (packet, link) => link.ack(packet, `${packet.payload}` === 'b' ? 0x87 : 0),
    })
    const edge = await withBacklog(remote, ['a', 'b', 'c'], { qos })
    await reaches(edge, {
      sent: 2,
      deadLettered: 1,
      dropped: 0,
      backlog: 0,
      lastError: expect.stringMatching(/^t did not leave.*not authorized/),
    })
    expect(deadLettersOf(edge)).toEqual({ 'bridge-refused': ['b'] })
  })

  it('refused goes ahead of later ones, if the bridge is stopped for the fix and the retry', async () => {
    const taken = []
    let permitted = false
    const onPublish = (packet, link) => link.ack(packet, permitted && taken.push(`${packet.payload}`) ? 0 : 0x87)
    const edge = await withBacklog(await startScripted({ onPublish }), numbers(20))
    const api = apiOf(edge)
    await reaches(edge, { deadLettered: 20, backlog: 0 })
    await eventually(() => expect(edge.hub.monitor.alarms.list()[0].fix).toMatch(/stop cloud.*retry.*start cloud/))
    expect(await api.call('bridges.list', {})).toMatchObject([{ deadLetters: 20 }])
    await api.call('bridges.stop', { name: 'cloud' })
    permitted = true
    await publishAll(edge, 't', numbers(2, 20))
    await api.call('dead-letters.retry', { client: '$bridge/cloud' })
    await api.call('bridges.start', { name: 'cloud' })
    await reaches(edge, { sent: 22, backlog: 0 })
    expect(taken).toEqual(numbers(22))
    expect(await api.call('bridges.list', {})).toMatchObject([{ deadLetters: 0, deadLettered: 20 }])
  })

  it.each([1, 2])('has no room for at QoS %i waits, and keeps its place', async (qos) => {
    const taken = []
    let room = 10
    const onPublish = (packet, link) =>
      link.ack(packet, taken.length < room && taken.push(`${packet.payload}`) ? 0 : 0x97)
    const edge = await withBacklog(await startScripted({ onPublish }), numbers(100), { qos })
    await reaches(edge, { state: 'connected', backlog: 90, problem: expect.stringContaining('quota') })
    room = 100
    await reaches(edge, { backlog: 0, dropped: 0, problem: undefined })
    expect(taken).toEqual(numbers(100))
  })

  it.each(['3.1.1', '5.0'])('always closes the link on, on MQTT %s, is given up once others pass', async (protocol) => {
    const taken = new Set()
    const onPublish = (packet, link) => {
      if (`${packet.payload}` !== 'poison') return taken.add(`${packet.payload}`) && link.ack(packet)
      if (protocol === '5.0') link.send({ cmd: 'disconnect', reasonCode: 0x95 })
      link.socket.end()
    }
    const edge = await withBacklog(await startScripted({ onPublish }), ['a', 'poison', 'b', 'c'], { protocol })
    await reaches(edge, { backlog: 0, lastError: expect.stringContaining('whenever it was sent') })
    expect(deadLettersOf(edge)).toEqual({ 'bridge-refused': ['poison'] })
    expect([...taken]).toEqual(['a', 'b', 'c'])
  })

  it('closes the link on only for a while, as 3.1.1 says "not now", is not given up', async () => {
    let refusals = 4
    const onPublish = (packet, link) => (refusals-- > 0 ? link.socket.end() : link.ack(packet))
    const edge = await withBacklog(await startScripted({ onPublish }), ['a', 'b'], { protocol: '3.1.1' })
    await reaches(edge, { backlog: 0, sent: 2, dropped: 0 })
  })
})

it('a reload names the out filters that a bridge no longer has, and their backlog becomes dead letters', async () => {
  const { url } = await startScripted()
  const edge = await startEdge(url, { out: [{ topic: 'plant/#' }, { topic: 'kept' }] })
  await edge.hub.bridges.switch('cloud', false)
  await publishAll(edge, 'plant/a', ['1'])
  const { changed } = await edge.reload(edgeConfig(url, { out: [{ topic: 'plnat/#' }, { topic: 'kept' }] }))
  expect(changed).toEqual([expect.stringContaining('bridge cloud changed: it no longer has an out rule for plant/#.')])
  await edge.hub.bridges.switch('cloud', true)
  const logged = () => edge.logged.find((line) => line.includes('bridge-no-rule'))
  await eventually(() => expect(logged().match(/matches it any more/g)).toHaveLength(1))
})

describe('a link that falls silent', () => {
  it('is given up after its keepalive, and opened again', async () => {
    const remote = await startScripted()
    const edge = await startEdge(remote.url, { ...OUT, keepalive: '1s' })
    remote.link.socket.pause()
    await reaches(edge, { state: 'connected', connects: 2, lastError: 'the broker has stopped answering' })
  })
})

describe('an incoming message', () => {
  const IN = { in: [{ topic: 't/#', qos: 2 }] }
  const message = (messageId, fields = {}) => ({
    cmd: 'publish',
    topic: 't/a',
    payload: `${messageId}`,
    qos: 1,
    messageId,
    ...fields,
  })

  it('is acknowledged only once it is on disk, and many share a flush', async () => {
    const remote = await startScripted()
    const edge = await startEdge(remote.url, IN)
    await (await connect(edge.port, persistent('keeper'))).subscribe('t/#', 1)
    const { store } = edge.hub
    const commit = store.commit.bind(store)
    let release = () => {}
    const gate = new Promise((resolve) => {
      release = resolve
    })
    store.commit = (...args) => gate.then(() => commit(...args))
    for (let id = 1; id <= 50; id++) remote.link.send(message(id))
    await eventually(() => expect(edge.broker.sessions.get('$bridge/cloud').published).toBe(50))
    expect(remote.got('puback')).toEqual([])
    release()
    await eventually(() => expect(remote.got('puback')).toHaveLength(50))
  })

  it('that this broker cannot take is refused in its turn, and the link stays', async () => {
    const remote = await startScripted()
    const edge = await startEdge(remote.url, IN, { message: { length: { max: 1024 } } })
    const odd = [{}, { topic: 't/\u0007' }, { payload: 'x'.repeat(2000) }, { topic: 'other' }, {}]
    for (const [index, fields] of odd.entries()) remote.link.send(message(index + 1, fields))
    await eventually(() =>
      expect(remote.got('puback').map(({ reasonCode }) => reasonCode)).toEqual([0, 0x83, 0x83, 0x83, 0]),
    )
    expect(statusOf(edge)).toMatchObject({ received: 2, dropped: 3, connects: 1 })
    expect(edge.broker.counters.drops.rejected).toBe(3)
  })

  it('that is far too large is refused before the rest of it has come, and skipped', async () => {
    const remote = await startScripted()
    const edge = await startEdge(remote.url, IN, { message: { length: { max: 1024 } } })
    const properties = { userProperties: { a: 'x'.repeat(50_000), b: 'x'.repeat(50_000) } }
    const huge = mqttPacket.generate(message(1, { payload: Buffer.alloc(1e6), properties }), { protocolVersion: 5 })
    remote.link.socket.write(huge.subarray(0, 70_000))
    await eventually(() => expect(remote.got('puback')).toMatchObject([{ messageId: 1, reasonCode: 0x83 }]))
    expect(statusOf(edge).lastError).toMatch(`it takes ${huge.length} bytes, and the broker it goes to allows 1024`)
    remote.link.socket.write(huge.subarray(70_000))
    remote.link.send(message(2))
    await reaches(edge, { received: 1, dropped: 1, connects: 1 })
  })

  it('for which there is no room stays with the other broker until there is', async () => {
    const cloud = await startHub()
    const edge = await startEdge(cloud.url, IN)
    const keeper = await connect(edge.port, persistent('keeper'))
    await keeper.subscribe('t/#', 1)
    Object.defineProperty(edge.broker.quota, 'diskFullness', { value: 1, configurable: true })
    await (await connect(cloud.port)).publishAll('t/a', numbers(5))
    await eventually(() => expect(edge.broker.counters.drops['store-full']).toBeGreaterThan(0))
    delete edge.broker.quota.diskFullness
    expect(texts(await keeper.receive(5)).sort()).toEqual(numbers(5))
  })

  it('cannot pile up without bound before SUBACK', async () => {
    const remote = await startScripted({ granted: 'never' })
    const bridges = [{ name: 'cloud', url: remote.url, ...IN }]
    const edge = await startHub({ bridges, limits: { queue: '1MiB' }, message: { length: { max: '256KiB' } } })
    await eventually(() => expect(remote.got('subscribe')).toHaveLength(1))
    for (const _ of numbers(12)) remote.link.send({ cmd: 'publish', topic: 't/a', payload: Buffer.alloc(100_000) })
    await eventually(() => expect(statusOf(edge).lastError).toContain('limits.queue'))
  })

  it('is not taken for a repeat after the other broker has lost the session', async () => {
    const remote = await startScripted()
    const edge = await startEdge(remote.url, IN)
    const reader = await connect(edge.port)
    await reader.subscribe('t/#', 1)
    for (const [index, payload] of ['first', 'second'].entries()) {
      await reaches(edge, { connects: index + 1 })
      remote.link.send(message(7, { qos: 2, payload }))
      expect(texts(await reader.receive())).toEqual([payload])
      remote.link.socket.destroy()
    }
  })

  it.each([
    [{}, 1],
    [{ cleanSession: true }, 0],
    [{ in: [{ topic: 't/#', qos: 0 }] }, 0],
  ])('that the other broker may have lost with the session raises an alarm, with %j: %i', async (keys, losses) => {
    const remote = await startScripted()
    const edge = await startEdge(remote.url, { ...IN, ...keys })
    expect(edge.broker.deadLetters.queues.size).toBe(0)
    remote.link.socket.destroy()
    await reaches(edge, { connects: 2 })
    expect(edge.broker.deadLetters.queues.size).toBe(losses)
    await eventually(() => expect(edge.hub.monitor.alarms.has('messages_lost')).toBe(losses > 0))
  })

  it('that is missed because of a refused filter raises an alarm, while messages still leave', async () => {
    const edge = await startEdge((await startScripted({ granted: 0x87 })).url, { ...IN, ...OUT })
    await (await connect(edge.port)).publish('t', '1')
    await reaches(edge, { sent: 1, problem: expect.stringContaining('refused the filter t/#') })
    expect(edge.hub.monitor.alarms.has('bridge/cloud')).toBe(true)
  })
})
