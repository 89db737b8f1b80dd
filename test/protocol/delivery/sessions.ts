import { expect, test } from 'vitest'
import { numbers, persistent, texts, VERSIONS } from '../../support/raw-client.js'
import { scene } from './scene.js'

const DAY = 86_400_000
const expiring = (seconds, options = {}) =>
  persistent('s', { ...options, properties: { sessionExpiryInterval: seconds } })

export function sessionTests(start) {
  test.each(VERSIONS)(
    '$name: an offline session keeps its filters, and QoS 1 and 2 [MQTT-3.1.2-5] [MQTT-3.2.2-3] [MQTT-4.5.0-1] [MQTT-3.1.2-5 of 3.1.1]',
    async ({ version }) => {
      const { publisher, subscribed, asSubscriber, collect } = await scene(start)
      const first = await subscribed('t', 2, persistent('s', { version }))
      expect(first.connack.sessionPresent).toBe(false)
      await first.disconnect()
      for (const qos of [0, 1, 2]) await publisher.publish('t', `at ${qos}`, { qos })
      const second = await asSubscriber(persistent('s', { version }))
      // 3.1 has no such flag.
      expect(second.connack.sessionPresent).toBe(version > 3)
      expect(await collect(second)).toMatchObject([1, 2].map((qos) => ({ text: `at ${qos}`, qos, dup: false })))
    },
  )

  test.each([4, 5])(
    'version %i: a clean start discards it [MQTT-3.1.2-4] [MQTT-3.2.2-2] [MQTT-3.1.2-6 of 3.1.1]',
    async (version) => {
      const { publisher, subscribed, asSubscriber, collect } = await scene(start)
      await (await subscribed('t', 1, persistent('s', { version }))).disconnect()
      await publisher.publish('t', 'queued')
      const clean = await asSubscriber({ clientId: 's', version })
      expect(clean.connack.sessionPresent).toBe(false)
      await publisher.publish('t', 'live')
      expect(await collect(clean)).toEqual([])
      await clean.disconnect()
      expect((await asSubscriber(persistent('s', { version }))).connack.sessionPresent).toBe(false)
    },
  )

  test.each([
    ['Clean Start with an expiry [MQTT-3.1.2-23]', expiring(100, { clean: true }), undefined, 50_000, true],
    ['past its expiry [MQTT-4.1.0-2]', expiring(100), undefined, 101_000, false],
    ['with no expiry', expiring(0), undefined, 0, false],
    ['that never expires', expiring(0xffffffff), undefined, 400 * DAY, true],
    ['whose DISCONNECT shortens the expiry', expiring(100), 0, 0, false],
    ['whose DISCONNECT lengthens the expiry', expiring(100), 1000, 500_000, true],
    ['of 3.1.1, after 29 days', persistent('s', { version: 4 }), undefined, 29 * DAY, true],
    ['of 3.1.1, after 31 days', persistent('s', { version: 4 }), undefined, 31 * DAY, false],
  ])('Session Present for a session: %s', async (_name, options, sessionExpiryInterval, away, present) => {
    const { asPublisher, asSubscriber, skip } = await scene(start)
    const last = sessionExpiryInterval === undefined ? {} : { reasonCode: 0, properties: { sessionExpiryInterval } }
    await (await asPublisher(options)).disconnect(last)
    await skip(away)
    expect((await asSubscriber(persistent('s'))).connack.sessionPresent).toBe(present)
  })

  test('a session does not expire while it is connected [MQTT-4.1.0-1]', async () => {
    const { publisher, subscribed, asSubscriber, collect, skip } = await scene(start)
    await (await subscribed('t', 1, expiring(100))).disconnect()
    const resumed = await asSubscriber(expiring(100))
    await skip(500_000)
    await publisher.publish('t', 'still')
    expect(texts(await collect(resumed))).toEqual(['still'])
  })

  test.each([4, 5])(
    'version %i: a resume repeats PUBLISH and PUBREL under their ids [MQTT-4.4.0-1] [MQTT-3.3.1-1] [MQTT-4.3.3-6]',
    async (version) => {
      const { publisher, subscribed, asSubscriber, collect } = await scene(start)
      const first = await subscribed('t', 2, persistent('s', { version }))
      for (const [index, qos] of [1, 2, 1, 2].entries()) await publisher.publish('t', `${index}`, { qos })
      const [done, released, ...open] = await first.take(4)
      await first.acknowledge(done)
      first.send({ cmd: 'pubrec', messageId: released.messageId })
      await first.next('pubrel')
      await first.hangUp()
      const second = await asSubscriber(persistent('s', { version }))
      expect(await second.next('pubrel')).toMatchObject({ messageId: released.messageId })
      expect(await collect(second)).toMatchObject(open.map(({ text, messageId }) => ({ text, messageId, dup: true })))
    },
  )

  test('a QoS 2 message repeated after a resume is not routed again [MQTT-4.3.3-10]', async () => {
    const { subscribed, asPublisher, asSubscriber, collect } = await scene(start)
    const subscriber = await subscribed('t', 2)
    const first = await asPublisher(persistent('p'))
    const message = first.message('t', 'once', { qos: 2 })
    first.send(message)
    await first.next('pubrec')
    await first.hangUp()
    await (await asSubscriber(persistent('p'))).publish('t', 'once', { ...message, dup: true })
    expect(texts(await collect(subscriber))).toEqual(['once'])
  })

  test('a delivery answered with an error is not repeated [MQTT-4.4.0-2]', async () => {
    const { publisher, subscribed, asSubscriber, collect } = await scene(start)
    const first = await subscribed('t', 2, persistent('s'))
    for (const qos of [1, 2]) await publisher.publish('t', 'x', { qos })
    for (const { qos, messageId } of await first.take(2)) {
      first.send({ cmd: qos === 1 ? 'puback' : 'pubrec', messageId, reasonCode: 0x80 })
    }
    expect(await first.disconnect()).toEqual([])
    expect(await collect(await asSubscriber(persistent('s')))).toEqual([])
  })

  test('a subscriber that returns while messages flow gets its backlog first, in order', async () => {
    const { publisher, subscribed, asSubscriber } = await scene(start)
    await (await subscribed('t', 1, persistent('s'))).disconnect()
    await publisher.publishAll('t', numbers(1500))
    const back = await asSubscriber(persistent('s'))
    const [messages] = await Promise.all([back.receive(2000), publisher.publishAll('t', numbers(500, 1500))])
    expect(texts(messages)).toEqual(numbers(2000))
  })

  test('a queued message expires, or leaves with the time left [MQTT-3.3.2-5] [MQTT-3.3.2-6]', async () => {
    const { publisher, subscribed, asSubscriber, collect, skip } = await scene(start)
    await (await subscribed('t', 1, persistent('s'))).disconnect()
    for (const seconds of [100, 1000]) {
      await publisher.publish('t', `${seconds}`, { properties: { messageExpiryInterval: seconds } })
    }
    await skip(200_000)
    const messages = await collect(await asSubscriber(persistent('s')))
    expect(texts(messages)).toEqual(['1000'])
    expect(messages[0].properties.messageExpiryInterval).toBeLessThanOrEqual(800)
    expect(messages[0].properties.messageExpiryInterval).toBeGreaterThan(750)
  })

  test('a delivery that has begun does not expire [MQTT-4.3.3-7]', async () => {
    const { publisher, subscribed, asSubscriber, collect, skip } = await scene(start)
    const first = await subscribed('t', 2, persistent('s'))
    await publisher.publish('t', 'begun', { qos: 2, properties: { messageExpiryInterval: 100 } })
    await first.take(1)
    await first.hangUp()
    await skip(200_000)
    expect(texts(await collect(await asSubscriber(persistent('s'))))).toEqual(['begun'])
  })
}

export function takeoverTests(start) {
  test.each([
    [5, [{ cmd: 'disconnect', reasonCode: 0x8e }]],
    [4, []],
  ])('version %i: the older connection is closed [MQTT-3.1.4-3] [MQTT-3.1.4-2 of 3.1.1]', async (version, last) => {
    const { asPublisher, asSubscriber } = await scene(start)
    const old = await asPublisher({ clientId: 'twin', version })
    const newcomer = await asSubscriber({ clientId: 'twin', version })
    expect(await old.closed()).toMatchObject(last)
    await newcomer.expectNothing()
  })

  test('the newcomer, of another version, inherits the filters and what was in flight', async () => {
    const { publisher, subscribed, asPublisher, collect } = await scene(start)
    const old = await subscribed('t', 1, persistent('s'))
    await publisher.publish('t', 'in flight', { properties: { contentType: 'text/plain' } })
    await old.take(1)
    const newcomer = await asPublisher(persistent('s', { version: 4 }))
    await publisher.publish('t', 'later')
    expect(await collect(newcomer)).toMatchObject([
      { text: 'in flight', dup: true },
      { text: 'later', dup: false },
    ])
  })
}
