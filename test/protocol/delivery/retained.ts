import { expect, test } from 'vitest'
import { persistent, texts, topics, VERSIONS } from '../../support/raw-client.js'
import { scene } from './scene.js'

const RETAIN = { retain: true }

export function retainedTests(start) {
  test.each(VERSIONS)(
    '$name: a new subscription gets the last retained message, flagged [MQTT-3.3.1-5] [MQTT-3.3.1-8] [MQTT-3.3.1-6 of 3.1.1] [MQTT-3.3.1-8 of 3.1.1]',
    async ({ version }) => {
      const { publisher, subscribed, collect } = await scene(start)
      await publisher.publish('t', 'old', RETAIN)
      await publisher.publish('t', 'new', RETAIN)
      await publisher.publish('t', 'passing')
      expect(await collect(await subscribed('t', 1, { version }))).toMatchObject([{ text: 'new', retain: true }])
    },
  )

  test('it comes at the lower QoS, and QoS 0 is retained too [MQTT-3.8.4-8] [MQTT-3.3.1-7 of 3.1.1]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    for (const qos of [0, 1, 2]) await publisher.publish(`t/${qos}`, 'x', { qos, retain: true })
    for (const granted of [0, 1, 2]) {
      const messages = await collect(await subscribed('t/+', granted))
      expect(Object.fromEntries(messages.map(({ topic, qos }) => [topic, qos]))).toEqual({
        't/0': 0,
        't/1': Math.min(1, granted),
        't/2': granted,
      })
    }
  })

  test('an empty one is delivered, unflagged, and deletes the stored one [MQTT-3.3.1-6] [MQTT-3.3.1-7] [MQTT-3.3.1-9 of 3.1.1] [MQTT-3.3.1-10 of 3.1.1]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    const live = await subscribed('t', 1, { version: 4 })
    await publisher.publish('t', 'on', RETAIN)
    await publisher.publish('t', '', RETAIN)
    expect(await collect(live)).toMatchObject([
      { text: 'on', retain: false },
      { text: '', retain: false },
    ])
    expect(await collect(await subscribed('t'))).toEqual([])
  })

  test('wildcards find the retained topics that they match', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    for (const topic of ['a', 'a/b', 'a/b/c', 'x/b', '/b']) await publisher.publish(topic, 'x', RETAIN)
    const found = async (filter) => topics(await collect(await subscribed(filter))).sort()
    expect(await found('a/#')).toEqual(['a', 'a/b', 'a/b/c'])
    expect(await found('+/b')).toEqual(['/b', 'a/b', 'x/b'])
    expect(await found('a/b/c/+')).toEqual([])
  })

  test('subscribing again after a resume sends it again [MQTT-3.8.4-4] [MQTT-3.8.4-3 of 3.1.1]', async () => {
    const { publisher, subscribed, asSubscriber, collect } = await scene(start)
    await publisher.publish('t', 'kept', RETAIN)
    const first = await subscribed('t', 1, persistent('s'))
    expect(texts(await collect(first))).toEqual(['kept'])
    await first.disconnect()
    const second = await asSubscriber(persistent('s'))
    expect(await collect(second)).toEqual([])
    await second.subscribe('t')
    expect(texts(await collect(second))).toEqual(['kept'])
  })

  test('a refused filter brings none, and a deny hides its topics from a wider filter', async () => {
    const permissions = [
      { action: 'pub', permit: ['#'] },
      { action: 'sub', permit: ['#'], deny: ['secret/#'] },
    ]
    const { publisher, asSubscriber, collect } = await scene(start, { anonymous: { permissions } })
    for (const topic of ['secret/key', 'public']) await publisher.publish(topic, 'x', RETAIN)
    const subscriber = await asSubscriber()
    expect(await subscriber.subscribe('secret/+')).toBe(0x87)
    expect(await collect(subscriber)).toEqual([])
    await subscriber.subscribe('#')
    expect(topics(await collect(subscriber))).toEqual(['public'])
  })

  test('it is forwarded with the time left, and then expires [MQTT-3.3.2-5] [MQTT-3.3.2-6]', async () => {
    const { publisher, subscribed, collect, skip } = await scene(start)
    await publisher.publish('t', 'x', { retain: true, properties: { messageExpiryInterval: 1000 } })
    await skip(600_000)
    const [{ properties }] = await collect(await subscribed('t'))
    expect(properties.messageExpiryInterval).toBeLessThanOrEqual(400)
    expect(properties.messageExpiryInterval).toBeGreaterThan(350)
    await skip(401_000)
    expect(await collect(await subscribed('t'))).toEqual([])
  })

  test("a replacement does not inherit the old one's expiry", async () => {
    const { publisher, subscribed, collect, skip } = await scene(start)
    await publisher.publish('t', 'brief', { retain: true, properties: { messageExpiryInterval: 100 } })
    await publisher.publish('t', 'lasting', RETAIN)
    await skip(200_000)
    expect(texts(await collect(await subscribed('t')))).toEqual(['lasting'])
  })
}
