import { randomBytes } from 'node:crypto'
import mqttPacket from 'mqtt-packet'
import { describe, expect, test } from 'vitest'
import { Origin } from '../../../src/broker/model/origin.js'
import { LARGE_PACKET_BYTES } from '../../../src/broker/runtime/arena.js'
import { STALLED_MS } from '../../../src/broker/runtime/transit-memory.js'
import { interceptCommits } from '../../durability/commits.js'
import { eventually, startHub } from '../../support/hub.js'
import { connectInMemory, openInMemory } from '../../support/memory-wire.js'
import { connectPacket, numbers, persistent } from '../../support/raw-client.js'
import { KIB, MIB, park, retainAll } from '../support.js'

const LIMIT = 8 * MIB
const SMALL_MACHINE = { limits: { memory: '8m' }, message: { length: { max: '3m' } } }
const PAYLOAD = randomBytes(2 * MIB)

async function stalled(broker, filter, qos, options = {}) {
  const client = await connectInMemory(broker, options)
  await client.subscribe(filter, qos)
  client.wire.stall()
  return client
}

/** The peak accounted memory and the peak arena size, sampled whenever output is written. */
function watchPeaks({ events, transit, turn }) {
  const peaks = { bytes: 0, arena: 0 }
  events.bytesSent.on(() => {
    peaks.bytes = Math.max(peaks.bytes, transit.bytes)
    peaks.arena = Math.max(peaks.arena, turn.arena.used)
  })
  return peaks
}

async function expectPayloads(client, ...payloads) {
  client.wire.unstall()
  const messages = await client.receive(payloads.length)
  expect(messages.map(({ payload }, index) => payload.equals(payloads[index]))).not.toContain(false)
}

const expectAllFreed = ({ transit }) => eventually(() => expect([transit.bytes, transit.closing.size]).toEqual([0, 0]))

describe('stalled subscribers, each with large messages of its own', () => {
  test.each([0, 1])('at QoS %i, the longest stalled are disconnected, and a reader is not', async (qos) => {
    const { broker, logged, skip } = await startHub(SMALL_MACHINE)
    const [publisher, reader] = [await connectInMemory(broker), await connectInMemory(broker)]
    await reader.subscribe('reader', qos)
    const clients = []
    for (const topic of numbers(8)) {
      clients.push(await stalled(broker, topic, qos))
      await publisher.publishAll(topic, [PAYLOAD, PAYLOAD])
      await publisher.publish('reader', PAYLOAD)
      await expectPayloads(reader, PAYLOAD)
      expect(broker.transit.bytes).toBeLessThanOrEqual(LIMIT)
      await skip(100)
    }
    expect(clients.map(({ ended }) => ended)).toEqual([...Array(7).fill(true), false])
    expect(logged.join('')).toContain('limits.memory')
    await expectPayloads(clients[7], PAYLOAD, PAYLOAD)
    await expectAllFreed(broker)
  })

  test('persistent subscribers get everything, which waits on disk meanwhile', async () => {
    const { broker } = await startHub(SMALL_MACHINE)
    const publisher = await connectInMemory(broker)
    const clients = await Promise.all(numbers(6).map((topic) => stalled(broker, topic, 1, persistent(topic))))
    const peaks = watchPeaks(broker)
    for (const topic of numbers(6)) await publisher.publishAll(topic, [PAYLOAD, PAYLOAD])
    await Promise.all(clients.map((client) => expectPayloads(client, PAYLOAD, PAYLOAD)))
    expect(peaks.bytes).toBeLessThan(LIMIT)
    await expectAllFreed(broker)
  })

  test('retained messages wait for memory, but stalled readers cannot block them for ever', async () => {
    const { broker, skip } = await startHub(SMALL_MACHINE)
    await retainAll(broker, numbers(3), PAYLOAD)
    const peaks = watchPeaks(broker)
    const clients = await Promise.all(numbers(3).map(() => connectInMemory(broker)))
    for (const [index, client] of clients.entries()) {
      if (index < 2) client.wire.stall()
      client.send({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: `${index}`, qos: 0 }] })
      await skip(100)
    }
    await clients[2].next('suback')
    await clients[2].expectNothing()
    await skip(STALLED_MS)
    await expectPayloads(clients[2], PAYLOAD)
    expect(clients.map(({ ended }) => ended)).toEqual([true, false, false])
    expect(peaks.bytes).toBeLessThan(LIMIT)
  })
})

describe('one large message for many slow readers is held in memory once', () => {
  const VARIED = [
    [0, { version: 4 }],
    [1, { version: 4 }],
    [1, {}],
    [0, { properties: { topicAliasMaximum: 5 } }],
  ]
  const crowd = (join) => Promise.all(numbers(12).map((id, index) => join(id, ...VARIED[index % VARIED.length])))

  async function expectHeldOnce(broker, clients, ...payloads) {
    await eventually(() => expect(clients.filter(({ wire }) => wire.buffered < KIB)).toEqual([]))
    expect(broker.transit.payloads.bytes).toBeGreaterThanOrEqual(PAYLOAD.length)
    expect(broker.transit.payloads.bytes).toBeLessThan(PAYLOAD.length + KIB)
    for (const { wire } of clients) expect(wire.buffered).toBeLessThanOrEqual(broker.transit.allowance)
    await Promise.all(clients.map((client) => expectPayloads(client, ...payloads)))
    await expectAllFreed(broker)
  }

  test('as it is published, in any version and QoS, with a second behind it', async () => {
    const { broker } = await startHub(SMALL_MACHINE)
    const publisher = await connectInMemory(broker)
    const clients = await crowd((_id, qos, options) => stalled(broker, 't', qos, options))
    const second = randomBytes(2 * MIB)
    await publisher.publishAll('t', [PAYLOAD, second])
    // The second is now both in the queues and in this one's output.
    const [early] = clients
    const stop = broker.events.sent.on(() => early.wire.stall())
    early.wire.unstall()
    await eventually(() => expect(broker.sessions.get(early.clientId).deliveryQueue.queued.length).toBe(0))
    stop()
    await expectHeldOnce(broker, clients, PAYLOAD, second)
  })

  test('as it is replayed', async () => {
    const { broker } = await startHub(SMALL_MACHINE)
    await retainAll(broker, ['t'], PAYLOAD)
    const clients = await crowd(async (_id, qos, options) => {
      const client = await connectInMemory(broker, options)
      client.wire.stall()
      client.send({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: 't', qos }] })
      return client
    })
    await expectHeldOnce(broker, clients, PAYLOAD)
  })

  test('as it is read back from the store', async () => {
    const first = await startHub(SMALL_MACHINE)
    for (const id of numbers(12)) await park(first.port, id, 't')
    await (await connectInMemory(first.broker)).publish('t', PAYLOAD)
    const { broker } = await first.restart()
    const clients = await crowd(async (id, _qos, options) => {
      const client = openInMemory(broker, options.version)
      client.wire.stall()
      client.send(connectPacket(persistent(id, options)))
      return client
    })
    await expectHeldOnce(broker, clients, PAYLOAD)
  })
})

describe('no size is copied for each recipient', () => {
  const RECIPIENTS = 100
  const around = (size) => [size - 1, size, size + 1]
  // A QoS 1 packet on the topic `t` has 10 bytes besides its payload, and a batch leaves 12 more for growth.
  const SIZES = [
    16 * KIB - 10,
    64 * KIB,
    LARGE_PACKET_BYTES - 22,
    LARGE_PACKET_BYTES - 10,
    LARGE_PACKET_BYTES,
    256 * KIB - 10,
  ].flatMap(around)

  test.each([
    ['whole', Number.POSITIVE_INFINITY],
    ['in two reads', 100],
  ])('of packets at each threshold that come %s', async (_name, cut) => {
    const { broker } = await startHub({ limits: { memory: '6m' }, message: { length: { max: '1m' } } })
    const publisher = await connectInMemory(broker)
    const clients = await Promise.all(
      numbers(RECIPIENTS).map((id) => stalled(broker, 't', 0, { version: 4 + (id % 2) })),
    )
    // Only two are listened to, because a hundred parsers are slow.
    for (const { wire } of clients.slice(2)) wire.removeAllListeners('data')
    const peaks = watchPeaks(broker)
    for (const size of SIZES) {
      const payload = PAYLOAD.subarray(size, 2 * size)
      const bytes = mqttPacket.generate(publisher.message('t', payload), { protocolVersion: 5 })
      for (const { wire } of clients) wire.stall()
      publisher.send(bytes.subarray(0, cut))
      publisher.send(bytes.subarray(cut))
      await publisher.next('puback')
      for (const { wire } of clients) wire.unstall()
      for (const client of clients.slice(0, 2)) await expectPayloads(client, payload)
      await expectAllFreed(broker)
    }
    expect(peaks.bytes).toBeLessThan(RECIPIENTS * 17 * KIB + MIB)
    expect(peaks.arena).toBeLessThan(4 * MIB)
  })

  test.each([
    ['a message from the API', { payload: Buffer.alloc(120 * KIB) }],
    ['large properties', { payload: 'x', properties: { userProperties: Array(4).fill(['a', 'v'.repeat(60 * KIB)]) } }],
  ])('copies do not pile up in the arena either: %s', async (_name, draft) => {
    const { broker } = await startHub({ limits: { memory: '2g' } })
    const clients = await Promise.all(numbers(200).map(() => connectInMemory(broker)))
    for (const client of clients) await client.subscribe('t', 0)
    for (const { wire } of clients) wire.removeAllListeners('data')
    const peaks = watchPeaks(broker)
    await broker.publish({ topic: 't', ...draft }, new Origin('api', 'test'))
    await eventually(() => expect(clients.filter(({ wire }) => wire.written < 120 * KIB)).toEqual([]))
    expect(peaks.arena).toBeLessThan(10 * MIB)
  })
})

describe('a connection that ends in the middle of a large message', () => {
  async function start() {
    const started = await startHub(SMALL_MACHINE)
    const client = await stalled(started.broker, 't', 0)
    await (await connectInMemory(started.broker)).publish('t', PAYLOAD)
    return { ...started, client }
  }

  test('gets the rest and then the reason, if it reads', async () => {
    const { broker, client } = await start()
    await connectInMemory(broker, { clientId: client.clientId })
    await expectPayloads(client, PAYLOAD)
    expect(await client.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x8e }])
    await expectAllFreed(broker)
  })

  test('gets the rest even if it ends because a commit failed', async () => {
    const { hub, client } = await start()
    interceptCommits(hub).fail('the disk is gone')
    client.send(client.message('kept', 'x', { retain: true }))
    await eventually(() => expect(hub.broker.counters.endings['store-failing']).toBe(1))
    await expectPayloads(client, PAYLOAD)
    expect(await client.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x97 }])
  })

  test('stays counted, and is cut off if it does not', async () => {
    const { broker, client, skip } = await start()
    await connectInMemory(broker, { clientId: client.clientId })
    await skip(0)
    expect(broker.transit.bytes).toBeGreaterThan(PAYLOAD.length)
    await skip(STALLED_MS)
    expect(await client.closed()).toEqual([])
    await expectAllFreed(broker)
  })
})
