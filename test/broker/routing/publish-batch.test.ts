import fc from 'fast-check'
import { expect, onTestFinished, test, vi } from 'vitest'
import { createAccess } from '../../../src/auth/rules.js'
import { Broker } from '../../../src/broker/broker.js'
import { DeliveryQueue } from '../../../src/broker/session/delivery-queue.js'
import { configFrom } from '../../../src/config/load.js'
import { startBareBroker } from '../../support/bare-broker.js'
import { connectInMemory, openInMemory } from '../../support/memory-wire.js'
import { connectPacket, numbers, persistent, texts } from '../../support/raw-client.js'
import { KIB, MIB, numbersOf, padded } from '../support.js'

const SETTINGS = {
  anonymous: {
    permissions: [
      { action: 'pub', permit: ['#'], deny: ['a/denied'] },
      { action: 'sub', permit: ['#'], deny: ['b/secret'] },
    ],
  },
  subscriptions: [{ source: { topic: 'c/+' }, target: { topic: 'a/{1}' } }],
}
const ANSWERS = { pubrec: 'pubrel', pubrel: 'pubcomp' }

const rarely = (arbitrary, usual = undefined) =>
  fc.oneof({ arbitrary: fc.constant(usual), weight: 5 }, { arbitrary, weight: 1 })
const filter = fc.constantFrom('a/#', 'a/#', 'a/+', 'a/1', 'b/#', '#', '$share/g/a/#')
const subscription = fc.record({ topic: filter, qos: fc.nat(2), nl: rarely(fc.constant(true), false) })
const client = fc.record({
  version: fc.constantFrom(4, 5),
  kept: rarely(fc.constant(true), false),
  receiveMaximum: fc.constantFrom(undefined, 2, 3, 5),
  maximumPacketSize: rarely(fc.integer({ min: 40, max: 60 })),
  topicAliasMaximum: rarely(fc.constant(2)),
  subscriptionIdentifier: rarely(fc.constant(7)),
  subscriptions: fc.array(subscription, { minLength: 1, maxLength: 2 }),
})
const message = fc.record({
  topic: rarely(fc.constantFrom('a/2', 'a/denied', 'b/1', 'b/secret', 'c/1', 'nobody'), 'a/1'),
  size: fc.integer({ min: 0, max: 50 }),
  retain: rarely(rarely(fc.constant(true), false), false),
  properties: rarely(fc.constantFrom({ messageExpiryInterval: 60 }, { topicAlias: 1 })),
})
const burst = fc.record({
  qos: fc.nat(2),
  messages: fc.array(message, { minLength: 1, maxLength: 20, size: 'max' }),
  last: rarely(fc.constantFrom('subscribe', 'unsubscribe', 'disconnect', 'malformed')),
  subscription,
})
const read = fc.record({ from: fc.nat(), bursts: fc.array(burst, { minLength: 1, maxLength: 3 }) })

const defined = (fields) => Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined))
const subscribe = (subscriptions, properties = {}) => ({
  cmd: 'subscribe',
  messageId: 1,
  subscriptions: subscriptions.map((each) => ({ ...each, nl: each.nl && !each.topic.startsWith('$share') })),
  properties,
})

function packetsOf(peer, { qos, messages, last, subscription }) {
  const packets = messages.map(({ topic, size, ...rest }) => peer.message(topic, 'x'.repeat(size), { qos, ...rest }))
  const lasts = {
    subscribe: subscribe([subscription]),
    unsubscribe: { cmd: 'unsubscribe', messageId: 1, unsubscriptions: [subscription.topic] },
    disconnect: { cmd: 'disconnect' },
    malformed: peer.message('a/#', 'x', { qos }),
  }
  return last ? [...packets, lasts[last]] : packets
}

/** Runs a conversation and returns all that is observable. `watched` adds a listener, which turns batching off. */
async function converse(clients, reads, watched) {
  const deferred = []
  const clock = { monotonic: () => 0, wall: () => 0, defer: (task) => deferred.push(task), after() {} }
  const config = configFrom(SETTINGS)
  const broker = new Broker(config, createAccess(config), { commit: async () => {} }, clock)
  broker.events.bug.on((error) => expect.unreachable(error.stack))
  if (watched) broker.events.routed.on(() => {})
  const peers = clients.map(({ version, kept, subscriptions, subscriptionIdentifier, ...limits }, index) => {
    const peer = Object.assign(openInMemory(broker, version), { seen: { rounds: [] } })
    const options = { version, clientId: `c${index}`, properties: defined(limits) }
    peer.send(connectPacket(kept ? persistent(options.clientId, options) : options))
    peer.send(subscribe(subscriptions, defined({ subscriptionIdentifier })))
    return peer
  })
  async function settle() {
    do {
      broker.tick()
      while (deferred.length > 0) await deferred.shift()()
      for (const peer of peers) {
        // The number that arrive before any is acknowledged shows the inflight limit.
        const count = peer.packets.filter(({ cmd }) => cmd === 'publish').length
        if (count > 0) peer.seen.rounds.push(count)
        for (const { cmd, qos, messageId, reasonCode, bytes } of peer.packets.splice(0)) {
          peer.seen[cmd] = [...(peer.seen[cmd] ?? []), bytes.toString('hex')]
          const answer = cmd === 'publish' ? [undefined, 'puback', 'pubrec'][qos] : ANSWERS[cmd]
          if (answer && !(reasonCode >= 0x80)) peer.send({ cmd: answer, messageId })
        }
      }
    } while (deferred.length > 0)
  }
  await settle()
  for (const { from, bursts } of reads) {
    const peer = peers[from % peers.length]
    peer.send(...bursts.flatMap((each) => packetsOf(peer, each)))
    await settle()
  }
  const { counters, recentTopics, ids } = broker
  return {
    seen: peers.map(({ seen }) => seen),
    sessions: [...broker.sessions].map(({ published, deliveryQueue }) => [
      published,
      deliveryQueue.sent,
      deliveryQueue.dropped,
    ]),
    topics: recentTopics.entries.map((each) => [
      each.name,
      each.count,
      each.unmatched,
      `${recentTopics.valueOf(each)}`,
    ]),
    counters,
    lastId: ids.last,
  }
}

test('batched messages have the same outcome as messages routed one by one', async () => {
  const sendBatch = vi.spyOn(DeliveryQueue.prototype, 'sendBatch')
  onTestFinished(() => sendBatch.mockRestore())
  const property = fc.asyncProperty(
    fc.array(client, { minLength: 1, maxLength: 4 }),
    fc.array(read, { minLength: 1, maxLength: 4 }),
    async (clients, reads) => {
      const batches = sendBatch.mock.calls.length
      const oneByOne = await converse(clients, reads, true)
      expect(sendBatch).toHaveBeenCalledTimes(batches)
      expect(await converse(clients, reads, false)).toEqual(oneByOne)
    },
  )
  await fc.assert(property, { seed: Number(process.env.MODEL_SEED ?? 1), numRuns: 200 })
  expect(sendBatch.mock.calls.length).toBeGreaterThan(500)
})

test("a batch stops at a stalled reader's allowance, and the rest follows in order", async () => {
  const { broker } = await startBareBroker()
  const [reader, publisher] = [await connectInMemory(broker), await connectInMemory(broker)]
  await reader.subscribe('t', 0)
  reader.wire.stall()
  await publisher.publishAll('t', padded(3000, KIB))
  expect(reader.wire.buffered).toBeLessThan(MIB + 2 * KIB)
  reader.wire.unstall()
  expect(numbersOf(await reader.take(3000))).toEqual(numbers(3000))
})

test('a listener that is added later gets events for a topic that had no listener before', async () => {
  const { broker } = await startBareBroker()
  const publisher = await connectInMemory(broker)
  const heard = []
  const listen = (topic) => {
    const cares = (other) => `${other}` === topic
    broker.events.routed.on(({ published }) => cares(published.topic) && heard.push(`${published.payload}`), cares)
  }
  listen('other')
  await publisher.publishAll('t', numbers(5))
  listen('t')
  await publisher.publishAll('t', numbers(5))
  expect(heard).toEqual(numbers(5))
})

test("a cached topic is still checked against each publisher's permits, and against reloaded ones", async () => {
  const permit = (...filters) => [
    { action: 'pub', permit: filters },
    { action: 'sub', permit: ['#'] },
  ]
  const { broker, reload } = await startBareBroker({ anonymous: { permissions: permit('t/%c') } })
  const [owner, other] = [await connectInMemory(broker, { clientId: 'own' }), await connectInMemory(broker)]
  const reader = await connectInMemory(broker)
  await reader.subscribe('t/#', 0)
  await owner.publishAll('t/own', numbers(3))
  await other.publishAll('t/own', ['not', 'mine'])
  await reload({ anonymous: { permissions: permit('elsewhere') } })
  await owner.publishAll('t/own', ['too', 'late'])
  expect(texts(await reader.take(3))).toEqual(numbers(3))
  await reader.expectNothing()
})
