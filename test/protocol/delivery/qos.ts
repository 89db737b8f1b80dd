import { expect, test } from 'vitest'
import { numbers, texts, topics, VERSIONS } from '../../support/raw-client.js'
import { scene } from './scene.js'

const LEVELS = [0, 1, 2]

export function qosTests(start) {
  const pairs = VERSIONS.flatMap((from) => VERSIONS.map((to) => ({ from, to })))
  test.each(pairs)(
    'from $from.name to $to.name, the nine pairs of QoS give the lower [MQTT-3.8.4-8] [MQTT-3.8.4-6 of 3.1.1]',
    async ({ from, to }) => {
      const { asPublisher, asSubscriber } = await scene(start)
      const publisher = await asPublisher({ version: from.version })
      const subscriber = await asSubscriber({ version: to.version })
      for (const granted of LEVELS) {
        expect(await subscriber.subscribe(`t/${granted}`, granted)).toBe(granted)
        for (const qos of LEVELS) {
          const topic = `t/${granted}`
          await publisher.publish(topic, `at ${qos}`, { qos })
          expect(await subscriber.receive()).toMatchObject([
            { topic, text: `at ${qos}`, qos: Math.min(qos, granted), dup: false, retain: false },
          ])
        }
      }
      await subscriber.expectNothing()
    },
  )

  test.each(LEVELS)('a burst at QoS %i keeps its order [MQTT-4.6.0-5] [MQTT-4.6.0-6 of 3.1.1]', async (qos) => {
    const { publisher, subscribed } = await scene(start)
    const subscriber = await subscribed('t', qos)
    publisher.send(...numbers(300).map((text) => publisher.message('t', text, { qos })))
    const messages = await subscriber.take(300)
    expect(texts(messages)).toEqual(numbers(300))
    // [MQTT-2.2.1-4]
    if (qos > 0) expect(new Set(messages.map(({ messageId }) => messageId)).size).toBe(300)
  })

  test('QoS 2 is routed once until PUBREL, and is new after it [MQTT-4.3.3-10] [MQTT-4.3.3-12] [MQTT-4.3.3-2 of 3.1.1]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    const subscriber = await subscribed('t', 2)
    const first = publisher.message('t', 'first', { qos: 2, messageId: 700 })
    publisher.send(first, { ...first, dup: true }, { cmd: 'pubrel', messageId: 700 }, { ...first, payload: 'second' })
    for (const cmd of ['pubrec', 'pubrec', 'pubcomp', 'pubrec']) {
      expect(await publisher.next()).toMatchObject({ cmd, messageId: 700, reasonCode: 0 })
    }
    expect(texts(await collect(subscriber))).toEqual(['first', 'second'])
  })

  test('an acknowledged QoS 1 id is a new message, and DUP is not passed on [MQTT-4.3.2-5] [MQTT-3.3.1-3]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    const subscriber = await subscribed('t')
    await publisher.publish('t', 'one', { messageId: 9 })
    await publisher.publish('t', 'two', { messageId: 9, dup: true })
    expect(await collect(subscriber)).toMatchObject([
      { text: 'one', dup: false },
      { text: 'two', dup: false },
    ])
  })

  test('subscribers that share a message each get their own packet id', async () => {
    const { publisher, subscribed } = await scene(start)
    const ahead = await subscribed('t/#')
    await publisher.publishAll('t/early', numbers(5))
    const behind = await subscribed('t/late')
    await publisher.publishAll('t/late', numbers(5))
    for (const messages of [await ahead.take(10), await behind.take(5)]) {
      expect(messages.map(({ messageId }) => String(messageId))).toEqual(numbers(messages.length, 1))
    }
  })

  test('overlapping filters give each message once, at the highest QoS [MQTT-3.3.4-2] [MQTT-3.3.5-1 of 3.1.1]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    const subscriber = await subscribed('a/#', 0)
    await subscriber.subscribe('a/b', 1)
    await subscriber.subscribe('+/b', 0)
    await publisher.publishAll('a/b', numbers(200))
    expect(await collect(subscriber)).toMatchObject(numbers(200).map((text) => ({ text, qos: 1 })))
  })

  const names = ['a', 'A', 'a/', '/a', 'a/b', 'a/b/c', 'a//c', 'a b', 'é/日本', '\ufeffa']
  test.each([
    ['a', ['a']],
    ['a/#', ['a', 'a/', 'a/b', 'a/b/c', 'a//c']],
    ['+', ['a', 'A', 'a b', '\ufeffa']],
    ['+/+', ['a/', '/a', 'a/b', 'é/日本']],
    ['a/+/c', ['a/b/c', 'a//c']],
    ['é/+', ['é/日本']],
    ['#', names],
  ])('%s matches byte for byte [MQTT-3.3.2-3] [MQTT-4.7.3-4] [MQTT-1.5.4-3]', async (filter, expected) => {
    const { publisher, subscribed, collect } = await scene(start)
    const subscriber = await subscribed(filter)
    for (const name of names) await publisher.publish(name, 'x')
    expect(topics(await collect(subscriber))).toEqual(expected)
  })

  test('a leading wildcard does not match a $ topic [MQTT-4.7.2-1]', async () => {
    const permissions = ['pub', 'sub'].map((action) => ({ action, permit: ['#', '$app/#'] }))
    const { publisher, subscribed, collect } = await scene(start, { anonymous: { permissions } })
    const [all, plus, named] = [await subscribed('#'), await subscribed('+/x'), await subscribed('$app/+')]
    await publisher.publish('$app/x', 'x')
    expect(topics(await collect(named))).toEqual(['$app/x'])
    expect([await collect(all), await collect(plus)]).toEqual([[], []])
  })

  test('UNSUBSCRIBE takes the exact filter, and lets a delivery finish [MQTT-3.10.4-1] [MQTT-3.10.4-2] [MQTT-3.10.4-3]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    const subscriber = await subscribed('a/+', 2)
    expect(await subscriber.unsubscribe('a/#')).toBe(0x11)
    await publisher.publish('a/b', 'begun', { qos: 2 })
    const [begun] = await subscriber.take(1)
    expect(await subscriber.unsubscribe('a/+')).toBe(0)
    await subscriber.acknowledge(begun)
    await publisher.publish('a/b', 'late')
    expect(await collect(subscriber)).toEqual([])
  })

  test.each([0, 300_000])('a payload of %i bytes arrives whole', async (size) => {
    const { publisher, subscribed } = await scene(start)
    const subscribers = [await subscribed('t'), await subscribed('t', 0, { version: 4 })]
    const payload = Buffer.alloc(size, '\x00\xff\x80binary', 'latin1')
    await publisher.publish('t', payload)
    for (const subscriber of subscribers) expect((await subscriber.receive())[0].payload.equals(payload)).toBe(true)
  })
}
