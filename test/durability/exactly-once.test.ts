import { describe, expect, test } from 'vitest'
import { KIB } from '../broker/support.js'
import { startWithPlugin } from '../plugins/support.js'
import { route } from '../protocol/delivery/routes.js'
import { eventually, startHub } from '../support/hub.js'
import { connectInMemory } from '../support/memory-wire.js'
import { persistent, texts } from '../support/raw-client.js'
import { interceptCommits } from './commits.js'

// If it were sent earlier, a crash would lose the id, and the publisher's resend would be routed as a new message.
describe("a persistent publisher's QoS 2 message leaves only once its packet id is on disk", () => {
  async function start(filter, qos, options = {}) {
    const { hub, broker } = await startHub({ subscriptions: [route('routed', 'copy')] })
    const [subscriber, publisher] = [
      await connectInMemory(broker, options),
      await connectInMemory(broker, persistent('p')),
    ]
    await subscriber.subscribe(filter, qos)
    await broker.saved()
    const commits = interceptCommits(hub)
    const publish = (topic, payloads, fields = {}) =>
      publisher.send(...payloads.map((payload) => publisher.message(topic, payload, { qos: 2, ...fields })))
    async function expectHeld(payloads) {
      await commits.held()
      await (await connectInMemory(broker)).expectNothing()
      expect(subscriber.packets).toEqual([])
      commits.release()
      expect(texts(await subscriber.take(payloads.length))).toEqual(payloads)
    }
    return { broker, subscriber, publisher, commits, publish, expectHeld }
  }

  test.each([
    ['a clean subscriber', 't', 't', 2, {}],
    ['a QoS 1 subscriber', 't', 't', 1, {}],
    ['a QoS 0 subscriber', 't', 't', 0, { version: 4 }],
    ['a persistent QoS 1 subscriber, as a bridge is', 't', 't', 1, persistent('s')],
    ['a shared group', 't', '$share/g/t', 2, {}],
    ["the subscriber of a route's copy", 'routed', 'copy', 2, {}],
  ])('for %s', async (_name, topic, filter, qos, options) => {
    const { commits, publish, expectHeld } = await start(filter, qos, options)
    const payloads = ['one', 'two', 'three', 'x'.repeat(300 * KIB)]
    commits.hold()
    publish(topic, payloads)
    await expectHeld(payloads)
  })

  test('in a batch whose first message the subscriber could not take', async () => {
    const { commits, publish, expectHeld } = await start('t', 2, { properties: { maximumPacketSize: 100 } })
    commits.hold()
    publish('t', ['x'.repeat(200), 'one', 'two'])
    await expectHeld(['one', 'two'])
  })

  test('from a queue', async () => {
    const { broker, subscriber, commits, publish, expectHeld } = await start('t', 1, {
      properties: { receiveMaximum: 1 },
    })
    await (await connectInMemory(broker)).publish('t', 'ahead')
    const [ahead] = await subscriber.take(1)
    commits.hold()
    publish('t', ['queued'])
    await subscriber.acknowledge(ahead)
    await expectHeld(['queued'])
  })

  test('as a retained message', async () => {
    const { subscriber, commits, publish, expectHeld } = await start('other', 0)
    commits.hold()
    publish('t', ['kept'], { retain: true })
    subscriber.send({ cmd: 'subscribe', messageId: 9, subscriptions: [{ topic: 't', qos: 0 }] })
    await expectHeld(['kept'])
  })

  test("for a plugin's subscription, in order", async () => {
    const heard = []
    const { hub, broker } = await startWithPlugin((plugin) =>
      plugin.subscribe('t', ({ payload }) => heard.push(`${payload}`)),
    )
    const [publisher, other] = [await connectInMemory(broker, persistent('p')), await connectInMemory(broker)]
    const commits = interceptCommits(hub)
    commits.hold()
    publisher.send(publisher.message('t', 'first', { qos: 2 }))
    await other.publish('t', 'second')
    expect(heard).toEqual([])
    commits.release()
    await eventually(() => expect(heard).toEqual(['first', 'second']))
  })

  test("while others' messages to other subscribers flow", async () => {
    const { broker, subscriber, commits, publish } = await start('other', 0)
    commits.hold()
    publish('t', ['held'])
    await commits.held()
    await (await connectInMemory(broker)).publish('other', 'free')
    expect(texts(await subscriber.take(1))).toEqual(['free'])
  })

  test('but a failing store does not cut the subscriber off, nor make the message come twice', async () => {
    const { broker, subscriber, publisher, commits, publish } = await start('t', 0)
    commits.fail('the disk is gone')
    publish('t', ['once'], { messageId: 1 })
    await publisher.closed()
    expect(texts(await subscriber.take(1))).toEqual(['once'])
    commits.release()
    await eventually(() => expect(broker.journal.failure).toBeUndefined())
    await (await connectInMemory(broker, persistent('p'))).publish('t', 'once', { qos: 2, messageId: 1, dup: true })
    await subscriber.expectNothing()
  })
})
