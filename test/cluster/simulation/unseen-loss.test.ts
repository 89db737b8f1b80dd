import { describe, expect, test } from 'vitest'
import { refill } from './faults.js'
import { JetStream } from './jetstream.js'
import { expectPromisesKept, interceptWrites, queueMessage, until } from './scripts.js'

// NATS loses only the last writes of one stream, and other writes take their place, so its length gives nothing away.

const snapshotOf = ({ nats }, kind) => nats.jetStream.snapshot().stream(`hubctl-test-${kind}`)

/** The other nodes' commits stay, so they notice nothing. */
function withoutEndOfLog(world, older, { cluster }) {
  const { store } = cluster.incarnation.member
  const { messages } = snapshotOf(world, 'stores')
  return { ...older, messages: messages.filter(({ seq, subject }) => seq <= older.lastSeq || !subject.endsWith(store)) }
}

async function goBackTo({ nats, scheduler }, older) {
  nats.jetStream.streams.set(older.name, refill(older, nats.jetStream.stream(older.name)))
  nats.booting = true
  await scheduler.sleep(2000)
  nats.booting = false
}

async function loseUnseen(world, kind, writes, meanwhile = () => {}) {
  const older = snapshotOf(world, kind)
  writes()
  await world.scheduler.sleep(1500)
  meanwhile()
  await goBackTo(world, older)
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

test('a loss of claims is noticed although the newest is given up during the check', () =>
  expectPromisesKept(async (world) => {
    const { nodes, scheduler } = world
    const [source, target] = nodes
    const { subscriber, publisher } = await queueMessage(world)
    const older = snapshotOf(world, 'claims')
    world.entry = target
    for (const client of [subscriber, publisher]) {
      client.roam()
      await scheduler.sleep(1500)
    }
    await goBackTo(world, older)
    await scheduler.sleep(1500)
    const { claims, generation } = target.cluster.incarnation.member
    claims.held.delete(publisher.clientId)
    await scheduler.sleep(15_000)
    expect(source.cluster.incarnation.member.generation.id).toBeGreaterThan(generation.id)
  }))

test('a force-leave as NATS comes back does not hide the loss', () =>
  expectPromisesKept(async (world) => {
    const { nodes, scheduler } = world
    const [source, target] = nodes
    const { publisher } = await queueMessage(world)
    const { member, failureDetector } = source.cluster.incarnation
    await loseUnseen(world, 'claims', () => {
      world.entry = target
      publisher.roam()
    })
    void failureDetector.force(target.name).catch(() => {})
    world.entry = source
    await scheduler.sleep(15_000)
    expect(source.cluster.incarnation.member.generation.id).toBeGreaterThan(member.generation.id)
  }))

test('a retained message is put back', () =>
  expectPromisesKept(async (world) => {
    const { publisher } = await queueMessage(world)
    await loseUnseen(world, 'retained', () => publisher.publish({ topic: 'load/1', retain: true }))
    await world.scheduler.sleep(15_000)
    await world.nodes[1].stop()
    await world.nodes[1].start()
  }))

test('a node that has not noticed a loss yet does not take an older retained message from the repair', () =>
  expectPromisesKept(async (world) => {
    const { nodes, scheduler } = world
    const [writer, ...others] = nodes
    const { publisher } = await queueMessage(world)
    publisher.publish({ topic: 'load/1', retain: true })
    await scheduler.sleep(1500)
    const older = snapshotOf(world, 'retained')
    for (const node of others) node.kill()
    publisher.publish({ topic: 'load/1', retain: true })
    await until(world, () => publisher.acknowledged === 3)
    const { reader, member } = writer.cluster.incarnation
    writer.process.pause()
    world.nats.jetStream.streams.set(older.name, { ...older, lastSeq: snapshotOf(world, 'retained').lastSeq })
    world.nats.jetStream.streams.delete('hubctl-test-members')
    for (const node of others) void node.start()
    await until(world, () => others[0].cluster.membership !== undefined)
    // Only the reader runs, as if the check for a loss were waiting for a slow answer.
    const { last } = member.bus
    member.bus.last = (...args) => scheduler.sleep(200).then(() => last.apply(member.bus, args))
    writer.process.resume()
    reader.poll()
  }))

test('the last commit before a crash is put back, although another node has taken the store over', () =>
  expectPromisesKept(async (world) => {
    const { nodes, scheduler } = world
    const { publisher } = await queueMessage(world)
    const older = snapshotOf(world, 'stores')
    publisher.publish({ topic: 'load/0', qos: 1 })
    await until(world, () => publisher.acknowledged === 2)
    nodes[0].kill()
    await goBackTo(world, older)
    await scheduler.sleep(15_000)
    await nodes[0].start()
  }))

test.each(['run', 'restart'])(
  'a log that is shorter than its last heartbeat waits for its node, while the others %s',
  (how) =>
    expectPromisesKept(async (world) => {
      const { nodes, scheduler } = world
      const older = snapshotOf(world, 'stores')
      await queueMessage(world)
      const restarted = how === 'restart' ? nodes.slice(1) : []
      for (const node of [nodes[0], ...restarted]) node.kill()
      await goBackTo(world, withoutEndOfLog(world, older, nodes[0]))
      await Promise.all(restarted.map((node) => node.start()))
      await scheduler.sleep(15_000)
      world.entry = nodes[1]
      const publisher = world.addPublisher(1)
      await until(world, () => publisher.ready)
      publisher.publish({ topic: 'load/0' })
      await until(world, () => publisher.acknowledged === 1)
      await nodes[0].start()
    }),
)

test('what was kept for a session that is only in the copy of a node that is down becomes dead letters', () =>
  expectPromisesKept(async (world) => {
    const { nodes, scheduler } = world
    world.entry = nodes[1]
    const publisher = world.addPublisher(1)
    await scheduler.sleep(2000)
    const older = snapshotOf(world, 'stores')
    world.entry = nodes[0]
    const subscriber = world.addSubscriber('load/#')
    await until(world, () => subscriber.subscribed)
    subscriber.leave()
    nodes[0].kill()
    world.noteHiddenLoss(scheduler.now)
    await goBackTo(world, withoutEndOfLog(world, older, nodes[0]))
    publisher.publish({ topic: 'load/0' })
    await scheduler.sleep(20_000)
    expect(nodes.flatMap((node) => node.deadLettersFor(subscriber.clientId))).toEqual(['pub1 0'])
    await nodes[0].start()
  }))

test("a message in a node's copy is not taken for a duplicate of what the first takeover of its store sent", () =>
  expectPromisesKept(async (world) => {
    const { nats, nodes, scheduler } = world
    world.entry = nodes[1]
    const subscriber = world.addSubscriber('load/#')
    world.entry = nodes[0]
    const publisher = world.addPublisher(1)
    world.wills.connect()
    await scheduler.sleep(2000)
    const older = snapshotOf(world, 'stores')
    const { store } = nodes[0].cluster.incarnation.member
    nodes[0].path.noRouteTo = nodes[1]
    publisher.publish({ topic: 'load/0' })
    await until(world, () => publisher.acknowledged === 1)
    nodes[0].kill()
    nodes[0].path.noRouteTo = undefined
    await goBackTo(world, withoutEndOfLog(world, older, nodes[0]))
    const isTakenOver = () => nats.jetStream.last('hubctl-test-members', `hubctl.test.members.${store}`) === null
    await until(world, () => subscriber.received.length > 0 && isTakenOver())
    await nodes[0].start()
  }))

test('a second takeover does not reuse the message ids of one whose record was lost', () =>
  expectPromisesKept(async (world) => {
    const { nodes, scheduler } = world
    const [dead] = nodes
    await queueMessage(world)
    const { store } = dead.cluster.incarnation.member
    const firstIds = new Map()
    interceptWrites(world, (subject, data) => {
      const { executor, runner, lastId } = subject.endsWith(`.members.${store}`) ? JSON.parse(data) : {}
      if (executor !== undefined && !firstIds.has(runner)) firstIds.set(runner, lastId)
    })
    dead.kill()
    await scheduler.sleep(2000)
    const older = snapshotOf(world, 'members')
    await until(world, () => firstIds.size > 0)
    await scheduler.sleep(5)
    world.nats.jetStream.streams.set(older.name, older)
    await scheduler.sleep(20_000)
    await dead.start()
    await until(world, () => firstIds.size > 1)
    const ids = [...firstIds.values()]
    expect(ids.at(-1)).toBeGreaterThan(ids[0] + 1000)
  }))

test('a will reaches a session whose claim was lost while every node was down', () =>
  expectPromisesKept(async (world) => {
    const { nodes, scheduler } = world
    const { subscriber } = await queueMessage(world)
    const older = snapshotOf(world, 'claims')
    world.entry = nodes[1]
    subscriber.roam()
    for (const node of nodes) {
      world.entry = node
      world.wills.connect()
    }
    await scheduler.sleep(2000)
    for (const node of nodes) node.kill()
    await goBackTo(world, older)
    await Promise.all(nodes.map((node) => node.start()))
  }))

test('a takeover ends although its claims are lost', () =>
  expectPromisesKept(async (world) => {
    const { nodes, scheduler } = world
    const older = snapshotOf(world, 'claims')
    await queueMessage(world)
    let claims = 0
    // The takeover has claimed both sessions, and waits for the other nodes.
    interceptWrites(world, (subject) => {
      if (subject.includes('.claims.') && ++claims === 2) scheduler.after(0, () => goBackTo(world, older))
    })
    nodes[0].kill()
    await scheduler.sleep(20_000)
    await nodes[0].start()
  }))

describe('a retained message that only a node that is down has seen', () => {
  /** Leaves the first node down. */
  async function retainUnseen(world, earlier, payload) {
    const [node, ...others] = world.nodes
    const { publisher } = await queueMessage(world)
    if (earlier) publisher.publish({ topic: 'load/1', retain: true })
    await world.scheduler.sleep(2000)
    const older = snapshotOf(world, 'retained')
    for (const { process } of others) process.pause()
    publisher.publish({ topic: 'load/1', retain: true, payload })
    await until(world, () => publisher.pending.size === 0)
    node.kill()
    const back = goBackTo(world, older)
    for (const { process } of others) process.resume()
    await back
    world.entry = others[0]
    await world.scheduler.sleep(15_000)
    return publisher
  }

  /** Makes the other nodes' copies newer than the one that has the message. */
  async function retainMuchLater({ scheduler }, publisher) {
    await scheduler.sleep(70_000)
    publisher.publish({ topic: 'load/0', retain: true })
    await scheduler.sleep(2000)
  }

  const cases = [
    ['replaced another', true, 'unseen'],
    ['was the first of its topic', false, 'unseen'],
    ['was a deletion', true, ''],
  ]

  test.each(cases)('is put back if it %s', (_what, earlier, payload) =>
    expectPromisesKept(async (world) => {
      await retainMuchLater(world, await retainUnseen(world, earlier, payload))
      await world.nodes[0].start()
    }),
  )

  test.each(cases)('is put back if it %s, and NATS then lost all', (_what, earlier, payload) =>
    expectPromisesKept(async (world) => {
      await retainMuchLater(world, await retainUnseen(world, earlier, payload))
      world.nats.jetStream = new JetStream()
      await world.scheduler.sleep(15_000)
      await world.nodes[0].start()
    }),
  )

  test('does not replace a later one', () =>
    expectPromisesKept(async (world) => {
      const publisher = await retainUnseen(world, true, 'unseen')
      publisher.publish({ topic: 'load/1', retain: true })
      await world.scheduler.sleep(2000)
      await world.nodes[0].start()
    }))
})

describe('a session that goes on from an older version, while the node with the newer one is down', () => {
  test('sends no QoS 2 message with a packet id that its client still holds', () =>
    expectPromisesKept(async (world) => {
      const { nodes, scheduler } = world
      const { subscriber, publisher } = await queueMessage(world)
      subscriber.roam()
      await scheduler.sleep(1000)
      const older = snapshotOf(world, 'stores')
      publisher.publish({ topic: 'load/0' })
      await until(world, () => subscriber.received.length === 2)
      nodes[0].kill()
      await goBackTo(world, older)
      world.entry = nodes[1]
      await until(world, () => subscriber.online && publisher.online)
      // Packet ids wrap around, so a session comes to each of its own in the end.
      const [held] = subscriber.incoming.awaitingPubrel
      nodes[1].broker.sessions.get(subscriber.clientId).deliveryQueue.inflight.lastId = held - 1
      publisher.publish({ topic: 'load/0' })
      await scheduler.sleep(2000)
      await nodes[0].start()
    }))

  test('does not take a new QoS 2 message for a repeat of one whose PUBREL was lost', () =>
    expectPromisesKept(async (world) => {
      const { nodes, scheduler } = world
      const { publisher } = await queueMessage(world)
      publisher.publish({ topic: 'load/0' })
      await until(world, () => publisher.acknowledged === 2)
      const older = snapshotOf(world, 'stores')
      await until(world, () => publisher.pending.size === 0)
      nodes[0].kill()
      publisher.publish({ topic: 'load/0' })
      await goBackTo(world, older)
      world.entry = nodes[1]
      await until(world, () => publisher.pending.size === 0)
      await scheduler.sleep(2000)
      await nodes[0].start()
    }))
})
