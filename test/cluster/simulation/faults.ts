import { JetStream } from './jetstream.js'
import { healthyPath } from './network.js'

/** The least that a machine takes to start after a power cut. */
const BOOT_MS = 2000

/** Waits for a random time, up to twice the failure timeout. */
const randomWait = ({ scheduler, dice }) =>
  scheduler.sleep(dice.chance(0.25) ? 5000 + dice.below(9000) : dice.duration(5, 4000))

async function impair(world, nodes, change) {
  for (const { path } of nodes) Object.assign(path, change)
  await randomWait(world)
  for (const { path } of nodes) for (const key of Object.keys(change)) path[key] = healthyPath()[key]
}

const lossOf = (rate) => ({ lostRequests: rate, lostReplies: rate, lostMessages: rate })
const oneOrAll = ({ dice, nodes }, node) => (dice.chance(0.5) ? [node] : nodes)

/** Each fault lasts for a while, and resolves when it ends. Faults overlap, so any may hit a node that is down. */
export const FAULTS = {
  loss: (world, node) => impair(world, oneOrAll(world, node), lossOf(world.dice.duration(0.02, 0.4))),
  'lost replies': (world, node) => impair(world, [node], { lostReplies: world.dice.pick([0.3, 1]) }),
  'lost messages': (world, node) => impair(world, [node], { lostMessages: world.dice.pick([0.3, 1]) }),
  'lost route': (world, node) => impair(world, [node], { noRouteTo: world.dice.pick(world.nodes) }),
  delay: (world, node) => impair(world, oneOrAll(world, node), { delay: world.dice.duration(20, 4000) }),
  partition: (world, node) => impair(world, oneOrAll(world, node), lossOf(1)),

  async election(world) {
    world.nats.electing = true
    await randomWait(world)
    world.nats.electing = false
  },

  'NATS is killed'(world) {
    world.nats.jetStream.bringBackRemoved(world.dice.below(4))
    return FAULTS.election(world)
  },

  /** Longer than any timeout of the cluster's. */
  async 'long outage'({ nats, scheduler, dice }) {
    nats.electing = true
    await scheduler.sleep(20_000 + dice.below(10_000))
    nats.electing = false
  },

  /** A leader has been deposed, and does not know it. */
  'stale reads'(world, node) {
    world.nats.deposed = world.nats.jetStream.snapshot()
    const change = { staleReads: world.dice.pick([0.2, 0.5, 1]), lostReplies: world.dice.pick([0, 0.1, 0.3]) }
    return impair(world, oneOrAll(world, node), change)
  },

  async pause(world, { process }) {
    process.pause()
    await randomWait(world)
    process.resume()
  },

  async 'full disk'(world, { disk }) {
    disk.full = true
    await world.scheduler.sleep(world.dice.duration(100, 30_000))
    disk.full = false
  },

  crash: (world, node) => crash(world, [node]),
  'crash of all nodes': (world) => crash(world, world.nodes),

  'force-leave'({ dice, nodes }, { name }) {
    const { cluster, listening } = dice.pick(nodes.filter((node) => node.name !== name))
    // It is refused if the node is not a member just now, or has two entries.
    if (listening) cluster.incarnation?.failureDetector.force(name).catch(() => {})
  },

  async restart(world, node) {
    if (!node.listening) return
    const { process } = node
    void node.stop()
    while (!process.dead) await world.scheduler.sleep(50)
    await startLater(world, node, process)
  },
}

/** NATS comes back without its data, or some of its streams with older data. */
export const LOSSES = {
  'NATS loses all': (world) => restartNats(world, new JetStream()),

  'NATS loses its last seconds': (world) => loseLastWrites(world, world.dice.duration(1000, 4000)),
  'NATS loses its last moment': (world) => loseLastWrites(world, world.dice.duration(20, 1000)),

  /** Nodes go down with NATS. Only their own copies show the loss, as other writes hide it in the streams. */
  async 'a crash hides the loss of the last writes'(world, node) {
    const { nats, dice, scheduler } = world
    const older = nats.jetStream.snapshot()
    const since = scheduler.now
    await scheduler.sleep(dice.duration(20, 3000))
    for (const [name, stream] of nats.jetStream.streams) {
      // The writes to `members` are heartbeats, whose loss every running node notices.
      const spared = name.endsWith('members') || !older.hasStream(name) || dice.chance(0.3)
      older.streams.set(name, spared ? stream : refill(older.stream(name), stream))
    }
    world.noteHiddenLoss(since)
    await Promise.all([crash(world, oneOrAll(world, node)), restartNats(world, older)])
  },
}

/** Each stream has files of its own, so a power cut can spare any of them. */
async function loseLastWrites(world, ms) {
  const { nats, dice, scheduler } = world
  const older = nats.jetStream.snapshot()
  await scheduler.sleep(ms)
  for (const [name, stream] of nats.jetStream.streams) if (dice.chance(0.3)) older.streams.set(name, stream)
  await restartNats(world, older)
}

/** The older state of a stream, after other writes have made it as long as the current one. */
export function refill(older, { lastSeq }) {
  const subject = older.subjects.replace('>', 'parts.other.0')
  const filler = { seq: lastSeq + 1, subject, data: Buffer.from('\x03{}'), time: 0 }
  return { ...older, messages: [...older.messages, filler], lastSeq: filler.seq }
}

async function restartNats(world, jetStream) {
  world.trace?.('NATS restarts')
  Object.assign(world.nats, { jetStream, deposed: jetStream.snapshot() })
  world.nats.booting = true
  await world.scheduler.sleep(BOOT_MS)
  world.nats.booting = false
  await FAULTS.election(world)
}

function crash(world, nodes) {
  for (const node of nodes) node.kill()
  return Promise.all(nodes.map((node) => startLater(world, node, node.process)))
}

async function startLater(world, node, ended) {
  await randomWait(world)
  if (node.process === ended) void node.start()
}
