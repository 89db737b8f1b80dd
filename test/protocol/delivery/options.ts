import { expect, test } from 'vitest'
import { persistent, texts } from '../../support/raw-client.js'
import { scene } from './scene.js'

const identified = (subscriptionIdentifier) => ({ properties: { subscriptionIdentifier } })

export function optionTests(start) {
  test("No Local keeps back only the subscriber's own messages [MQTT-3.8.3-3]", async () => {
    const { publisher, asSubscriber, collect } = await scene(start)
    const client = await asSubscriber()
    await client.subscribe('t', 1, { nl: true })
    await client.publish('t', 'own')
    await publisher.publish('t', 'other')
    expect(texts(await collect(client))).toEqual(['other'])
    await client.subscribe('+', 0)
    await client.publish('t', 'own, by the other filter')
    expect(await collect(client)).toMatchObject([{ text: 'own, by the other filter', qos: 0 }])
  })

  test.each([false, true])('Retain As Published %s [MQTT-3.3.1-12] [MQTT-3.3.1-13]', async (rap) => {
    const { publisher, asSubscriber, collect } = await scene(start)
    const subscriber = await asSubscriber()
    await subscriber.subscribe('t', 1, { rap })
    for (const retain of [true, false]) await publisher.publish('t', 'x', { retain })
    expect(await collect(subscriber)).toMatchObject([{ retain: rap }, { retain: false }])
  })

  test.each([
    [0, 'always [MQTT-3.3.1-9]', [1, 1]],
    [1, 'only for a new subscription [MQTT-3.3.1-10]', [1, 0]],
    [2, 'never [MQTT-3.3.1-11]', [0, 0]],
  ])('Retain Handling %i sends retained messages %s', async (rh, _name, counts) => {
    const { publisher, asSubscriber, collect } = await scene(start)
    await publisher.publish('t', 'x', { retain: true })
    const subscriber = await asSubscriber()
    for (const count of counts) {
      await subscriber.subscribe('t', 1, { rh })
      expect(await collect(subscriber)).toHaveLength(count)
    }
  })

  test('the same filter replaces the QoS and the identifier [MQTT-3.8.4-3]', async () => {
    const { publisher, asSubscriber, collect } = await scene(start)
    const subscriber = await asSubscriber()
    await subscriber.subscribe('t', 2, identified(7))
    await subscriber.subscribe('t', 1)
    await publisher.publish('t', 'x', { qos: 2 })
    expect((await collect(subscriber)).map(({ qos, properties }) => [qos, properties])).toEqual([[1, undefined]])
  })

  test('identifiers come with retained, live and queued messages [MQTT-3.3.4-3] [MQTT-3.3.4-4]', async () => {
    const { publisher, asSubscriber, collect } = await scene(start)
    const identifiers = async (client) =>
      (await collect(client)).map(({ properties }) => [properties.subscriptionIdentifier].flat().sort())
    await publisher.publish('a/kept', 'x', { retain: true })
    const first = await asSubscriber(persistent('s'))
    await first.subscribe('a/#', 1, identified(1))
    await first.subscribe('a/b', 1, identified(268_435_455))
    await publisher.publish('a/b', 'live')
    expect(await identifiers(first)).toEqual([[1], [1, 268_435_455]])
    await first.disconnect()
    await publisher.publish('a/b', 'queued')
    expect(await identifiers(await asSubscriber(persistent('s')))).toEqual([[1, 268_435_455]])
  })
}
