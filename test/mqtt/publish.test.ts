import fc from 'fast-check'
import mqttPacket from 'mqtt-packet'
import { expect, test } from 'vitest'
import { Frame } from '../../src/mqtt/frame.js'
import { decodeProperties, encodeProperties } from '../../src/mqtt/message-properties.js'
import { Publish } from '../../src/mqtt/publish.js'
import { PublishHead } from '../../src/mqtt/publish-head.js'
import { startHub } from '../support/hub.js'
import { connectInMemory } from '../support/memory-wire.js'

const SEEDED = { seed: 1, numRuns: 300 }
const text = (maxLength) =>
  fc.string({ unit: fc.constantFrom('a', 'Z', ' ', 'é', '日', '😀'), minLength: 1, maxLength })
const binary = (maxLength) => fc.uint8Array({ maxLength, size: 'max' }).map((bytes) => Buffer.from(bytes))
const topic = fc.array(text(9), { minLength: 1, maxLength: 4 }).map((levels) => levels.join('/'))
const version = fc.constantFrom(4, 5)
const properties = fc.record(
  {
    payloadFormatIndicator: fc.boolean(),
    messageExpiryInterval: fc.integer({ min: 1, max: 0xffffffff }),
    contentType: text(40),
    responseTopic: topic,
    correlationData: binary(140),
    userProperties: fc.dictionary(text(5), text(5), { minKeys: 1, noNullPrototype: true }),
  },
  { requiredKeys: [] },
)
const messageId = fc.integer({ min: 1, max: 0xffff })
const publish = fc
  .record({ topic, payload: binary(150), qos: fc.nat(2), retain: fc.boolean(), messageId, properties })
  .map((fields) => ({ cmd: 'publish', ...fields }))

const generate = (packet, protocolVersion) => mqttPacket.generate(packet, { protocolVersion })

function read(bytes, version) {
  const [frame, message] = [new Frame(), new Publish()]
  const padded = Buffer.concat([Buffer.of(0xff), bytes, Buffer.of(0xff)])
  frame.open(padded, 1, padded.length)
  message.read(frame, version === 5)
  return message
}

test('PUBLISH is read as mqtt-packet wrote it', () => {
  const property = fc.property(publish, version, (packet, version) => {
    const message = read(generate(packet, version), version)
    const { topic, payload, qos, retain, messageId } = packet
    expect([`${message.topic}`, message.payload, message.qos, message.retain]).toEqual([topic, payload, qos, retain])
    expect(message.packetId).toBe(qos === 0 ? 0 : messageId)
    const { userProperties, ...rest } = packet.properties
    const expected = version === 5 ? { ...rest, userProperties: userProperties && Object.entries(userProperties) } : {}
    expect(message.properties).toEqual(expected)
    const encoded = encodeProperties(message.properties)
    expect(decodeProperties(encoded, 0, encoded.length)).toEqual(expected)
  })
  fc.assert(property, SEEDED)
})

test('a new head is written as mqtt-packet would write it', () => {
  const changes = fc.record({
    qos: fc.nat(2),
    messageId,
    identifiers: fc.array(fc.integer({ min: 1, max: 268_435_455 }), { maxLength: 3 }),
    alias: fc.nat(2),
    expiry: fc.nat(),
  })
  const property = fc.property(publish, version, version, changes, (packet, from, to, changes) => {
    const { qos, messageId, identifiers, alias, expiry } = changes
    const message = read(generate({ ...packet, properties: { ...packet.properties, topicAlias: 7 } }, from), from)
    const properties = from === 5 ? { ...packet.properties } : {}
    const head = new PublishHead().reset(0x30 | (qos << 1), to === 5, message.topic)
    Object.assign(head, { packetId: messageId, identifiers, alias })
    if (message.expiryAt !== 0) head.expiry = properties.messageExpiryInterval = expiry
    if (identifiers.length > 0) properties.subscriptionIdentifier = identifiers
    if (alias !== 0) properties.topicAlias = alias
    const written = Buffer.alloc(head.measure(message))
    message.payload.copy(written, head.write(message, written, 0))
    expect(written).toEqual(generate({ ...packet, qos, messageId, retain: false, properties }, to))
  })
  fc.assert(property, SEEDED)
})

test.each([
  [4, 4],
  [4, 5],
  [5, 4],
  [5, 5],
])('from version %i to %i, a stream is forwarded alike at every split of its bytes', async (from, to) => {
  const { broker } = await startHub()
  const [publisher, subscriber] = await Promise.all([from, to].map((version) => connectInMemory(broker, { version })))
  await subscriber.subscribe('#', 0)
  for (const packets of fc.sample(fc.tuple(publish, publish), { seed: 10 * from + to, numRuns: 4 })) {
    const stream = Buffer.concat(packets.map((packet) => generate({ ...packet, qos: packet.qos % 2 }, from)))
    const forwarded = packets.map((packet) =>
      generate({ ...packet, qos: 0, retain: false, properties: from === 5 ? packet.properties : {} }, to).toString(
        'hex',
      ),
    )
    const splits = [...stream.keys()].map((at) => [stream.subarray(0, at), stream.subarray(at)])
    splits.push([...stream].map((byte) => Buffer.of(byte)))
    for (const piece of splits.flat()) publisher.send(piece)
    const received = await subscriber.take(2 * splits.length)
    expect(received.map(({ bytes }) => bytes.toString('hex'))).toEqual(splits.flatMap(() => forwarded))
  }
})
