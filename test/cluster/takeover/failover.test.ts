import { describe, expect, test, vi } from 'vitest'
import { eventually, startHub, startServe } from '../../support/hub.js'
import { nodeConfig, startNats } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { connect, numbers, persistent, texts } from '../../support/raw-client.js'

/** Node a runs in its own process, so that it can be killed or paused. */
async function startPair() {
  const nats = await startNats()
  return { nats, a: await startServe(nodeConfig(nats, 'a')), b: await startHub(nodeConfig(nats, 'b')) }
}

const will = (topic) => ({ will: { topic, payload: 'gone', qos: 1, retain: true } })

describe.skipIf(lacks('nats-server'))('when a node or NATS fails', () => {
  test("a dead node's sessions resume elsewhere, with the messages published meanwhile, and its wills are published", async () => {
    const { a, b } = await startPair()
    const [publisher, watcher] = [await connect(b.port), await connect(b.port)]
    await watcher.subscribe('status/+')
    await connect(a.port, will('status/clean'))
    const before = await connect(a.port, persistent('device'))
    await before.subscribe('t')
    await publisher.publishAll('t', numbers(20))
    await before.take(20)
    a.child.kill('SIGKILL')
    await publisher.publishAll('t', numbers(20, 20))

    const after = await connect(b.port, persistent('device'))
    expect(after.connack.sessionPresent).toBe(true)
    expect(texts(await after.receive(40))).toEqual(numbers(40))
    expect(await watcher.receive()).toMatchObject([{ topic: 'status/clean', text: 'gone' }])
    await after.subscribe('status/+')
    expect(await after.receive()).toMatchObject([{ text: 'gone', retain: true }])
    await eventually(() => expect(b.hub.cluster.membership.entries.size).toBe(1))
    await Promise.all([after.expectNothing(), watcher.expectNothing()])
  })

  test('a node that was paused past its lease acknowledges nothing, drops its clients and rejoins', async () => {
    const { a, b } = await startPair()
    const stale = await connect(a.port, persistent('device'))
    await stale.subscribe('t')
    a.child.kill('SIGSTOP')
    const fresh = await connect(b.port, persistent('device'))
    stale.send(stale.message('t', 'from the past'))
    a.child.kill('SIGCONT')
    expect((await stale.closed()).filter(({ reasonCode }) => !(reasonCode >= 0x80))).toEqual([])

    await eventually(() => expect(a.output.stderr.match(/joined the cluster/g)).toHaveLength(2))
    await (await connect(a.port)).publish('t', 'new')
    expect(texts(await fresh.receive())).toEqual(['new'])
    await fresh.expectNothing()
  })

  test('without NATS a node raises an alarm, keeps local QoS 0 flowing, acknowledges nothing, and recovers', async () => {
    const nats = await startNats()
    const [a, b] = [await startHub(nodeConfig(nats, 'a')), await startHub(nodeConfig(nats, 'b'))]
    const remote = await connect(b.port, persistent('remote'))
    await remote.subscribe('far')
    await nats.servers[0].kill()
    await eventually(() => expect(a.hub.monitor.alarms.has('cluster_unreachable')).toBe(true))

    const [publisher, local] = [await connect(a.port), await connect(a.port)]
    await local.subscribe('near')
    await publisher.publish('near', 'flows', { qos: 0 })
    expect(texts(await local.receive())).toEqual(['flows'])
    expect(await publisher.publish('far', 'refused')).toMatchObject({ reasonCode: 0x97 })

    await nats.servers[0].start()
    for (const { hub } of [a, b]) await eventually(() => expect(hub.monitor.alarms.size).toBe(0))
    await publisher.publish('far', 'kept')
    expect(texts(await remote.receive())).toEqual(['kept'])
    await remote.publish('near', 'heard of')
    expect(texts(await local.receive())).toEqual(['heard of'])
  })

  test('a node that is killed gets its backlog back from NATS, also after its log was rewritten', async () => {
    const nats = await startNats()
    const first = await startServe(nodeConfig(nats, 'a'))
    const [idle, busy] = [await connect(first.port, persistent('idle')), await connect(first.port, persistent('busy'))]
    await idle.subscribe('old')
    await busy.subscribe('churn')
    await Promise.all([idle.disconnect(), busy.disconnect()])
    const publisher = await connect(first.port)
    await publisher.publishAll('old', numbers(100))
    await publisher.publishAll('churn', Array(40).fill(Buffer.alloc(1_000_000)))
    await (await connect(first.port, { clientId: 'busy' })).disconnect()
    await publisher.publishAll('old', numbers(100, 100))
    const { manager } = (await startHub(nodeConfig(nats, 'probe'))).hub.cluster.incarnation.member.bus.nats
    await eventually(async () =>
      expect((await manager.streams.info('hubctl-test-stores')).state.bytes).toBeLessThan(1e6),
    )
    first.child.kill('SIGKILL')
    await first.done

    const second = await startServe(nodeConfig(nats, 'a'), { folder: first.folder })
    expect(texts(await (await connect(second.port, persistent('idle'))).receive(200))).toEqual(numbers(200))
  })

  test('a node starts without NATS, and joins once it is there', async () => {
    const nats = await startNats()
    await nats.servers[0].kill()
    const a = await startHub(nodeConfig(nats, 'a'))
    const early = await connect(a.port)
    await early.subscribe('t')
    expect(a.hub.monitor.alarms.list()).toMatchObject([{ summary: expect.stringContaining('cannot connect') }])
    await nats.servers[0].start()
    await eventually(() => expect(a.hub.monitor.alarms.size).toBe(0))
    await (await connect((await startHub(nodeConfig(nats, 'b'))).port)).publish('t', 'hello')
    expect(texts(await early.receive())).toEqual(['hello'])
  })

  test('a node that has to rejoin keeps the claims of its sessions, even one that it was about to release', async () => {
    const a = await startHub(nodeConfig(await startNats(), 'a'))
    await (await connect(a.port, persistent('device'))).subscribe('t')
    const { claims, bus } = a.hub.cluster.incarnation.member
    const revision = claims.held.get('device')
    const remove = vi.spyOn(bus, 'remove')
    const session = a.broker.sessions.get('device')
    void claims.locks.hold('device', () => eventually(() => expect(session.ended).toBe(true)))
    claims.tidy('device')
    a.hub.cluster.store.binding.life.abort()
    await claims.locks.hold('device', async () => {})
    expect(remove).not.toHaveBeenCalledWith('claims', revision)
    expect((await connect(a.port, persistent('device'))).connack.sessionPresent).toBe(true)
  })
})
