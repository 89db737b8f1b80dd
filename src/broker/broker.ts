import type { Access } from '../auth/access.js'
import type { Config } from '../config/config.js'
import { UserError } from '../text/user-error.js'
import type { Topic } from '../topics/topic.js'
import { Trie } from '../topics/trie.js'
import { Ageing } from './ageing.js'
import { Backlog } from './backlog/backlog.js'
import { Connection } from './connection.js'
import { Counters } from './counters.js'
import { DeadLetters } from './dead-letters/dead-letters.js'
import { DROPS, type DropReason } from './drops.js'
import { type Ending, ending } from './endings.js'
import { type Drop, Events } from './events.js'
import { Hooks } from './hooks.js'
import { Journal } from './journal.js'
import { MemoryBudget } from './memory-budget.js'
import { type Draft, Message } from './message.js'
import type { Origin } from './origin.js'
import type { Peers } from './peers.js'
import { Pump } from './pump.js'
import { Quota } from './quota.js'
import { RecentTopics } from './recent-topics.js'
import { RetainedMessages } from './retained.js'
import { Rollback } from './rollback.js'
import { Router } from './router.js'
import { Sessions } from './sessions.js'
import type { Store } from './store.js'
import { Subscriptions } from './subscriptions.js'
import { Timers } from './timers.js'
import { TransitMemory } from './transit-memory.js'
import { type Clock, type Steps, Turn } from './turn.js'
import { Wills } from './wills.js'
import type { Wire } from './wire.js'

/** How often `tick` should be called. */
export const TICK_MS = 100
const TIMERS_A_TURN = 1000
/** What a timer counts for in a turn's work. It may end a connection or a session. */
const TIMER_COST = 64
/** The part of `limits.state` that connections may take beyond it, until they are refused. */
const REFUSED_SHARE = 1 / 16
const MIN_ALLOWANCE = 16 * 1024
const MAX_ALLOWANCE = 1024 * 1024

export interface PublishResult {
  id: number
  /** Copies sent or queued, those of routes included. */
  deliveries: number
  /** Why nobody got it. */
  failure?: DropReason
}

/** The parts of the broker, and what the outside calls. It opens no socket or file and reads no clock but the given one. */
export class Broker {
  readonly events = new Events()
  readonly counters = new Counters()
  readonly timers = new Timers()
  readonly memory = new MemoryBudget()
  readonly turn: Turn
  readonly journal: Journal
  readonly backlog: Backlog
  readonly recentTopics: RecentTopics
  readonly router: Router
  readonly quota = new Quota(this)
  readonly ageing = new Ageing(this)
  readonly pump = new Pump(this)
  readonly sessions = new Sessions(this)
  readonly deadLetters = new DeadLetters(this)
  readonly subscriptions = new Subscriptions(this)
  readonly retained = new RetainedMessages(this)
  readonly wills = new Wills(this)
  /** Also those that have not logged in yet. */
  readonly connections = new Set<Connection>()
  readonly transit: TransitMemory
  /** The output that may wait on one connection; further messages wait in its queue, where they are shared. */
  allowance = MAX_ALLOWANCE
  stopping = false
  peers: Peers | undefined = undefined
  /** On the monotonic clock: until when no other node of a cluster can have taken this one's place. */
  leaseUntil = Number.POSITIVE_INFINITY
  private priorities = new Trie<number>()
  private reportedFailure: string | undefined = undefined

  constructor(
    public config: Config,
    public access: Access,
    readonly store: Store,
    clock: Clock,
    readonly hooks = new Hooks(),
  ) {
    this.turn = new Turn(clock, (error) => this.events.bug.emit(error))
    this.journal = new Journal(store, this.turn, (failure) => this.commitSettled(failure))
    this.backlog = new Backlog(this)
    this.transit = new TransitMemory(this.turn, this.backlog, this.connections)
    this.recentTopics = new RecentTopics(this.turn)
    this.router = new Router(this)
    this.journal.contributors.push(this.backlog)
    // In a cluster, other nodes may already count on what the commit holds.
    if (config.cluster === undefined) {
      const rollback = new Rollback(this)
      this.journal.contributors.push(rollback)
      this.journal.recovery = rollback
    }
    this.turn.beforeFlush = () => {
      this.journal.commit()
      this.backlog.bodies.evict()
    }
    this.applyConfig()
  }

  get leased(): boolean {
    return this.turn.now < this.leaseUntil
  }

  /** `bridge` names the bridge whose local end the wire is. It needs no login and no permits. */
  accept(wire: Wire, bridge?: string): Connection {
    const connection = new Connection(this, wire, bridge)
    const { connections, limit } = this.memory
    this.connections.add(connection)
    // A little past the limit they wait for their CONNECT, and so can be told why they are refused.
    if (bridge === undefined && connections.overdraft > limit * REFUSED_SHARE)
      this.turn.later(() => connection.close(ending('state-limit', 'there is no memory for it (limits.state)')))
    this.shareMemory()
    return connection
  }

  /** Publishes without permits. Resolves once whatever has to be kept is on disk. Safe to call from a listener or hook. */
  async publish(draft: Draft, origin: Origin): Promise<PublishResult> {
    const message = Message.of(draft, origin)
    const { stored, ...result } = await this.turn.run(() => {
      const { failure, stored, deliveries, deliveryCount } = this.router.publish(message)
      const reached = deliveries.slice(0, deliveryCount).filter(({ fate }) => fate === 'sent' || fate === 'queued')
      return { id: message.id, deliveries: reached.length, failure, stored }
    })
    if (stored) await this.saved()
    return result
  }

  /** Resolves once every change made so far is on disk. */
  saved(): Promise<void> {
    this.turn.begin()
    return new Promise((resolve, reject) => {
      const commitFailed = (why: string): void => reject(new UserError(`The change could not be stored: ${why}`))
      this.journal.wait(this.journal.need(), { committed: resolve, commitFailed })
    })
  }

  /** Runs at the end of the turn, after the reads, so that a stall of ours is not taken for a client's silence. */
  tick(): void {
    this.turn.later(() => {
      this.fireTimers(TIMERS_A_TURN)
      this.quota.evictDeadLetters()
      this.backlog.tidy()
      this.transit.tick()
      this.turn.arena.large.trim()
      this.recentTopics.sample()
      this.journal.hurry()
    })
  }

  fireTimers(limit: number): void {
    for (let fired = 0; fired < limit; fired++) {
      const timer = this.timers.takeDue(this.turn.now)
      if (timer === undefined) return
      this.turn.relieve()
      timer.fire()
      this.turn.spent += TIMER_COST
      if (Number.isFinite(limit) && this.turn.shouldYield(this.timers)) break
    }
    this.turn.later(() => this.fireTimers(limit))
  }

  /** Applies new routes and limits at once, and resolves when every session has its new permits. */
  reconfigure(config: Config, access: Access): Promise<void> {
    const { config: before, access: previous } = this
    this.turn.begin()
    this.config = config
    this.access = access
    this.applyConfig()
    const steps = this.reviewSessions(previous, config.storage.retention !== before.storage.retention)
    return new Promise((resolve) => this.turn.inSlices(steps, resolve))
  }

  /** Publishes the wills that are due, tells the clients, and resolves once all is on disk. */
  async stop(): Promise<void> {
    const end = ending('shutdown', 'the broker is shutting down')
    this.stopping = true
    // Wills go first, while their subscribers are still connected.
    for (const session of this.sessions) {
      if (session.will === undefined || session.connection === undefined) continue
      if (session.will.delay === 0 || session.expiry === 0) this.turn.later(() => this.wills.fire(session, end.why))
    }
    await this.turn.run(() => {})
    await this.turn.run(() => {
      for (const connection of this.connections) connection.close(end)
    })
    await this.saved()
    await this.turn.run(() => {})
  }

  forget(connection: Connection, { code }: Ending): void {
    this.connections.delete(connection)
    this.counters.endings[code]++
    this.shareMemory()
  }

  noteDrop(drop: Drop): void {
    this.counters.drops[drop.reason] += drop.count
    if (DROPS[drop.reason].expected) return
    if (drop.session !== undefined) drop.session.courier.dropped += drop.count
    this.events.dropped.emit(drop)
  }

  priorityOf(topic: Topic): number {
    return this.priorities.size === 0 ? 0 : Math.max(0, ...this.priorities.matching(topic))
  }

  private *reviewSessions(previous: Access, retentionChanged: boolean): Steps {
    yield* this.sessions.review(previous)
    if (!retentionChanged) return
    for (const session of this.sessions.owned()) {
      if (!session.ended) this.ageing.sweep(session.courier)
      yield
    }
  }

  private applyConfig(): void {
    this.memory.limit = this.config.limits.state
    this.subscriptions.routes.set(this.config.routes)
    this.priorities = new Trie()
    for (const { topic, priority } of this.config.sessions.priorities) this.priorities.ensure(topic, () => priority)
    this.shareMemory()
  }

  private shareMemory(): void {
    const { memory, queue, packetSize } = this.config.limits
    this.transit.limit = Math.max(memory, 2 * packetSize)
    const share = Math.min(memory / (4 * this.connections.size), queue / 4, MAX_ALLOWANCE)
    this.allowance = Math.floor(Math.max(share, MIN_ALLOWANCE))
  }

  private commitSettled(failure: string | undefined): void {
    // The next commit starts at the end of a turn.
    this.turn.begin()
    if (failure === this.reportedFailure) return
    this.reportedFailure = failure
    this.events.storeChanged.emit(failure)
  }
}
