import fc from 'fast-check'
import { expect, test } from 'vitest'
import { route } from '../protocol/delivery/routes.js'
import { startHub } from '../support/hub.js'
import { openInMemory } from '../support/memory-wire.js'
import { connectPacket } from '../support/raw-client.js'
import { interceptCommits } from './commits.js'

// What the reference model leaves out, all at once: groups, replays, tight limits, stalls, reloads and failing commits.
// For a long run: CHAOS_RUNS=500 npx vitest run test/durability/chaos.test.ts
const RUNS = Number(process.env.CHAOS_RUNS ?? 5)

const any = fc.constantFrom
const configs = fc
  .tuple(any([], ['a/b']), any('refuse', 'drop-oldest'), fc.boolean(), any(undefined, '150s'), any(undefined, '50s'))
  .map(([deny, overflow, qos0, retention, interval]) => ({
    anonymous: {
      permissions: [
        { action: 'pub', permit: ['#'] },
        { action: 'sub', permit: ['#'], deny },
      ],
    },
    subscriptions: [route('a/+', 'copy/{1}', { retain: true })],
    storage: { max: '1m', overflow },
    limits: { queue: '100k' },
    sessions: { expiry: '450s', queue: { qos0, priorities: [{ topic: 'a/c', priority: 1 }] } },
    message: {
      ingress: { qos1: { cleanup: retention ? { retention } : {} } },
      egress: { qos1: { retry: interval ? { interval } : {} } },
    },
    logger: { level: 'error' },
  }))

const weights = { connect: 6, hangUp: 1, subscribe: 6, unsubscribe: 1, publish: 16, answer: 10, stall: 1, unstall: 3 }
const names = [...Object.entries(weights).flatMap(([name, weight]) => Array(weight).fill(name)), 'wait', 'rare']
const steps = fc.record({
  name: any(...names),
  rare: any('reload', 'restart', 'fail', 'recover', 'recover'),
  config: configs,
  settle: fc.boolean(),
  id: any('w', 'x', 'y', 'z'),
  version: any(4, 5, 5),
  clean: any(true, false, false),
  seconds: any(0, 50, 950),
  maxInflight: any(1, 3, 50),
  qos: any(0, 1, 2),
  retain: any(true, false, false),
  topic: any('a/b', 'a/c', 'd'),
  filter: any('#', 'a/+', 'copy/#', '$share/g/#', '$share/g/#', '$queue/a/+'),
  size: any(0, 9, 9, 30_000, 30_000, 300_000),
})

/** The answers to all that a client has been sent. */
const answersOf = ({ packets }) =>
  packets.splice(0).flatMap(({ cmd, qos, messageId }) => {
    const answer = { publish: [undefined, 'puback', 'pubrec'][qos], pubrec: 'pubrel', pubrel: 'pubcomp' }[cmd]
    return answer === undefined ? [] : { cmd: answer, messageId }
  })

const CLIENT_STEPS = {
  hangUp: (client) => client.socket.end(),
  subscribe: (client, { filter, qos }) =>
    client.send({ cmd: 'subscribe', messageId: 1, subscriptions: [{ topic: filter, qos }] }),
  unsubscribe: (client, { filter }) => client.send({ cmd: 'unsubscribe', messageId: 1, unsubscriptions: [filter] }),
  publish(client, { topic, size, qos, retain, seconds }) {
    const properties = seconds > 0 ? { messageExpiryInterval: seconds } : {}
    client.send(client.message(topic, Buffer.alloc(size), { qos, retain, properties }))
  },
  answer: (client) => client.send(...answersOf(client)),
  stall: ({ wire }) => wire.stall(),
  unstall: ({ wire }) => wire.unstall(),
}

function connect(broker, { id, version, clean, seconds, maxInflight, topic, qos, retain }) {
  const client = openInMemory(broker, version)
  const will = { topic, qos, retain, payload: 'gone', properties: { willDelayInterval: 10 * maxInflight } }
  const properties = {
    sessionExpiryInterval: seconds,
    receiveMaximum: maxInflight,
    maximumPacketSize: 20_000 * maxInflight,
  }
  client.send(connectPacket({ clientId: id, version, clean, will: qos > 0 ? will : undefined, properties }))
  return client
}

test.each([...Array(RUNS).keys()])('a mix of everything finds no bug, and leaks nothing (seed %i)', async (seed) => {
  const script = fc.sample(steps, { seed, numRuns: 800, unbiased: true })
  let started = await startHub(script[0].config)
  let commits = interceptCommits(started.hub)
  const clients = new Map()
  const recover = async () => {
    commits.release()
    while (started.broker.journal.failure !== undefined) await started.skip(0)
    await started.broker.saved().catch(recover)
  }
  const restart = async (config) => {
    await recover()
    started = await started.restart(config)
    commits = interceptCommits(started.hub)
    clients.clear()
  }
  const rare = { reload: (config) => started.reload(config), restart, fail: () => commits.fail('no disk'), recover }

  for (const step of script) {
    if (step.name === 'connect') clients.set(step.id, connect(started.broker, step))
    else if (step.name === 'wait') await started.skip(60_000)
    else if (step.name === 'rare') await rare[step.rare](step.config)
    else if (clients.has(step.id)) CLIENT_STEPS[step.name](clients.get(step.id), step)
    // A tick, so that a failed commit is tried again at once.
    if (step.settle) await Promise.allSettled([started.broker.saved(), started.skip(0)])
  }

  for (const connection of started.broker.connections) connection.closed('closed by the test')
  await recover()
  for (const _ of ['in memory', 'on disk']) {
    await started.skip(1_000_000)
    // Ended sessions are freed over several turns.
    await expect.poll(() => started.broker.sessions.cleanup.busy).toBe(false)
    const { deadLetters, turn } = started.broker
    await turn.run(() => {
      for (const queue of deadLetters.of(undefined)) deadLetters.close(queue)
    })
    await started.broker.saved()
    const { sessions, subscriptions, backlog, quota, counters } = started.broker
    expect([sessions.size, subscriptions.count, backlog.slots.count, quota.holders.count]).toEqual([0, 0, 0, 0])
    expect([backlog.storedBytes, backlog.memoryBytes, counters.endings['malformed-packet']]).toEqual([0, 0, 0])
    await restart({})
  }
})
