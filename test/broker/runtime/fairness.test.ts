// The clock advances by 1 ms each time it is read, so these tests see where the broker yields on a machine of any speed.

import { describe, expect, test } from 'vitest'
import { MAX_PATTERNS } from '../../../src/broker/subscription/filter-patterns.js'
import { eventually, startHub } from '../../support/hub.js'
import { connectInMemory } from '../../support/memory-wire.js'
import { connect, numbers, persistent, texts } from '../../support/raw-client.js'
import { MIB, park } from '../support.js'

function countingClock() {
  const skipped = { monotonic: 0, wall: 0 }
  const monotonic = () => ++skipped.monotonic
  return { skipped, monotonic, wall: () => Date.now() + skipped.wall, defer: setImmediate, after: setTimeout }
}

const start = (input = {}) => startHub(input, { clock: countingClock() })
const subscribePacket = (filters, fields) => ({
  cmd: 'subscribe',
  messageId: 1,
  subscriptions: filters.map((topic) => ({ topic, qos: 1 })),
  ...fields,
})
/** All the filters with that many levels that match a/a/…/a. */
const overlapping = (levels) =>
  Array.from({ length: 2 ** levels }, (_, bits) =>
    Array.from({ length: levels }, (_, level) => ((bits >> level) & 1 ? '+' : 'a')).join('/'),
  )

/** The largest change in `read()` between two passes of the event loop, until it gives `last`. */
async function largestStep(read, last, act) {
  let previous = read()
  let largest = 0
  act()
  while (previous !== last) {
    largest = Math.max(largest, Math.abs(read() - previous))
    previous = read()
    await new Promise(setImmediate)
  }
  return largest
}

describe('a long list of filters', () => {
  test('past 1 MiB it is refused from its header', async () => {
    const client = await connect((await startHub()).port)
    client.send(Buffer.from([0x82, 0x80, 0x80, 0x40]))
    const [{ reasonCode, properties }] = await client.closed()
    expect([reasonCode, properties.reasonString]).toEqual([0x95, expect.stringContaining(`limit of ${MIB}`)])
  })

  test('is handled over many turns, answered once and in order, and ahead of what follows it', async () => {
    const { broker } = await start({ limits: { subscriptions: 19_999 } })
    const client = await connectInMemory(broker)
    const filters = numbers(20_000).map((name) => `t/${name}`)
    const count = () => broker.subscriptions.count
    const subscribe = () => client.send(subscribePacket(filters), client.message('t/19998', 'after', { qos: 0 }))
    expect(await largestStep(count, 19_999, subscribe)).toBeLessThan(3000)
    expect((await client.next()).granted).toEqual([...Array(19_999).fill(1), 0x97])
    expect((await client.next()).text).toBe('after')
    const unsubscribe = () => client.send({ cmd: 'unsubscribe', messageId: 2, unsubscriptions: filters })
    expect(await largestStep(count, 0, unsubscribe)).toBeLessThan(3000)
    expect((await client.next()).granted).toEqual([...Array(19_999).fill(0), 0x11])
  })
})

describe('overlapping filters', () => {
  test(`past ${MAX_PATTERNS} patterns they are refused, and the rest give one copy with every identifier`, async () => {
    const { port, logged } = await startHub()
    const client = await connect(port)
    client.send(subscribePacket(overlapping(11), { properties: { subscriptionIdentifier: 7 } }))
    expect((await client.next()).granted).toEqual([...Array(MAX_PATTERNS).fill(1), ...Array(1024).fill(0x97)])
    expect(await client.subscribe(Array(11).fill('b').join('/'))).toBe(1)
    await client.publish(Array(11).fill('a').join('/'), 'x')
    expect((await client.receive())[0].properties.subscriptionIdentifier).toEqual(Array(MAX_PATTERNS).fill(7))
    await client.expectNothing()
    expect(logged.join('')).toContain('patterns')
  })

  test('a write of many publishes that each match all of them is spread over turns', async () => {
    const { broker } = await start()
    const [subscriber, publisher] = [await connectInMemory(broker), await connectInMemory(broker)]
    subscriber.send(subscribePacket(overlapping(10)))
    await subscriber.next('suback')
    const messages = numbers(300).map((text) => publisher.message(Array(10).fill('a').join('/'), text, { qos: 0 }))
    const published = () => broker.sessions.get(publisher.clientId).published
    expect(await largestStep(published, 300, () => publisher.send(...messages))).toBeLessThan(50)
    expect(texts(await subscriber.take(300))).toEqual(numbers(300))
  })
})

test('when members of a shared group leave together, each message is reassigned only once', async () => {
  // On a clock that stands still, all of them leave within one turn.
  const { broker, port } = await startHub({}, { clock: { ...countingClock(), monotonic: () => 0 } })
  const members = await Promise.all(numbers(200).map(() => connectInMemory(broker)))
  for (const member of members) await member.subscribe('$share/g/t')
  await (await connect(port)).publishAll('t', numbers(1000))
  const last = members.pop()
  const adopted = []
  for (const { deliveryQueue, clientId } of broker.sessions) {
    const adopt = deliveryQueue.adopt.bind(deliveryQueue)
    deliveryQueue.adopt = (slot) => adopted.push(clientId) && adopt(slot)
  }
  for (const member of members) member.socket.end()
  expect(new Set(texts(await last.receive(1000)))).toEqual(new Set(numbers(1000)))
  expect(adopted).toEqual(Array(995).fill(last.clientId))
})

describe('a large session', () => {
  async function withBacklog(input, properties) {
    const started = await start(input)
    await park(started.port, 'large', 't', { properties: { sessionExpiryInterval: 0xffffffff } })
    const publisher = await connectInMemory(started.broker)
    publisher.send(...numbers(10_000).map((text) => publisher.message('t', text, { properties })))
    await eventually(() => expect(publisher.packets).toHaveLength(10_000))
    return started
  }

  test('is freed over many turns, while its successor already works', async () => {
    const { broker, port } = await withBacklog()
    const replace = () => connectInMemory(broker, { clientId: 'large' })
    expect(await largestStep(() => broker.backlog.slots.count, 0, replace)).toBeLessThan(2000)
    expect(broker.counters.drops['session-ended']).toBe(10_000)
    expect((await (await connect(port)).publish('t', 'x')).reasonCode).toBe(0x10)
  })

  test('that a stop leaves half freed is gone after the restart', async () => {
    const first = await withBacklog()
    // As if the process died after the first slice had been committed.
    first.broker.turn.inSlices = (steps) => void [steps.next(), steps.next(), steps.next()]
    await connectInMemory(first.broker, { clientId: 'large' })
    expect(first.broker.backlog.slots.count).toBeGreaterThan(9000)
    const { broker, port } = await first.restart()
    expect([broker.backlog.slots.count, broker.subscriptions.count]).toEqual([0, 0])
    await (await connect(port, persistent('large'))).expectNothing()
  })

  test('has its expired messages dropped over many turns', async () => {
    const { broker, clock } = await withBacklog({}, { messageExpiryInterval: 1000 })
    const age = () => {
      clock.skipped.wall += 2_000_000
      clock.skipped.monotonic += 2_000_000
    }
    expect(await largestStep(() => broker.counters.drops.expired, 10_000, age)).toBeLessThan(2000)
  })

  test('has its permits checked again over many turns, and the reload ends only after that', async () => {
    const users = (permit) => ({ anonymous: { permissions: [{ action: 'sub', permit }] } })
    const { broker, reload } = await start(users(['t/#']))
    const client = await connectInMemory(broker)
    client.send(subscribePacket(numbers(10_000).map((name) => `t/${name}`)))
    await client.next('suback')
    const subscriptions = [...broker.sessions.get(client.clientId).subscriptions.values()]
    const guarded = () => subscriptions.filter((each) => each.guarded).length
    const reloaded = reload(users(['other'])).then(guarded)
    const step = await largestStep(guarded, 10_000, () => {})
    expect([step < 2000, await reloaded]).toEqual([true, 10_000])
  })
})

test('of hundreds of links that end at once, each is noticed, with its cause', async () => {
  const { broker, port } = await startHub()
  const causes = []
  broker.events.disconnected.on((_connection, _session, { why }) => causes.push(why))
  const clients = []
  for (const _ of numbers(400)) clients.push(await connect(port))
  for (const [index, { socket }] of clients.entries()) index % 2 ? socket.destroy() : socket.resetAndDestroy()
  await eventually(() => expect(broker.connections.size).toBe(0))
  expect(causes.filter((why) => why.includes('reset'))).toHaveLength(200)
  expect(causes.filter((why) => why.includes('closed by the client'))).toHaveLength(200)
})
