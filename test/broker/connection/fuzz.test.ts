import fc from 'fast-check'
import mqttPacket from 'mqtt-packet'
import { expect, test } from 'vitest'
import { route } from '../../protocol/delivery/routes.js'
import { startHub } from '../../support/hub.js'
import { connectInMemory, openInMemory } from '../../support/memory-wire.js'
import { connectPacket, persistent, texts } from '../../support/raw-client.js'

// For a long run: FUZZ_RUNS=100000 FUZZ_SEED=7 npx vitest run test/broker/connection/fuzz.test.ts
const RUNS = Number(process.env.FUZZ_RUNS ?? 800)
const SEED = Number(process.env.FUZZ_SEED ?? 1)

const userProperties = { constructor: ['a', 'b'], ['__proto__']: 'c' }
const travelling = { messageExpiryInterval: 9, responseTopic: 'r', correlationData: Buffer.of(1), userProperties }
const will = {
  topic: 'a/w',
  payload: 'gone',
  qos: 1,
  retain: true,
  properties: { willDelayInterval: 1, ...travelling },
}
const limits = { receiveMaximum: 2, maximumPacketSize: 90, topicAliasMaximum: 2, userProperties }
const OPENINGS = [{ clientId: 'f' }, persistent('f', { will, username: 'u', password: 'p', properties: limits })]
const PACKETS = [
  ...[0, 1, 2].flatMap((qos) => [
    { cmd: 'publish', topic: 'a/b', payload: 'x', qos, messageId: 1, retain: true, properties: travelling },
    { cmd: 'publish', topic: 'a/é', payload: '', qos, messageId: 2, properties: { topicAlias: 1, ...travelling } },
  ]),
  ...['a/#', '$share/g/+/b', '$local/+/+', '$queue/#'].flatMap((topic) => [
    { cmd: 'subscribe', messageId: 3, subscriptions: [{ topic, qos: 2 }], properties: { subscriptionIdentifier: 200 } },
    { cmd: 'unsubscribe', messageId: 4, unsubscriptions: [topic], properties: { userProperties } },
  ]),
  ...['puback', 'pubrec', 'pubrel', 'pubcomp'].map((cmd) => ({ cmd, messageId: 1, properties: { reasonString: 'r' } })),
  { cmd: 'pingreq' },
  { cmd: 'disconnect', reasonCode: 4, properties: { sessionExpiryInterval: 1, userProperties } },
]

const byte = fc.oneof(fc.nat(255), fc.constantFrom(0, 1, 2, 0x7f, 0x80, 0xff, 0x23, 0x2b, 0x2f))
const edit = fc.record({ at: fc.nat(999), cut: fc.nat(2), put: fc.array(byte, { maxLength: 2 }), mend: fc.boolean() })
const edited = (packets) =>
  fc.tuple(fc.constantFrom(...packets), fc.oneof(edit, ...Array(3).fill(fc.constant(undefined))))
const conversation = fc.tuple(
  fc.constantFrom(3, 4, 5, 5, 5),
  edited(OPENINGS),
  fc.array(edited(PACKETS), { maxLength: 12 }),
)

function mutate(packet, edit, protocolVersion) {
  const bytes = [...mqttPacket.generate(packet, { protocolVersion })]
  if (edit !== undefined) bytes.splice(edit.at % bytes.length, edit.cut, ...edit.put)
  // With its length corrected, the packet gets past the framing.
  if (edit?.mend && bytes.length < 130) bytes[1] = bytes.length - 2
  return Buffer.from(bytes)
}

test(
  `${RUNS} mutated conversations (seed ${SEED}) find no bug, and leave a store that opens`,
  async () => {
    const started = await startHub({
      subscriptions: [route('a/+', 'copy/{1}', { retain: true })],
      logger: { level: 'error' },
    })
    const { broker, skip } = started
    const bystander = await connectInMemory(broker)
    // This client's parser throws if the broker forwards a malformed packet.
    await bystander.subscribe('#', 0)
    for (const [version, [options, edit], packets] of fc.sample(conversation, {
      seed: SEED,
      numRuns: RUNS,
      unbiased: true,
    })) {
      const client = openInMemory(broker, version)
      // An edit may change the version, so the answers are not parsed.
      client.wire.removeAllListeners('data')
      client.send(mutate(connectPacket({ version, ...options }), edit, version))
      for (const [packet, edit] of packets) client.send(mutate(packet, edit, version))
      await skip(300)
      client.socket.end()
    }
    await bystander.publish('last', 'unharmed')
    expect(texts(bystander.packets)).toContain('unharmed')
    expect(broker.counters.endings['malformed-packet']).toBeGreaterThan(RUNS / 10)
    expect(broker.counters.endings.bug).toBe(0)
    await started.restart()
  },
  60_000 + 50 * RUNS,
)
