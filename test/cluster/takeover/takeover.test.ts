import { describe, expect, onTestFinished, test, vi } from 'vitest'
import { Bus } from '../../../src/cluster/nats/bus.js'
import { PluginSubscriptions } from '../../../src/plugins/subscriptions.js'
import { eventually, startHub, startServe } from '../../support/hub.js'
import { nodeConfig, startNats } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { connect, numbers, persistent, texts } from '../../support/raw-client.js'
import { startNodes } from '../support/nodes.js'

const delayedWill = (topic, willDelayInterval) => ({
  will: { topic, payload: 'gone', qos: 1, properties: { willDelayInterval } },
})

async function kill(...nodes) {
  for (const { child } of nodes) child.kill('SIGKILL')
  await Promise.all(nodes.map(({ done }) => done))
}

describe.skipIf(lacks('nats-server'))('a takeover', () => {
  test('continues when the node that began it dies too, and keeps delayed wills', async () => {
    const nats = await startNats()
    const [a, b] = await Promise.all(['a', 'b'].map((name) => startServe(nodeConfig(nats, name))))
    const watcher = await connect(b.port, persistent('watcher'))
    await watcher.subscribe('status/+')
    await watcher.disconnect()
    await connect(a.port, persistent('lost', delayedWill('status/lost', 5)))
    await (await connect(a.port, persistent('back', delayedWill('status/back', 3600)))).subscribe('t')
    a.child.kill('SIGTERM')
    await eventually(() => expect(b.output.stderr).toContain('taking over a node'))
    await (await connect(b.port)).publishAll('t', numbers(20))
    await kill(b)

    const c = await startHub(nodeConfig(nats, 'b'), { folder: b.folder })
    expect(texts(await (await connect(c.port, persistent('back'))).receive(20))).toEqual(numbers(20))
    const again = await connect(c.port, persistent('watcher'))
    expect(await again.receive()).toMatchObject([{ topic: 'status/lost' }])
    await eventually(() => expect(c.hub.cluster.membership.entries.size).toBe(1))
    await again.expectNothing()
  })

  test('of two nodes at once delivers their pending messages to each other, and reassigns the messages of a shared group', async () => {
    const { nats, c } = await startNodes(['c'])
    const [a, b] = await Promise.all(['a', 'b'].map((name) => startServe(nodeConfig(nats, name))))
    await (await connect(b.port, persistent('device'))).subscribe('t', 2)
    const [doomed, survivor] = [await connect(b.port), await connect(c.port)]
    for (const member of [doomed, survivor]) await member.subscribe('$share/g/t', 2)
    const publisher = await connect(a.port)
    await kill(b)
    await publisher.publishAll('t', numbers(20))
    for (const text of numbers(10, 20)) await publisher.publish('t', text, { qos: 2 })
    await kill(a)

    await eventually(() => expect(c.hub.cluster.membership.entries.size).toBe(1), 30_000)
    expect(texts(await (await connect(c.port, persistent('device'))).receive(30))).toEqual(numbers(30))
    expect(texts(await survivor.receive(30)).sort((x, y) => x - y)).toEqual(numbers(30))
  })

  test('that is forced on a running node makes it disconnect its clients, and loses no session', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    const device = await connect(b.port, persistent('device'))
    await device.subscribe('t')
    await a.hub.cluster.incarnation.failureDetector.force('b')
    await (await connect(a.port)).publish('t', 'kept')
    expect(await device.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x8b }])
    expect(texts(await (await connect(b.port, persistent('device'))).receive())).toEqual(['kept'])
  })

  test("leaves the node's plugins subscribed once it has joined again", async () => {
    const { a, b } = await startNodes(['a', 'b'])
    const heard = []
    await b.broker.turn.run(() =>
      new PluginSubscriptions(b.broker, 'probe').add('t', ({ payload }) => heard.push(`${payload}`)),
    )
    const [before] = b.broker.sessions
    await a.hub.cluster.incarnation.failureDetector.force('b')
    await eventually(() => expect(before.ended).toBe(true))
    const publisher = await connect(a.port)
    await eventually(async () => {
      await publisher.publish('t', 'again', { qos: 0 })
      expect(heard).toContain('again')
    })
  })

  test('by a node that is still reading retained messages does not keep a client from its session', async () => {
    const { nats, a } = await startNodes(['a'])
    await a.hub.cluster.incarnation.failureDetector.stop()
    const alone = await startHub({ name: 'b' })
    await (await connect(alone.port, persistent('device'))).disconnect()
    let finishReading = () => {}
    const reading = new Promise((resolve) => {
      finishReading = resolve
    })
    const { next } = Bus.prototype
    const slow = vi.spyOn(Bus.prototype, 'next').mockImplementation(async function (stream, ...rest) {
      if (stream === 'retained' && this !== a.hub.cluster.incarnation.member.bus) await reading
      return next.call(this, stream, ...rest)
    })
    onTestFinished(() => slow.mockRestore())
    const joining = alone.restart(nodeConfig(nats, 'b'))
    await eventually(() => expect(a.hub.cluster.membership.entries.size).toBe(3))
    await eventually(() => expect(a.hub.cluster.membership.entries.size).toBe(2))
    const { connack } = await connect(a.port, persistent('device')).finally(finishReading)
    expect(connack.sessionPresent).toBe(true)
    await joining
  })
})
