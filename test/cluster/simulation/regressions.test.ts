import { describe, expect, test } from 'vitest'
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

describe('when NATS loses all', () => {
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

  test('a node that has not noticed yet takes no missing claim for a new client', () =>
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

test('a clean client that a node lets in without a lease, while it gives the id away, does not stay too', () =>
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

test('a node joins although the answer to its first heartbeat is lost, and a deposed leader denies the record', () =>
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
