import mqttPacket from 'mqtt-packet'
import { describe, expect, test } from 'vitest'
import { StoreLog } from '../../../src/cluster/replication/store-log.js'
import { connectPacket } from '../../support/raw-client.js'
import { LOSSES } from './faults.js'
import { JetStream } from './jetstream.js'
import { expectPromisesKept, interceptWrites, queueMessage, until } from './scripts.js'

const ignore = () => {}

test.each([
  ['NATS is down for long', 25_000, 12_000],
  ["the takeover of its subscriber's node is slow", 0, 35_000],
])('a publisher that changes nodes does not overtake itself if %s', (_when, outage, takeover) =>
  expectPromisesKept(async (world) => {
    const { nats, nodes, scheduler } = world
    if (nodes.length < 3) await world.addNode().start()
    const [a, b, c] = nodes
    world.entry = a
    world.addSubscriber('load/#')
    world.entry = b
    const publisher = world.addPublisher(1)
    await scheduler.sleep(2000)
    const logOfA = `.stores.${a.cluster.incarnation.member.store}`
    const readableAt = scheduler.now + outage + takeover
    interceptWrites(world, (subject) =>
      subject.endsWith(logOfA) && scheduler.now < readableAt ? new Error('timeout') : undefined,
    )
    a.kill()
    publisher.publish({ topic: 'load/0' })
    await scheduler.sleep(100)
    world.entry = c
    publisher.roam()
    await scheduler.sleep(100)
    nats.electing = true
    await scheduler.sleep(outage)
    nats.electing = false
    await scheduler.sleep(takeover - 1000)
    if (publisher.ready) publisher.publish({ topic: 'load/0' })
    b.path.delay = 300
    await scheduler.sleep(5000)
    b.path.delay = 0
    await a.start()
  }),
)

describe('when NATS brings back what was removed', () => {
  test.each([0, 10_000])('the record of a node that was taken over %i ms ago is ignored', (ago) =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      await queueMessage(world)
      const { store } = nodes[0].cluster.incarnation.member
      nodes[0].kill()
      await until(world, () => nats.jetStream.last('hubctl-test-members', `hubctl.test.members.${store}`) === null)
      await scheduler.sleep(ago)
      nats.jetStream.bringBackRemoved(8)
      await scheduler.sleep(4000)
      expect(nodes[1].cluster.membership.entries.has(store)).toBe(false)
      await nodes[0].start()
    }),
  )

  test.each([0, undefined])('a deleted retained message stays deleted, with a limit of %s deletions', (kept) =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      const { publisher } = await queueMessage(world)
      for (const payload of ['old', '']) {
        publisher.publish({ topic: 'load/1', retain: true, payload })
        await scheduler.sleep(1000)
      }
      await scheduler.sleep(62_000)
      await nodes[0].cluster.incarnation.reader.tidy(true, kept)
      nats.jetStream.bringBackRemoved(1)
      await nodes[1].stop()
      await nodes[1].start()
    }),
  )
})

describe('a node whose disk is full', () => {
  async function fillDisk(world) {
    const clients = await queueMessage(world)
    world.nodes[0].disk.full = true
    world.entry = world.nodes[1]
    const publisher = world.addPublisher(1)
    await until(world, () => publisher.ready)
    publisher.publish({ topic: 'load/0' })
    return clients
  }

  test('does not append a commit to its log again at each try', () =>
    expectPromisesKept(async (world) => {
      const [{ disk, broker, cluster }] = world.nodes
      await fillDisk(world)
      await until(world, () => broker.journal.failure !== undefined)
      const { log } = cluster.store.binding.store
      const { size } = log
      await world.scheduler.sleep(5000)
      expect(log.size).toBe(size)
      disk.full = false
    }))

  test('leaves its sessions to another node, and joins again once it has room', () =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      const { subscriber } = await fillDisk(world)
      await scheduler.sleep(30_000)
      subscriber.roam()
      await scheduler.sleep(1000)
      expect(subscriber.received).toEqual(['pub2 0', 'pub1 0'])
      await scheduler.sleep(5000)
      const leftovers = () => [nats.jetStream.stream('hubctl-test-stores').lastSeq, nodes[0].disk.copies.size < 4]
      const [lastSeq] = leftovers()
      await scheduler.sleep(10_000)
      expect(leftovers()).toEqual([lastSeq, true])
      nodes[0].disk.full = false
    }))
})

describe('a broker that ran alone', () => {
  /** Returns once it has begun to join, with a message for a session that is away and a retained one. */
  async function startJoining(world) {
    const { scheduler } = world
    const node = world.addNode()
    await node.startAlone()
    world.entry = node
    const [subscriber, publisher] = [world.addSubscriber('load/#'), world.addPublisher(2)]
    await scheduler.sleep(100)
    subscriber.leave()
    publisher.publish({ topic: 'load/1', retain: true })
    await scheduler.sleep(2000)
    expect(publisher.acknowledged).toBe(1)
    publisher.leave()
    node.kill()
    void node.start()
    return node
  }

  const deadLettersOf = ({ nodes }) => nodes.reduce((sum, { broker }) => sum + broker.deadLetters.count, 0)

  test('loses nothing if NATS loses all just after taking its data', () =>
    expectPromisesKept(async (world) => {
      // No other node gets to take the data over.
      for (const { process } of world.nodes) process.pause()
      const node = await startJoining(world)
      await until(world, () => node.disk.own.sessions.size === 0)
      world.nats.jetStream = new JetStream()
      for (const { process } of world.nodes) process.resume()
      await world.scheduler.sleep(20_000)
    }))

  test('does not bring its data twice if it crashes before it has emptied its store', () =>
    expectPromisesKept(async (world) => {
      const { nats, scheduler } = world
      const node = await startJoining(world)
      const records = () => nats.jetStream.stream('hubctl-test-members').messages.map(({ data }) => JSON.parse(data))
      await until(world, () => records().some(({ name }) => name === node.name))
      node.kill()
      await scheduler.sleep(3000)
      await node.start()
      await scheduler.sleep(5000)
      expect([deadLettersOf(world), node.disk.own.sessions.size]).toEqual([0, 0])
    }))
})

describe('when NATS loses all', () => {
  test('a session that has just moved goes on from where its new node was', () =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      const [source, target] = nodes
      const { subscriber } = await queueMessage(world)
      interceptWrites(world, (subject) => void (subject.includes('.claims.') && source.kill()))
      world.entry = target
      subscriber.roam()
      await until(world, () => source.process.dead)
      // Its node answers once it knows that the other one is dead.
      await scheduler.sleep(1000)
      target.kill()
      subscriber.leave()
      nats.jetStream = new JetStream()
      await Promise.all([source.start(), target.start()])
    }))

  test("what a session's old node was keeping for it reaches it", () =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      const [source, target] = nodes
      const { subscriber, publisher } = await queueMessage(world)
      // The source does not hear that the move has ended.
      interceptWrites(world, (subject) => {
        if (subject.includes('.claims.')) target.path.noRouteTo = source
      })
      world.entry = target
      subscriber.roam()
      await scheduler.sleep(500)
      publisher.publish({ topic: 'load/0' })
      await scheduler.sleep(1500)
      expect(publisher.acknowledged).toBe(2)
      for (const node of nodes) node.kill()
      target.path.noRouteTo = undefined
      nats.jetStream = new JetStream()
      await Promise.all(nodes.map((node) => node.start()))
    }))

  test('a session that was moving gets its messages once', () =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      const { subscriber } = await queueMessage(world)
      const append = nats.jetStream.append.bind(nats.jetStream)
      nats.jetStream.append = (subject, ...rest) =>
        subject.includes('.claims.') ? new Error('no leader') : append(subject, ...rest)
      world.entry = nodes[1]
      subscriber.roam()
      await scheduler.sleep(500)
      world.entry = undefined
      await LOSSES['NATS loses all'](world)
    }))

  test('a node that has not noticed yet does not mistake a lost claim for a new client', () =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      const older = nats.jetStream.snapshot()
      const { publisher } = await queueMessage(world)
      const stores = 'hubctl-test-stores'
      older.streams.set(stores, nats.jetStream.stream(stores))
      nats.jetStream = older
      world.entry = nodes[1]
      publisher.roam()
      await scheduler.sleep(100)
    }))

  test('a node that was away as a client subscribed learns from the others what to keep for it', () =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      if (nodes.length < 3) await world.addNode().start()
      const [missing, , unaware] = nodes
      await unaware.stop()
      await scheduler.sleep(2000)
      await queueMessage(world)
      missing.kill()
      nats.jetStream = new JetStream()
      await unaware.start()
      world.entry = unaware
      const publisher = world.addPublisher(1)
      await until(world, () => publisher.ready)
      publisher.publish({ topic: 'load/0' })
      await until(world, () => publisher.acknowledged === 1)
      await missing.start()
    }))

  test.each(['run on', 'crash'])('a new subscription is kept for a node that is away, if the others %s', (others) =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      world.entry = nodes[0]
      const subscriber = world.addSubscriber('load/#')
      await until(world, () => subscriber.subscribed)
      const crashed = others === 'crash' ? nodes.slice(1) : []
      for (const node of [nodes[0], ...crashed]) node.kill()
      subscriber.leave()
      nats.jetStream = new JetStream()
      for (const node of crashed) void node.start()
      await scheduler.sleep(15_000)
      world.entry = nodes[1]
      const publisher = world.addPublisher(1)
      await until(world, () => publisher.ready)
      publisher.publish({ topic: 'load/0' })
      await until(world, () => publisher.acknowledged === 1)
      await nodes[0].start()
    }),
  )

  test('nobody waits for the store of a node whose disk filled as it joined', () =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      const node = world.addNode()
      interceptWrites(world, (subject) => {
        if (subject.includes(`.stores.${node.process.id}`)) node.disk.full = true
      })
      void node.start()
      await until(world, () => node.disk.full)
      await scheduler.sleep(1500)
      nats.jetStream = new JetStream()
      await until(world, () => nodes[0].cluster.incarnation === undefined)
      node.disk.full = false
    }))

  test('what is published for the session of a node that is away is kept', () =>
    expectPromisesKept(async (world) => {
      const { nats, nodes, scheduler } = world
      await queueMessage(world)
      nodes[0].kill()
      nats.jetStream = new JetStream()
      await scheduler.sleep(15_000)
      world.entry = nodes[1]
      const publisher = world.addPublisher(1)
      await scheduler.sleep(2000)
      publisher.publish({ topic: 'load/0' })
      await scheduler.sleep(100)
      expect(publisher.acknowledged).toBe(1)
      await nodes[0].start()
    }))
})

test('a node keeps a retained message from before its join, which it writes and reads back while the stream loads', () =>
  expectPromisesKept(async (world) => {
    const { nats, nodes, scheduler } = world
    const node = world.addNode()
    nats.electing = true
    await node.start()
    const publish = { cmd: 'publish', topic: 'early', payload: 'kept', retain: true }
    const client = node.dial(ignore, ignore, 'early')
    for (const packet of [connectPacket({ clientId: 'early' }), publish])
      client.write(mqttPacket.generate(packet, { protocolVersion: 5 }))
    await scheduler.sleep(1000)
    // The load cannot end before the write.
    const next = nats.jetStream.next.bind(nats.jetStream)
    const isLoading = () => node.cluster.store.binding !== undefined && node.cluster.retained.busy
    nats.jetStream.next = (stream, ...rest) =>
      stream.endsWith('retained') && isLoading() ? new Error('timeout') : next(stream, ...rest)
    nats.electing = false
    await scheduler.sleep(30_000)
    expect(nodes.map((each) => each.retained('early'))).toEqual(nodes.map(() => 'kept'))
  }))

test('a node that is cut off does not confirm a stored subscription that the others have not heard of', () =>
  expectPromisesKept(async (world) => {
    const { nodes, scheduler } = world
    const [isolated, other] = nodes
    world.entry = other
    const publisher = world.addPublisher(1)
    await scheduler.sleep(2000)
    world.entry = isolated
    const subscriber = world.addSubscriber('load/#')
    await until(world, () => subscriber.online)
    isolated.path.lostMessages = 1
    await scheduler.sleep(500)
    isolated.path.lostRequests = 1
    for (let count = 0; count < 20; count++) {
      publisher.publish({ topic: 'load/0' })
      await scheduler.sleep(500)
    }
    Object.assign(isolated.path, { lostMessages: 0, lostRequests: 0 })
  }))

test('a takeover ends although a commit times out while it joins', () =>
  expectPromisesKept(async (world) => {
    const { nats, nodes, scheduler } = world
    const [dead] = nodes
    await queueMessage(world)
    await dead.stop()
    await until(world, () => nodes.some(({ cluster }) => cluster.incarnation?.member.takeovers.size > 0))
    const [taken] = nodes.flatMap(({ cluster }) => [...(cluster.incarnation?.member.takeovers ?? [])])
    await until(world, () => taken.links.size > 0)
    nats.electing = true
    taken.broker.sessions.save(taken.broker.sessions.owned()[0])
    for (const link of taken.links.values()) link.holdForCommit()
    await scheduler.sleep(20_000)
    nats.electing = false
    await dead.start()
  }))

test('a takeover that fails in the middle of a move begins again', () =>
  expectPromisesKept(async (world) => {
    const [dead, other] = world.nodes
    await queueMessage(world)
    const { store } = dead.cluster.incarnation.member
    let state = 'waiting'
    interceptWrites(world, (subject, data) => {
      if (state === 'fenced' || !subject.endsWith(`.stores.${store}`) || data.length < 100) return undefined
      if (data.includes('parkedFor') || data.includes('moves')) state = 'moving'
      return state === 'moving' ? new Error('timeout') : undefined
    })
    dead.kill()
    await until(world, () => state === 'moving')
    const { bus, signal } = other.cluster.incarnation.member
    await new StoreLog(bus, store, signal).fence()
    state = 'fenced'
    await dead.start()
  }))

test('a clean client that is admitted without a lease while its id is handed over is disconnected', () =>
  expectPromisesKept(async (world) => {
    const { scheduler } = world
    const [handoverSource, handoverTarget] = world.nodes
    const connectTo = async (node, wait) => {
      world.entry = node
      world.connectRivals()
      await scheduler.sleep(wait)
    }
    await connectTo(handoverSource, 2000)
    Object.assign(handoverSource.path, { noRouteTo: handoverTarget, lostReplies: 1 })
    await connectTo(handoverTarget, 5200)
    await connectTo(handoverSource, 300)
    handoverSource.path.lostReplies = 0
    await scheduler.sleep(4000)
    handoverSource.path.noRouteTo = undefined
    await scheduler.sleep(5000)
  }))

test('a node joins although the answer to its first heartbeat is lost, and a deposed leader does not have the record', () =>
  expectPromisesKept(async ({ nats, nodes: [node], scheduler }) => {
    await node.stop()
    await scheduler.sleep(5000)
    const append = nats.jetStream.append.bind(nats.jetStream)
    nats.jetStream.append = (subject, data, condition, ...rest) => {
      if (!subject.includes('.members.') || condition?.expected !== 0) return append(subject, data, condition, ...rest)
      nats.jetStream.append = append
      nats.deposed = nats.jetStream.snapshot()
      node.path.staleReads = 1
      scheduler.after(500, () => Object.assign(node.path, { staleReads: 0 }))
      append(subject, data, condition, ...rest)
      throw new Error('timeout')
    }
    await node.start()
    expect(node.cluster.cutOff).toBeUndefined()
  }))

test('a message does not overtake one whose refusal still waits behind a commit', () =>
  expectPromisesKept(async (world) => {
    const { nats, nodes, scheduler } = world
    const { publisher, subscriber } = await queueMessage(world)
    const { cluster } = nodes[0].broker
    let stalled = true
    interceptWrites(world, (subject) => (stalled && subject.includes('.stores.') ? new Error('timeout') : undefined))
    const publish = () => publisher.publish({ topic: 'load/0' })
    publish()
    nats.electing = true
    await until(world, () => !cluster.leased)
    publish()
    await scheduler.sleep(100)
    nats.electing = false
    await until(world, () => cluster.leased)
    publish()
    await scheduler.sleep(100)
    publisher.roam()
    stalled = false
    await until(world, () => publisher.pending.size === 0)
    expect(publisher.acknowledged).toBe(4)
    subscriber.roam()
  }))
