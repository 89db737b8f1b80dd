import { describe, expect, test } from 'vitest'
import { StoreLog } from '../../../src/cluster/replication/store-log.js'
import { LOSSES } from './faults.js'
import { JetStream } from './jetstream.js'
import { Schedule } from './schedule.js'

/** The seeds vary the timing and the number of nodes. */
async function expectPromisesKept(script) {
  for (let seed = 1; seed <= 12; seed++) expect(await new Schedule(seed).run(script), `seed ${seed}`).toEqual([])
}

/** On the first node: a subscriber that is away, and a publisher whose message waits for it. */
async function queueMessage(world) {
  const { scheduler, nodes } = world
  world.entry = nodes[0]
  const [subscriber, publisher] = [world.addSubscriber('load/#'), world.addPublisher(2)]
  await scheduler.sleep(2000)
  subscriber.leave()
  await scheduler.sleep(100)
  publisher.publish({ topic: 'load/0' })
  await scheduler.sleep(2000)
  expect(publisher.acknowledged).toBe(1)
  return { subscriber, publisher }
}

/** Calls `hook` with the subject and data of each write to JetStream. If it returns an error, the write fails with it. */
function interceptWrites({ nats: { jetStream } }, hook) {
  const append = jetStream.append.bind(jetStream)
  jetStream.append = (subject, data, ...rest) => hook(subject, data) ?? append(subject, data, ...rest)
}

async function until({ scheduler }, condition) {
  const deadline = scheduler.now + 60_000
  while (!condition() && scheduler.now < deadline) await scheduler.sleep(0.5)
  expect(condition()).toBe(true)
}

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

describe('when NATS loses only the last writes of a stream, and other writes take their place', () => {
  /** Runs `writes`, takes them from the stream again, and makes the stream as long as it was. */
  async function loseUnseen({ nats, scheduler }, kind, writes, meanwhile = () => {}) {
    const name = `hubctl-test-${kind}`
    const older = nats.jetStream.snapshot().stream(name)
    writes()
    await scheduler.sleep(1500)
    meanwhile()
    nats.jetStream.streams.set(name, { ...older, lastSeq: nats.jetStream.stream(name).lastSeq })
    nats.jetStream.append(`hubctl.test.${kind}.parts.other.0`, Buffer.from('\x03{}'))
    nats.booting = true
    await scheduler.sleep(2000)
    nats.booting = false
  }

  test.each(['runs', 'is down'])('a session that had moved keeps its messages if its node %s', (state) =>
    expectPromisesKept(async (world) => {
      const { nodes, scheduler } = world
      const [source, target] = nodes
      const { subscriber, publisher } = await queueMessage(world)
      async function moveAndQueue() {
        world.entry = target
        subscriber.roam()
        await scheduler.sleep(500)
        subscriber.leave()
        await scheduler.sleep(100)
        publisher.publish({ topic: 'load/0' })
      }
      await loseUnseen(world, 'claims', moveAndQueue, () => state === 'runs' || target.kill())
      world.entry = source
      if (state === 'runs') subscriber.roam()
      await scheduler.sleep(15_000)
      if (state !== 'runs') await target.start()
    }),
  )

  test('a retained message is put back', () =>
    expectPromisesKept(async (world) => {
      const { publisher } = await queueMessage(world)
      await loseUnseen(world, 'retained', () => publisher.publish({ topic: 'load/1', retain: true }))
      await world.scheduler.sleep(15_000)
      await world.nodes[1].stop()
      await world.nodes[1].start()
    }))
})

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
