import { expect, test } from 'vitest'
import { persistent, topics } from '../../support/raw-client.js'
import { scene } from './scene.js'

export const route = (source, target, extra = {}) => ({
  source: { topic: source },
  target: { topic: target, ...extra },
})

export function routeTests(start) {
  test.each([
    ['copy and chain', [route('t', 't/topic'), route('t/topic', 't/topic/a')], 't', ['t', 't/topic', 't/topic/a']],
    ['merge equal targets in a hop', [route('a/+', 'x'), route('a/b', 'x')], 'a/b', ['a/b', 'x']],
    ['fill in captures', [route('raw/+/#', 'clean/u-{1}/{2}')], 'raw/a/b/c', ['raw/a/b/c', 'clean/u-a/b/c']],
    ['leave out an empty #', [route('raw/+/#', 'clean/{1}/{2}')], 'raw/a', ['raw/a', 'clean/a']],
    ['leave other topics alone', [route('a', 'b')], 'c', ['c']],
  ])('they %s', async (_name, subscriptions, topic, expected) => {
    const { publisher, subscribed, collect } = await scene(start, { subscriptions })
    const subscriber = await subscribed('#')
    const properties = { contentType: 'text/plain' }
    await publisher.publish(topic, 'hi', { properties })
    expect(await collect(subscriber)).toMatchObject(expected.map((topic) => ({ topic, text: 'hi', properties })))
  })

  test("a route's QoS caps its copy and further copies; routes to one target give the highest", async () => {
    const subscriptions = [
      route('t', 'out/kept'),
      route('t', 'out/capped', { qos: 1 }),
      route('out/capped', 'out/chained', { qos: 2 }),
      route('t', 'out/merged', { qos: 0 }),
      route('+', 'out/merged', { qos: 1 }),
    ]
    const { publisher, subscribed, collect } = await scene(start, { subscriptions })
    const subscriber = await subscribed('out/+', 2)
    await publisher.publish('t', 'x', { qos: 2 })
    const copies = (await collect(subscriber)).map(({ topic, qos }) => `${topic} ${qos}`)
    expect(copies.sort()).toEqual(['out/capped 1', 'out/chained 1', 'out/kept 2', 'out/merged 1'])
  })

  test('retain carries only with target.retain, and so does a deletion', async () => {
    const subscriptions = [route('t', 'out/plain'), route('t', 'out/kept', { retain: true })]
    const { publisher, subscribed, collect } = await scene(start, { subscriptions })
    const retained = async () => topics(await collect(await subscribed('out/+')))
    await publisher.publish('t', 'passing')
    expect(await retained()).toEqual([])
    await publisher.publish('t', 'x', { retain: true })
    expect(await retained()).toEqual(['out/kept'])
    await publisher.publish('t', '', { retain: true })
    expect(await retained()).toEqual([])
  })

  test("a will's copy waits for an offline session", async () => {
    const { subscribed, asPublisher, asSubscriber } = await scene(start, { subscriptions: [route('t', 'copy')] })
    await (await subscribed('copy', 1, persistent('s'))).disconnect()
    await (await asPublisher({ will: { topic: 't', payload: 'gone', qos: 1 } })).hangUp()
    expect(await (await asSubscriber(persistent('s'))).receive()).toMatchObject([{ topic: 'copy', text: 'gone' }])
  })
}
