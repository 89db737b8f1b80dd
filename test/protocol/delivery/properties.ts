import { expect, test } from 'vitest'
import { persistent, texts } from '../../support/raw-client.js'
import { block, bytes, field, packet, uint16, uint32, userProperty } from '../bytes.js'
import { scene } from './scene.js'

const PROPERTIES = bytes(
  userProperty('b', '1'),
  [0x09, field(0, 0xff)],
  userProperty('a', '2'),
  [0x03, field('text/plain')],
  userProperty('b', ''),
  [0x01, 1],
  [0x08, field('reply/to')],
  userProperty('__proto__', 'é'),
)
const UNCHANGED = bytes(block(PROPERTIES), 'hi')
const tail = ({ bytes }) => bytes.subarray(-UNCHANGED.length)

export function propertyTests(start) {
  test('live, queued and retained, they stay unchanged and in order [MQTT-3.3.2-4] [MQTT-3.3.2-15] [MQTT-3.3.2-16] [MQTT-3.3.2-17] [MQTT-3.3.2-18] [MQTT-3.3.2-20]', async () => {
    const { publisher, subscribed, asSubscriber } = await scene(start)
    await (await subscribed('t', 1, persistent('s'))).disconnect()
    const live = [await subscribed('t', 0), await subscribed('t', 1)]
    publisher.send(packet(0x33, field('t'), uint16(1), UNCHANGED))
    await publisher.next('puback')
    for (const subscriber of [...live, await asSubscriber(persistent('s')), await subscribed('t')]) {
      expect((await subscriber.receive()).map(tail)).toEqual([UNCHANGED])
    }
  })

  test("a will's properties keep their order, without the Will Delay Interval [MQTT-3.1.3-10]", async () => {
    const { subscribed, asPublisher } = await scene(start)
    const subscriber = await subscribed('t')
    const userProperties = { z: ['2', '1'], a: '3' }
    const properties = { willDelayInterval: 0, userProperties }
    await (await asPublisher({ will: { topic: 't', payload: 'hi', properties } })).hangUp()
    const sent = block(userProperty('z', '2'), userProperty('z', '1'), userProperty('a', '3'))
    expect((await subscriber.receive())[0].bytes).toEqual(packet(0x30, field('t'), sent, 'hi'))
  })

  test("a 3.1.1 subscriber gets none, and a 3.1.1 publisher's message has an empty block [MQTT-2.2.2-1]", async () => {
    const { publisher, subscribed, asPublisher } = await scene(start)
    const [old, modern] = [await subscribed('down', 0, { version: 4 }), await subscribed('up', 0)]
    publisher.send(packet(0x30, field('down'), UNCHANGED))
    expect((await old.next()).bytes).toEqual(packet(0x30, field('down'), 'hi'))
    await (await asPublisher({ version: 4 })).publish('up', 'hi')
    expect((await modern.next()).bytes).toEqual(packet(0x30, field('up'), block(), 'hi'))
  })

  test("a publisher's alias is resolved, can be moved, and is never forwarded [MQTT-3.3.2-12]", async () => {
    const { publisher, subscribed } = await scene(start)
    const subscriber = await subscribed('t/+', 0)
    const [before, after] = [userProperty('a', 'b'), [0x02, uint32(500)]]
    const aliased = (topic) => packet(0x30, field(topic), block(before, [0x23, uint16(1024)], after), 'hi')
    publisher.send(aliased('t/1'), aliased(''), aliased('t/2'), aliased(''))
    expect((await subscriber.take(4)).map(({ bytes }) => bytes)).toEqual(
      ['t/1', 't/1', 't/2', 't/2'].map((topic) => packet(0x30, field(topic), block(before, after), 'hi')),
    )
  })

  test('a subscriber gets aliases up to its maximum, anew on each connection [MQTT-3.1.2-26] [MQTT-3.3.2-7] [MQTT-3.3.2-11]', async () => {
    const { publisher, subscribed, asSubscriber } = await scene(start)
    const options = persistent('s', { properties: { topicAliasMaximum: 2 } })
    const first = await subscribed('+', 1, options)
    for (const topic of 'abcabc') await publisher.publish(topic, 'x')
    const topicsAndAliases = async (client) =>
      (await client.take(6)).map(({ topic, properties }) => topic + (properties?.topicAlias ?? ''))
    expect(await topicsAndAliases(first)).toEqual(['a1', 'b2', 'c', '1', '2', 'c'])
    await first.hangUp()
    expect(await topicsAndAliases(await asSubscriber(options))).toEqual(['a1', 'b2', 'c', '1', '2', 'c'])
  })

  test('a message past Maximum Packet Size is skipped for that client alone [MQTT-3.1.2-24] [MQTT-3.1.2-25]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    const small = await subscribed('t', 1, { properties: { maximumPacketSize: 100, receiveMaximum: 1 } })
    const large = await subscribed('t')
    // The rest of the packet takes 8 bytes. The first two are sent at once, and the others are queued.
    const payloads = [93, 92, 93, 92].map((size) => 'x'.repeat(size))
    await publisher.publishAll('t', payloads)
    expect((await collect(small)).map(({ bytes }) => bytes.length)).toEqual([100, 100])
    expect(texts(await collect(large))).toEqual(payloads)
  })
}
