import { JetStream, matches } from './jetstream.js'
import { cancel } from './scheduler.js'

const REQUEST_MS = 2000
const TIMEOUT = new Error('timeout')
const NO_LEADER = new Error('JetStream is off, or has no leader')

/** One direction of a TCP connection: what it carries arrives in order. */
export class Pipe {
  private freeAt = 0

  constructor(
    private readonly world,
    private readonly receiver?,
  ) {}

  send(arrive, delay = 0) {
    const { scheduler, dice } = this.world
    this.freeAt = Math.max(this.freeAt, scheduler.now + 0.2 + 2 * dice.fraction() + delay)
    scheduler.at(this.freeAt, this.receiver, arrive)
  }
}

/** The faults between one node and NATS. The numbers are probabilities, except `delay`, which is a maximum in ms. */
export const healthyPath = () => ({
  lostRequests: 0,
  lostReplies: 0,
  lostMessages: 0,
  delay: 0,
  staleReads: 0,
  noRouteTo: undefined,
})

/** All the NATS servers, modelled as one. */
export class NatsServers {
  jetStream = new JetStream()
  /** The stale state from which a deposed leader serves reads. */
  deposed = undefined
  electing = false
  booting = false
  readonly subscriptions = new Set()

  constructor(readonly maxPayload) {}
}

/** One process's `Nats`. */
export class NatsConnection {
  readonly server = 'simulated'
  private readonly up
  private readonly down
  private closed = false

  constructor(
    private readonly world,
    private readonly node,
    private readonly process,
  ) {
    this.up = new Pipe(world)
    this.down = new Pipe(world, process)
  }

  get maxPayload() {
    return this.world.nats.maxPayload
  }

  publish(subject, data = Buffer.alloc(0)) {
    const sent = Buffer.from(data)
    this.world.trace?.(this.node.name, 'publish', [subject, sent])
    this.carry(this.up, 'lostMessages', () => {
      for (const { filter, deliver, node } of this.world.nats.subscriptions)
        if (matches(filter, subject) && node !== this.node.path.noRouteTo) deliver(subject, sent)
    })
  }

  subscribe(filter, receive) {
    const { subscriptions } = this.world.nats
    const deliver = (subject, data) =>
      this.carry(this.down, 'lostMessages', () => subscriptions.has(subscription) && receive(subject, data))
    const subscription = { filter, deliver, node: this.node }
    subscriptions.add(subscription)
    return () => subscriptions.delete(subscription)
  }

  flush() {
    return new Promise((resolve) => this.up.send(() => this.down.send(resolve)))
  }

  async close() {
    this.closed = true
  }

  streamInfo(stream) {
    return this.request('streamInfo', [stream])
  }

  addStream(settings) {
    return this.request('addStream', [settings])
  }

  append(subject, data, condition) {
    if (data.length > this.maxPayload) return Promise.reject(new Error('maximum payload exceeded'))
    return this.request('append', [subject, Buffer.from(data), condition, this.process.wall()])
  }

  last(stream, subject) {
    return this.request('last', [stream, subject], true)
  }

  next(stream, subject, seq) {
    return this.request('next', [stream, subject, seq], true)
  }

  remove(stream, seq) {
    return this.request('remove', [stream, seq])
  }

  /** Stops after a random number of messages, as the real one may. */
  async *bulkRead(stream) {
    const { messages } = await this.request('stream', [stream]).catch(() => ({ messages: [] }))
    yield* messages.slice(0, this.world.dice.below(messages.length + 1))
  }

  private request(method, args, mayBeStale = false) {
    const { nats, dice, trace } = this.world
    return new Promise((resolve, reject) => {
      const timer = this.process.after(() => reject(TIMEOUT), REQUEST_MS)
      this.carry(this.up, 'lostRequests', () => {
        const stale = mayBeStale && dice.chance(this.node.path.staleReads)
        const source = stale ? nats.deposed : nats.jetStream
        const result = nats.booting || (nats.electing && !stale) ? NO_LEADER : outcomeOf(() => source[method](...args))
        trace?.(this.node.name, stale ? `stale ${method}` : method, args, result)
        this.carry(this.down, 'lostReplies', () => {
          cancel(timer)
          if (result instanceof Error) reject(result)
          else resolve(result)
        })
      })
    })
  }

  private carry(pipe, loss, arrive) {
    const { dice, trace } = this.world
    const { path, name } = this.node
    if (this.closed || dice.chance(path[loss])) trace?.(name, loss)
    else pipe.send(arrive, path.delay && dice.duration(1, path.delay))
  }
}

function outcomeOf(task) {
  try {
    return task()
  } catch (error) {
    return error
  }
}
