import { expect, test } from 'vitest'
import { numbers, persistent, texts } from '../../support/raw-client.js'
import { scene } from './scene.js'

const GROUP = '$share/g/t'

export function sharedTests(start) {
  test.each([
    [GROUP, 5],
    [GROUP, 4],
    ['$queue/t', 4],
  ])('the members of %s (version %i) take turns, and others get everything', async (filter, version) => {
    const { publisher, subscribed, collect } = await scene(start)
    const members = [await subscribed(filter, 1, { version }), await subscribed(filter, 1, { version })]
    const others = [await subscribed('$share/other/t'), await subscribed('$share/g/+/#'), await subscribed('t')]
    await publisher.publishAll('t', numbers(10))
    const shares = [texts(await collect(members[0])), texts(await collect(members[1]))]
    expect(shares.map(({ length }) => length)).toEqual([5, 5])
    expect(shares.flat().sort()).toEqual(numbers(10))
    for (const other of others) expect(texts(await other.receive(10))).toEqual(numbers(10))
  })

  test('a member gets its own QoS, no retained message, and a second copy for a plain filter [MQTT-4.8.2-3]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    await publisher.publish('t', 'kept', { retain: true })
    const member = await subscribed(GROUP, 1)
    expect(await collect(member)).toEqual([])
    await member.subscribe('t', 2, { rh: 2 })
    await publisher.publish('t', 'x', { qos: 2 })
    expect((await collect(member)).map(({ qos }) => qos).sort()).toEqual([1, 2])
  })

  test('online members come first; with none, an offline one keeps the message', async () => {
    const { publisher, subscribed, asSubscriber, collect } = await scene(start)
    await (await subscribed(GROUP, 1, persistent('away'))).disconnect()
    const online = await subscribed(GROUP)
    await publisher.publishAll('t', numbers(4))
    expect(texts(await collect(online))).toEqual(numbers(4))
    await online.unsubscribe(GROUP)
    await publisher.publish('t', 'waits')
    expect(texts(await collect(await asSubscriber(persistent('away'))))).toEqual(['waits'])
  })

  test('when a session ends, its unacknowledged QoS 1 goes to another member, and its QoS 2 is not [MQTT-4.8.2-5]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    const leaver = await subscribed(GROUP, 2)
    for (const qos of [2, 1]) await publisher.publish('t', `at ${qos}`, { qos })
    await leaver.take(2)
    const stayer = await subscribed(GROUP, 2)
    await leaver.hangUp()
    expect(await stayer.receive()).toMatchObject([{ text: 'at 1', dup: false }])
    expect(await collect(stayer)).toEqual([])
  })

  test("an expired session's queue goes to another member", async () => {
    const { publisher, subscribed, skip } = await scene(start)
    await (await subscribed(GROUP, 1, persistent('away', { properties: { sessionExpiryInterval: 100 } }))).disconnect()
    await publisher.publishAll('t', numbers(3))
    const stayer = await subscribed(GROUP)
    await skip(101_000)
    expect(texts(await stayer.receive(3))).toEqual(numbers(3))
  })

  test('a QoS 2 delivery is completed with the same member when it returns [MQTT-4.8.2-4]', async () => {
    const { publisher, subscribed, asSubscriber, collect } = await scene(start)
    const first = await subscribed(GROUP, 2, persistent('s'))
    await publisher.publish('t', 'mine', { qos: 2 })
    await first.take(1)
    const other = await subscribed(GROUP, 2)
    await first.hangUp()
    expect(await collect(other)).toEqual([])
    expect(await collect(await asSubscriber(persistent('s')))).toMatchObject([{ text: 'mine', dup: true }])
  })

  test('a message that a member rejects goes to nobody else [MQTT-4.8.2-6]', async () => {
    const { publisher, subscribed, collect } = await scene(start)
    const rejecter = await subscribed(GROUP)
    await publisher.publish('t', 'x')
    const [{ messageId }] = await rejecter.take(1)
    const other = await subscribed(GROUP)
    rejecter.send({ cmd: 'puback', messageId, reasonCode: 0x80 })
    await rejecter.disconnect()
    expect(await collect(other)).toEqual([])
  })
}
