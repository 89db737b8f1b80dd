import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { NODE_BYTES } from '../../../src/topics/node-table.js'
import { eventually, startHub } from '../../support/hub.js'
import { connectInMemory } from '../../support/memory-wire.js'
import { attempt, connect, numbers, persistent, texts } from '../../support/raw-client.js'
import { codesOf, KIB, MIB, park } from '../support.js'

const SMALL = { limits: { state: '1MiB', retained: '1GiB' } }
const QUOTA = 0x97
const deep = (name) => `${name}${'/a'.repeat(127)}`

/** Repeats the step until it gives 0x97, and returns how many were accepted before. */
async function untilRefused(step) {
  for (let count = 0; count < 20_000; count++) if ((await step(count)) === QUOTA) return count
  expect.unreachable('nothing was refused')
}

async function parkOrRefuse(broker, clientId, options) {
  const client = await connectInMemory(broker, persistent(clientId, options))
  if (client.connack.reasonCode === 0) await client.hangUp()
  return client.connack.reasonCode
}

async function subscribeAsMany({ broker }, filterOf) {
  const clients = await Promise.all(numbers(4).map((name) => connectInMemory(broker, persistent(`hog-${name}`))))
  return untilRefused((count) => clients[count % 4].subscribe(filterOf(count)))
}

const FLOODS = {
  async 'retained topics'({ port }) {
    const client = await connect(port)
    await untilRefused(async (round) => {
      client.send(...numbers(100).map((each) => client.message(`r/${round}/${each}`, 'x', { retain: true })))
      let last = 0
      for (const _ of numbers(100)) last = (await client.next('puback')).reasonCode
      return last
    })
  },
  sessions: ({ broker }) => untilRefused((count) => parkOrRefuse(broker, `${count}`.padEnd(2000, '.'))),
  'delayed wills': ({ broker }) => {
    const will = { topic: 'w', payload: Buffer.alloc(30 * KIB), properties: { willDelayInterval: 3600 } }
    return untilRefused((count) => parkOrRefuse(broker, `will-${count}`, { will }))
  },
  'deep filters': (started) => subscribeAsMany(started, deep),
  'long group names': (started) => subscribeAsMany(started, (count) => `$share/${`${count}`.padEnd(20_000, 'g')}/t`),
}

describe('limits.state', () => {
  test.each(Object.keys(FLOODS))('a flood of %s is refused with 0x97, and the rest still works', async (name) => {
    const started = await startHub(SMALL)
    const { broker, port, logged } = started
    await park(port, 'kept', 'live')
    await FLOODS[name](started)
    expect(broker.memory.bytes).toBeLessThanOrEqual(MIB)
    await eventually(() => expect(logged.join('')).toContain('limits.state'))
    for (const running of [started, undefined]) {
      const { port } = running ?? (await started.restart())
      const [subscriber, publisher] = [await connect(port), await connect(port)]
      expect(await subscriber.subscribe('live')).toBe(1)
      expect((await publisher.publish('live', 'on')).reasonCode).toBe(0)
      expect(texts(await subscriber.receive())).toEqual(['on'])
      const kept = await connect(port, persistent('kept'))
      expect(texts(await kept.receive())).toEqual(['on'])
      await kept.disconnect()
    }
  })

  test('queued deliveries are refused when their index has no room, and taken again once drained', async () => {
    const { broker, port } = await startHub(SMALL)
    for (const name of numbers(20)) await park(port, name, 't')
    const publisher = await connect(port)
    const codes = codesOf(await publisher.publishAll('t', numbers(1000)))
    const taken = codes.indexOf(QUOTA)
    expect(taken).toBeGreaterThan(300)
    expect(new Set(codes.slice(taken))).toEqual(new Set([QUOTA]))
    expect(broker.counters.drops['state-full']).toBe(1000 - taken)
    expect(broker.memory.bytes).toBeLessThanOrEqual(MIB)
    expect(texts(await (await connect(port, persistent('0'))).receive(taken))).toEqual(numbers(taken))
    await eventually(async () => expect((await publisher.publish('t', 'x')).reasonCode).toBe(0))
  })

  test('connections are refused when there is no memory for them, but not a takeover', async () => {
    const { broker, port } = await startHub(SMALL)
    const join = async (count) => (await connectInMemory(broker, { clientId: `c${count}` })).connack.reasonCode
    expect(await untilRefused(join)).toBeGreaterThan(100)
    expect((await attempt(port, { version: 4 })).connack.returnCode).toBe(3)
    await connect(port, { clientId: 'c0' })
  })

  test('a topic or filter of 128 levels counts for what its levels take', async () => {
    const { broker, port } = await startHub()
    const client = await connect(port)
    await client.publish(deep('r'), 'x', { retain: true })
    await client.subscribe(deep('s'))
    expect(broker.retained.bytes).toBeGreaterThan(128 * NODE_BYTES)
    expect(broker.memory.subscriptions.bytes).toBeGreaterThan(128 * NODE_BYTES)
  })

  test('QoS 2 ids that are never released, and deliveries that are never acknowledged, stay within it', async () => {
    const { broker, port } = await startHub(SMALL)
    const hoarder = await connect(port)
    hoarder.send(...numbers(30_000).map((text) => hoarder.message('nobody', text, { qos: 2 })))
    expect((await hoarder.closed()).at(-1)).toMatchObject({ cmd: 'disconnect', reasonCode: QUOTA })
    for (const _ of numbers(60)) await (await connectInMemory(broker)).subscribe('t')
    await (await connect(port)).publishAll('t', numbers(1000))
    expect(broker.memory.connections.bytes).toBeLessThan(1.5 * MIB)
  })

  test('a store that is over it still starts, and can be drained and pruned', async () => {
    const first = await startHub()
    await park(first.port, 'kept', 't')
    const publisher = await connect(first.port)
    for (const name of numbers(160)) await publisher.publish(deep(name), 'x', { retain: true })
    await publisher.publishAll('t', numbers(100))
    const { broker, port } = await first.restart(SMALL)
    expect(broker.memory.bytes).toBeGreaterThan(2 * MIB)
    expect(texts(await (await connect(port, persistent('kept'))).receive(100))).toEqual(numbers(100))
    const again = await connect(port)
    expect((await again.publish('new', 'x', { retain: true })).reasonCode).toBe(QUOTA)
    for (const name of numbers(160)) await again.publish(deep(name), '', { retain: true })
    expect((await again.publish('new', 'x', { retain: true })).reasonCode).toBe(0x10)
  })
})

test('whatever clients do, a restart charges no more memory than before, and all of it is freed in the end', async () => {
  const filter = fc.constantFrom('a/#', 'a/+', 'a/b', '$share/g/a/b', '$share/h/+/b', '#', 'x/y/z')
  const step = fc.record({
    client: fc.nat(3),
    kind: fc.constantFrom('subscribe', 'subscribe', 'unsubscribe', 'publish', 'publish', 'leave'),
    filter,
    qos: fc.nat(2),
    flag: fc.boolean(),
  })
  const will = { topic: 'a/will', payload: 'x', qos: 1, properties: { willDelayInterval: 60 } }
  const property = fc.asyncProperty(fc.array(step, { minLength: 20, maxLength: 60 }), async (steps) => {
    const first = await startHub()
    const clients = new Map()
    for (const { client: index, kind, filter, qos, flag } of steps) {
      const options = index < 2 ? persistent(`c${index}`, { will }) : { will }
      if (!clients.has(index)) clients.set(index, await connectInMemory(first.broker, options))
      const client = clients.get(index)
      const properties = flag ? { subscriptionIdentifier: 1 + qos } : undefined
      if (kind === 'subscribe') await client.subscribe(filter, qos, { properties })
      else if (kind === 'unsubscribe') await client.unsubscribe(filter)
      else if (kind === 'publish') await client.publish('a/b', 'x', { qos, retain: flag })
      else if (clients.delete(index)) await client.hangUp()
    }
    await first.hub.stop()
    const { broker, hub } = await first.restart()
    expect(broker.memory.bytes).toBeLessThanOrEqual(first.broker.memory.bytes + 2 * KIB)
    await broker.turn.run(() => {
      for (const session of broker.sessions.owned()) broker.sessions.end(session, 'deleted')
      broker.retained.delete('a/b')
    })
    await broker.saved()
    await eventually(() =>
      expect(Object.values(broker.memory.accounts).map(({ bytes }) => bytes)).toEqual([0, 0, 0, 0, 0, 0]),
    )
    expect([first.broker.memory.connections.bytes, broker.backlog.memoryBytes]).toEqual([0, 0])
    await hub.stop()
  })
  await fc.assert(property, { seed: 1, numRuns: 25 })
})
