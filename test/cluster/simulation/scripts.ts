import { expect } from 'vitest'
import { Schedule } from './schedule.js'

// Steps that the scripted schedules share.

/** The seeds vary the timing and the number of nodes. */
export async function expectPromisesKept(script) {
  for (let seed = 1; seed <= 12; seed++) expect(await new Schedule(seed).run(script), `seed ${seed}`).toEqual([])
}

/** On the first node: a subscriber that is away, and a publisher whose message waits for it. */
export async function queueMessage(world) {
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
export function interceptWrites({ nats: { jetStream } }, hook) {
  const append = jetStream.append.bind(jetStream)
  jetStream.append = (subject, data, ...rest) => hook(subject, data) ?? append(subject, data, ...rest)
}

export async function until({ scheduler }, condition) {
  const deadline = scheduler.now + 60_000
  while (!condition() && scheduler.now < deadline) await scheduler.sleep(0.5)
  expect(condition()).toBe(true)
}
