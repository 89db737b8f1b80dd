import { describe, expect, test } from 'vitest'
import { KIB, padded, park } from '../broker/support.js'
import { route } from '../protocol/delivery/routes.js'
import { eventually, startHub } from '../support/hub.js'
import { connectInMemory, openInMemory } from '../support/memory-wire.js'
import { attempt, connect, connectPacket, numbers, persistent, texts } from '../support/raw-client.js'
import { interceptCommits } from './commits.js'

const will = { topic: 'status', payload: 'gone', qos: 1 }
const publish = (topic, fields = {}) => ({ cmd: 'publish', topic, payload: 'x', qos: 1, messageId: 1, ...fields })
const cmds = (packets) => packets.map(({ cmd }) => cmd)

/** A hub whose commits the test controls, with an offline session that is subscribed to `queued`. */
async function start() {
  const started = await startHub({ subscriptions: [route('routed', 'queued')] })
  await park(started.port, 'away', 'queued')
  await started.broker.saved()
  return { ...started, commits: interceptCommits(started.hub) }
}

describe('nothing leaves before its flush', () => {
  const kept = async (broker, ...packets) => {
    const client = await connectInMemory(broker, persistent('s'))
    await client.subscribe('own', 2)
    client.send(...packets, { cmd: 'pingreq' })
    await client.next('pingresp')
    client.packets.length = 0
    return client
  }
  const subscribe = { cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: 't', qos: 1 }] }

  test.each([
    ['PUBACK of a message queued for a session', connectInMemory, publish('queued'), 'puback'],
    ["PUBACK of a message whose route's copy is queued", connectInMemory, publish('routed'), 'puback'],
    ['PUBACK of a retained message', connectInMemory, publish('t', { retain: true }), 'puback'],
    ['PUBREC of a message queued for a session', connectInMemory, publish('queued', { qos: 2 }), 'pubrec'],
    ['PUBREC to a persistent publisher', kept, publish('t', { qos: 2 }), 'pubrec'],
    ['PUBCOMP', (broker) => kept(broker, publish('t', { qos: 2 })), { cmd: 'pubrel', messageId: 1 }, 'pubcomp'],
    ['PUBREL', (broker) => kept(broker, publish('own', { qos: 2 })), { cmd: 'pubrec', messageId: 1 }, 'pubrel'],
    ['SUBACK', kept, subscribe, 'suback'],
    ['UNSUBACK', kept, { cmd: 'unsubscribe', messageId: 1, unsubscriptions: ['own'] }, 'unsuback'],
    ['CONNACK of a new session', openInMemory, connectPacket(persistent('new')), 'connack'],
    ['CONNACK of a resume', openInMemory, connectPacket(persistent('away')), 'connack'],
    ['CONNACK of a clean start over a session', openInMemory, connectPacket({ clientId: 'away' }), 'connack'],
    ['CONNACK with a will', openInMemory, connectPacket({ will }), 'connack'],
  ])('%s, nor the packets after it', async (_name, prepare, packet, answer) => {
    const { broker, commits } = await start()
    const client = await prepare(broker)
    commits.hold()
    client.send(packet, { cmd: 'pingreq' })
    await commits.held()
    await (await connectInMemory(broker)).expectNothing()
    expect(client.packets).toEqual([])
    commits.release()
    expect(cmds([await client.next(), await client.next()])).toEqual([answer, 'pingresp'])
  })

  test.each([9, 300 * KIB])('an outgoing QoS 2 PUBLISH of %i bytes', async (size) => {
    const { broker, commits } = await start()
    const [subscriber, publisher] = [await kept(broker), await connectInMemory(broker)]
    const { written } = subscriber.wire
    commits.hold()
    publisher.send(publish('own', { qos: 2, payload: Buffer.alloc(size) }))
    await commits.held()
    expect(subscriber.wire.written).toBe(written)
    commits.release()
    expect((await subscriber.next()).payload).toHaveLength(size)
  })

  test('an ack waits for its own commit, not for the one in flight; one commit serves a whole turn', async () => {
    const { broker, commits } = await start()
    const [first, second] = [await connectInMemory(broker), await connectInMemory(broker)]
    commits.hold()
    first.send(publish('queued'))
    await commits.held()
    const acks = second.publishAll('queued', numbers(100))
    const before = commits.count()
    commits.release()
    commits.hold()
    await first.next('puback')
    await commits.held()
    expect(second.wire.written).toBe(second.connack.bytes.length)
    commits.release()
    await acks
    expect(commits.count()).toBe(before + 1)
  })

  test('what needs no storing flows meanwhile; a publisher far ahead of the disk is paused', async () => {
    const { broker, commits } = await start()
    const [flooder, other] = [await connectInMemory(broker), await connectInMemory(broker)]
    commits.hold()
    flooder.send(publish('queued'))
    await commits.held()
    await other.subscribe('t', 2)
    await other.publish('t', 'free', { qos: 2 })
    expect(texts(await other.receive())).toEqual(['free'])
    for (const payload of padded(200, 200 * KIB)) if (!flooder.wire.paused) flooder.send(publish('queued', { payload }))
    expect(flooder.wire.paused).toBe(true)
    commits.release()
    await eventually(() => expect(flooder.wire.paused).toBe(false))
  })
})

describe('commits that fail', () => {
  async function failing() {
    const started = await start()
    const publisher = await connect(started.port, persistent('p'))
    await publisher.publish('queued', 'before')
    started.commits.fail('the disk is gone')
    publisher.send(publish('queued', { qos: 2, payload: 'during' }))
    expect(await publisher.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x97 }])
    return started
  }

  test('give no ack and refuse what must be stored, while other messages flow', async () => {
    const { port, logged } = await failing()
    const [modern, old] = [await connect(port), await connect(port, { version: 4 })]
    await modern.subscribe('t')
    expect((await modern.publish('queued', 'x')).reasonCode).toBe(0x97)
    expect((await modern.publish('t', 'x', { retain: true })).reasonCode).toBe(0x97)
    await old.publish('t', 'flows')
    expect(texts(await modern.receive())).toEqual(['flows'])
    old.send(publish('queued'))
    expect(await old.closed()).toEqual([])
    expect(logged.join('')).toContain('the disk is gone')
  })

  test('refuse a CONNECT that needs the store, and publish no will for it', async () => {
    const { port } = await failing()
    const watcher = await connect(port)
    await watcher.subscribe('status')
    for (const options of [{ will }, persistent('away'), persistent('new')]) {
      expect((await attempt(port, options)).connack).toMatchObject({ cmd: 'connack', reasonCode: 0x97 })
    }
    await watcher.expectNothing()
  })

  test('are tried again, and a QoS 2 message repeated after that still comes once', async () => {
    const { port, commits, logged, restart } = await failing()
    commits.release()
    await eventually(() => expect(logged.join('')).toContain('the store works again'))
    const publisher = await connect(port, persistent('p'))
    await publisher.publish('queued', 'during', { qos: 2, messageId: 1, dup: true })
    await publisher.publish('queued', 'after')
    const subscriber = await connect((await restart()).port, persistent('away'))
    expect(texts(await subscriber.receive(3))).toEqual(['before', 'during', 'after'])
  })
})
