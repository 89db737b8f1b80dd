import { describe, expect, test } from 'vitest'
import { route } from '../../protocol/delivery/routes.js'
import { eventually, startHub } from '../../support/hub.js'
import { connectInMemory } from '../../support/memory-wire.js'
import { connect, numbers, persistent, texts, topics } from '../../support/raw-client.js'
import { codesOf, KIB, MIB, numbersOf, padded, retainAll } from '../support.js'

async function stalled(broker, filter, qos, options = {}) {
  const client = await connectInMemory(broker, options)
  await client.subscribe(filter, qos)
  client.wire.stall()
  return client
}

describe('a subscriber that stops reading', () => {
  test('on a real socket, it loses QoS 0 past its limit, and holds nobody up', async () => {
    const { broker, port, logged } = await startHub({ limits: { queue: '256k' } })
    const [stuck, reader, publisher] = [await connect(port), await connect(port), await connect(port)]
    for (const subscriber of [stuck, reader]) await subscriber.subscribe('t', 0)
    stuck.socket.pause()
    let sent = 0
    for (; broker.counters.drops['queue-full'] === 0 && sent < 5000; sent++) {
      await publisher.publish('t', padded(1, 60 * KIB, sent)[0])
      expect(numbersOf(await reader.take(1))).toEqual([`${sent}`])
    }
    expect(broker.backlog.memoryBytes).toBeLessThan(512 * KIB)
    expect(logged.join('')).toContain('limits.queue')
    stuck.socket.resume()
    expect(numbersOf(await stuck.take(sent - 1))).toEqual(numbers(sent - 1))
    await stuck.expectNothing()
  })

  test('with a full queue, it still gets PINGRESP and UNSUBACK', async () => {
    const { broker, port } = await startHub({ limits: { queue: '64k' } })
    const stuck = await stalled(broker, 't', 0)
    await (await connect(port)).publishAll('t', padded(200, KIB))
    expect(broker.counters.drops['queue-full']).toBeGreaterThan(0)
    const answers = Promise.all([stuck.ping(), stuck.unsubscribe('t')])
    stuck.wire.unstall()
    expect((await answers)[1]).toBe(0)
  })

  test('at QoS 1, a clean one is disconnected with no gap, and a persistent one spills to disk', async () => {
    const { broker, port } = await startHub({ limits: { queue: '64k' } })
    const [clean, kept] = [await stalled(broker, 't', 1), await stalled(broker, 't', 1, persistent('s'))]
    expect(new Set(codesOf(await (await connect(port)).publishAll('t', padded(500, KIB))))).toEqual(new Set([0]))
    for (const { wire } of [clean, kept]) wire.unstall()
    const packets = await clean.closed()
    expect(packets.pop()).toMatchObject({
      reasonCode: 0x97,
      properties: { reasonString: expect.stringContaining('limits.queue') },
    })
    expect(numbersOf(packets)).toEqual(numbers(packets.length))
    expect(numbersOf(await kept.receive(500))).toEqual(numbers(500))
  })

  test('it may still acknowledge in the turn that ends it', async () => {
    const { broker } = await startHub({ limits: { queue: '1k' } })
    const client = await connectInMemory(broker, { properties: { receiveMaximum: 1 } })
    await client.subscribe('t', 2)
    await client.publish('t', 'first', { qos: 2 })
    const [{ messageId }] = await client.take(1)
    client.send(...padded(3, KIB).map((text) => client.message('t', text)), { cmd: 'pubrec', messageId })
    expect((await client.closed()).at(-1)).toMatchObject({ cmd: 'disconnect', reasonCode: 0x97 })
  })

  test('message.egress.qos0.buffer.size caps the QoS 0 that waits for it', async () => {
    const { broker, port } = await startHub({ message: { egress: { qos0: { buffer: { size: 3 } } } } })
    const [client, publisher] = [await connect(port, { properties: { receiveMaximum: 1 } }), await connect(port)]
    await client.subscribe('t')
    for (const [index, qos] of [1, 1, 0, 0, 0, 0, 0, 1].entries()) await publisher.publish('t', `${index}`, { qos })
    expect(numbersOf(await client.receive(6))).toEqual(['0', '1', '2', '3', '4', '7'])
    expect(broker.counters.drops['queue-length']).toBe(2)
  })

  test('many such subscribers share limits.memory, and the memory is freed when they leave', async () => {
    const { broker, port } = await startHub({ limits: { memory: '2m' } })
    const clients = await Promise.all(numbers(8).map((topic) => stalled(broker, topic, 0)))
    const publisher = await connect(port)
    for (const topic of numbers(8)) await publisher.publishAll(topic, padded(100, 10 * KIB))
    expect(broker.counters.drops['memory-full']).toBeGreaterThan(0)
    expect(broker.backlog.memoryBytes).toBeLessThan(2 * MIB)
    for (const { socket } of clients) socket.end()
    expect(broker.backlog.memoryBytes).toBe(0)
  })

  test('it is not read from while its replies pile up', async () => {
    const { broker } = await startHub()
    const client = await stalled(broker, 't', 0)
    const publishes = Buffer.alloc(8 * 20_000, Buffer.of(0x32, 6, 0, 1, 0x78, 0, 1, 0))
    for (let reads = 0; reads < 20 && !client.wire.paused; reads++) {
      client.send(publishes)
      await broker.turn.run(() => {})
    }
    expect(client.wire.paused).toBe(true)
    client.wire.removeAllListeners('data')
    client.wire.unstall()
    await eventually(() => expect(client.wire.paused).toBe(false))
  })

  test('100,000 retained topics all reach it, past a small queue limit', async () => {
    const { broker } = await startHub({ limits: { queue: '64k' } })
    await retainAll(broker, numbers(100_000), 'x')
    const client = await connectInMemory(broker)
    client.wire.stall()
    const subscribed = client.subscribe('#', 0)
    await eventually(() => expect(client.wire.buffered).toBeGreaterThan(KIB))
    client.wire.unstall()
    await subscribed
    await eventually(() => expect(client.packets.length).toBe(100_000))
    expect(new Set(topics(client.packets)).size).toBe(100_000)
  })
})

describe("a turn's memory", () => {
  function peakOfArena({ turn: { arena } }, signal) {
    const peak = { bytes: 0 }
    signal.on(() => {
      peak.bytes = Math.max(peak.bytes, arena.used)
    })
    return peak
  }

  test('does not grow with the retained messages that a replay skips', async () => {
    const { broker } = await startHub()
    await retainAll(broker, numbers(100), Buffer.alloc(200 * KIB))
    const peak = peakOfArena(broker, broker.events.dropped)
    await (await connectInMemory(broker, { properties: { maximumPacketSize: 100 } })).subscribe('+')
    await eventually(() => expect(broker.counters.drops['too-large']).toBe(100))
    expect(peak.bytes).toBeLessThan(4 * MIB)
  })

  test.each([0, 20])('does not grow with one read whose alias stands for a long topic (%i routes)', async (routes) => {
    const { broker } = await startHub({ subscriptions: numbers(routes).map((copy) => route('+', `${copy}/{1}`)) })
    const peak = peakOfArena(broker, broker.events.routed)
    const client = await connectInMemory(broker)
    const aliased = (topic) => client.message(topic, '', { qos: 0, properties: { topicAlias: 1 } })
    client.send(aliased('t'.repeat(60 * KIB)), ...numbers(500).map(() => aliased('')))
    await client.ping()
    expect(peak.bytes).toBeLessThan(16 * MIB)
  })

  test('may grow past the arena while a large message still points into it', async () => {
    const { broker } = await startHub({ subscriptions: numbers(40).map((copy) => route('fill', `copy/${copy}`)) })
    const [subscriber, publisher] = [await stalled(broker, 'large', 0), await connectInMemory(broker)]
    const payload = Buffer.alloc(260 * KIB, 'large')
    publisher.send(publisher.message('fill', Buffer.alloc(220 * KIB)), publisher.message('large', payload))
    await publisher.ping()
    await publisher.publishAll('other', padded(4, 200 * KIB))
    subscriber.wire.unstall()
    expect((await subscriber.receive())[0].payload.equals(payload)).toBe(true)
  })

  test.each([0, 1])(
    "uses a large packet's buffer again only once all have been sent it (%i stalled)",
    async (stalls) => {
      const { broker, port } = await startHub()
      const [reader, publisher] = [await connectInMemory(broker), await connect(port)]
      await reader.subscribe('large', 0)
      if (stalls) reader.wire.stall()
      const payloads = numbers(6).map((number) => Buffer.alloc(300 * KIB, number))
      await publisher.publishAll('large', payloads.slice(0, 3))
      for (const payload of payloads.slice(3)) await publisher.publish('large', payload)
      reader.wire.unstall()
      expect((await reader.take(6)).map(({ payload }, index) => payload.equals(payloads[index]))).not.toContain(false)
    },
  )

  test('unfinished packets from all clients keep within limits.memory', async () => {
    const { broker } = await startHub({ limits: { memory: '1m' }, message: { length: { max: '512k' } } })
    const bystander = await connectInMemory(broker)
    const unfinished = Buffer.concat([Buffer.of(0x30, 0x80, 0x80, 0x1e), Buffer.alloc(400 * KIB)])
    for (const _ of numbers(6)) (await connectInMemory(broker)).send(unfinished)
    expect(broker.counters.endings['memory-limit']).toBe(4)
    expect(broker.transit.bytes).toBeLessThan(MIB)
    await bystander.publish('t', 'unharmed')
  })

  test('clients that have only begun a large packet do not fill limits.memory with spare buffers', async () => {
    const { broker } = await startHub({ limits: { memory: '2m' }, message: { length: { max: '512k' } } })
    const header = Buffer.of(0x30, 0x80, 0x80, 0x1e, 0, 1, 0x74)
    for (const _ of numbers(10)) {
      const client = await connectInMemory(broker, { version: 4 })
      client.send(header)
      client.send(Buffer.alloc(480 * KIB - 3), header)
    }
    expect(broker.counters.drops['no-subscribers']).toBe(10)
    expect(broker.transit.bytes).toBeLessThan(2 * MIB)
  })
})

test('recent topics do not each hold on to a long list of the filters that they match', async () => {
  const { broker } = await startHub()
  const client = await connectInMemory(broker)
  const filters = numbers(256).map((bits) =>
    numbers(8)
      .map((level) => (bits & (1 << level) ? '+' : 'a'))
      .join('/'),
  )
  for (const filter of filters) await client.subscribe(`${filter}/+`, 0)
  for (const last of numbers(20)) {
    await client.subscribe(`${filters[0]}/${last}`, 0)
    await client.publishAll(`${filters[0]}/${last}`, numbers(3))
    expect(texts(await client.take(3))).toEqual(numbers(3))
  }
  expect(broker.recentTopics.entries.flatMap(({ matches = [] }) => matches).length).toBeLessThan(1000)
})
