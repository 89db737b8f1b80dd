import { describe, expect, test, vi } from 'vitest'
import { ABSENCE_MS } from '../../../src/cluster/membership/membership.js'
import { eventually, startHub } from '../../support/hub.js'
import { nodeConfig } from '../../support/nats.js'
import { lacks } from '../../support/programs.js'
import { connect, numbers, persistent, texts } from '../../support/raw-client.js'
import { startCable, startNodes } from '../support/nodes.js'

const joinCount = ({ logged }) => logged.filter((line) => line.includes('joined the cluster')).length

describe.skipIf(lacks('nats-server'))('when NATS fails', () => {
  test('a single cut-off node loses its sessions to the others, and rejoins with its bridge', async () => {
    const cloud = await startHub({ name: 'cloud' })
    const reader = await connect(cloud.port)
    await reader.subscribe('up')
    const { nats, a } = await startNodes(['a'])
    const cable = await startCable(nats)
    const b = await startHub(
      nodeConfig(cable, 'b', { bridges: [{ name: 'cloud', url: cloud.url, out: [{ topic: 'up' }] }] }),
    )
    await eventually(() => expect(a.broker.subscriptions.trie.size).toBe(1))
    const [publisher, stale] = [await connect(a.port), await connect(b.port, persistent('device'))]
    await stale.subscribe('up')
    cable.cut()
    stale.send(stale.message('other', 'never acknowledged', { qos: 2 }))
    await publisher.publish('up', 'meanwhile')

    await eventually(() => expect(a.broker.sessions.get('device')).toBeDefined())
    const fresh = await connect(a.port, persistent('device'))
    cable.mend()
    expect((await stale.closed()).filter(({ cmd }) => cmd === 'pubrec')).toEqual([])
    await eventually(() => expect(joinCount(b)).toBe(2))
    await publisher.publish('up', 'after')
    for (const client of [fresh, reader]) expect(texts(await client.receive(2))).toEqual(['meanwhile', 'after'])
  })

  test('a retained message that a cut-off node was writing does not replace a later one', async () => {
    const { nats, a } = await startNodes(['a'])
    const cable = await startCable(nats)
    const b = await startHub(nodeConfig(cable, 'b'))
    const stale = await connect(b.port)
    const { member } = b.hub.cluster.incarnation
    const waitsForLease = vi.spyOn(member, 'backOff')
    // Hold back the heartbeat that would show b the takeover, so that only the lease can stop the write.
    let beat = () => {}
    const held = new Promise((resolve) => {
      beat = resolve
    })
    void member.lease.writes.run(() => held)
    cable.cut()
    stale.send(stale.message('r', 'stale', { retain: true }))
    await a.hub.cluster.incarnation.failureDetector.force('b')
    await (await connect(a.port)).publish('r', 'later', { retain: true })
    await eventually(() => expect(b.hub.cluster.cutOff).toBeDefined())
    await eventually(() => expect(waitsForLease).toHaveBeenCalled())
    cable.mend()
    // Resolves once b reaches NATS again, and rejects if b has already found that it was taken over.
    await member.membership.refresh().catch(() => {})
    beat()
    await eventually(() => expect(joinCount(b)).toBe(2))
    expect(b.broker.retained.trie.get('r').toMessage().payload.toString()).toBe('later')
  })

  test('a node with too many unsent session events rejoins, and loses no stored session', async () => {
    const { nats, a, b } = await startNodes(['a', 'b'], { all: { shutdown: { timeout: '1s' } } })
    const device = await connect(a.port, persistent('device'))
    await device.subscribe('t')
    await device.disconnect()
    await (await connect(b.port)).publish('t', 'before')
    const bystander = await connect(a.port)
    await bystander.subscribe('other', 0)
    await nats.servers[0].kill()
    await eventually(() => expect(a.hub.cluster.cutOff).toBeDefined())
    const subscriptions = numbers(10).map((number) => ({ topic: number.repeat(50_000), qos: 0 }))
    for (const clientId of numbers(70)) {
      const client = await connect(a.port, { clientId })
      client.send({ cmd: 'subscribe', messageId: 1, subscriptions })
    }
    expect(await bystander.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0x8b }])
    expect(a.logged.join('')).toContain('too many clients came and went')

    const local = await connect(a.port)
    await local.subscribe('t', 0)
    await nats.servers[0].start()
    await eventually(() => expect([joinCount(a), b.hub.cluster.cutOff]).toEqual([2, undefined]), 40_000)
    const back = await connect(b.port, persistent('device'))
    await eventually(() => expect(a.hub.cluster.incarnation.member.claims.held.has(local.clientId)).toBe(true))
    await (await connect(a.port)).publish('t', 'after')
    expect(texts(await back.receive(2))).toEqual(['before', 'after'])
    expect(texts(await local.receive())).toEqual(['after'])
  })

  test('a cut-off node answers each SUBSCRIBE without piling up calls to the others', async () => {
    const { nats, a, b } = await startNodes(['a', 'b'], { all: { shutdown: { timeout: '1s' } } })
    await nats.servers[0].kill()
    await eventually(() => expect(a.hub.cluster.cutOff).toBeDefined())
    const { member } = a.hub.cluster.incarnation
    const [link] = member.links.values()
    const subscribing = []
    for (const topic of numbers(50)) {
      const client = await connect(a.port)
      subscribing.push(client.subscribe(topic, 0).then(() => client))
    }
    const last = (await Promise.all(subscribing)).at(-1)
    expect(link.calls.size).toBeLessThan(20)
    await nats.servers[0].start()
    await eventually(() => expect(b.broker.sessions.mirrors()).toHaveLength(50))
    await (await connect(b.port)).publish('49', 'hello', { qos: 0 })
    expect(texts(await last.receive())).toEqual(['hello'])
  })

  test('nodes stay linked although a deposed leader reports for a while that there are no members', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    const { bus, membership } = a.hub.cluster
    const subscriber = await connect(b.port)
    await subscriber.subscribe('before')
    const stale = vi.spyOn(bus, 'next').mockResolvedValue(null)
    const entry = membership.entries.get(b.hub.cluster.incarnation.member.store)
    await eventually(() => expect(bus.clock.monotonic() - entry.missedAt).toBeGreaterThan(ABSENCE_MS))
    await membership.refresh()
    stale.mockRestore()
    await membership.refresh()
    await subscriber.subscribe('t')
    await (await connect(a.port)).publish('t', 'hello')
    expect(texts(await subscriber.receive())).toEqual(['hello'])
  })

  test('a node can still be stopped', async () => {
    const { nats, a } = await startNodes(['a'])
    await nats.servers[0].kill()
    await expect(a.hub.stop()).resolves.toBeUndefined()
  })

  test('a client that came during a short lapse of the lease is still taken over', async () => {
    const { a, b } = await startNodes(['a', 'b'])
    const { leaseLeft } = a.broker.cluster
    a.broker.cluster.revokeLease()
    const first = await connect(a.port, { clientId: 'twin' })
    a.broker.cluster.renewLease(leaseLeft)
    await eventually(() => expect(a.hub.cluster.incarnation.member.claims.held.has('twin')).toBe(true))
    await connect(b.port, { clientId: 'twin' })
    expect(await first.closed()).toMatchObject([{ reasonCode: 0x8e }])
  })
})
