import type { Access } from '../auth/access.js'
import type { Config } from '../config/config.js'
import { ClusterGateway } from './cluster/gateway.js'
import type { Connection } from './connection/connection.js'
import { Connections } from './connection/connections.js'
import { Dispatcher } from './connection/handlers/dispatch.js'
import { DeadLetters } from './dead-letters/dead-letters.js'
import { Events } from './events.js'
import { Counters } from './model/counters.js'
import type { DropReason } from './model/drops.js'
import { ending } from './model/endings.js'
import { type Draft, Message } from './model/message.js'
import type { Origin } from './model/origin.js'
import { Backlog } from './persistence/backlog/backlog.js'
import { Journal } from './persistence/journal.js'
import { Rollback } from './persistence/rollback.js'
import type { Clock } from './ports/clock.js'
import { Hooks } from './ports/hooks.js'
import type { RecorderPort } from './ports/recorder.js'
import type { Store } from './ports/store.js'
import type { Wire } from './ports/wire.js'
import { DropReporter } from './routing/drop-reporter.js'
import type { Plan } from './routing/plan.js'
import { RecentTopics } from './routing/recent-topics.js'
import { RetainedMessages } from './routing/retained.js'
import { Router } from './routing/router.js'
import { UnsavedReceipts } from './routing/unsaved-receipts.js'
import { MemoryBudget } from './runtime/memory-budget.js'
import { MessageIds } from './runtime/message-ids.js'
import { Timers } from './runtime/timers.js'
import { TransitMemory } from './runtime/transit-memory.js'
import { type Steps, Turn } from './runtime/turn.js'
import { MessageExpiry } from './session/message-expiry.js'
import { Priorities } from './session/priorities.js'
import { QueueDrainer } from './session/queue-drainer.js'
import { Quota } from './session/quota.js'
import type { Session } from './session/session.js'
import { Sessions } from './session/sessions.js'
import { Wills } from './session/wills.js'
import { Subscriptions } from './subscription/subscriptions.js'

/** How often `tick` should be called. */
export const TICK_MS = 100
const TIMERS_PER_TURN = 1000

export interface PublishResult {
  id: number
  /** Copies sent or queued, those of routes included. */
  deliveries: number
  /** Why nobody got it. */
  failure?: DropReason
}

/** Composes the core and is its entry point. It opens no socket or file, and reads only the clock that it is given. */
export class Broker {
  readonly events = new Events()
  readonly counters = new Counters()
  readonly timers = new Timers()
  readonly memory = new MemoryBudget()
  readonly priorities = new Priorities()
  readonly drops = new DropReporter(this.counters, this.events)
  readonly turn: Turn
  readonly ids: MessageIds
  readonly journal: Journal
  readonly unsavedReceipts: UnsavedReceipts
  readonly backlog: Backlog
  readonly transit: TransitMemory
  readonly recentTopics: RecentTopics
  readonly router: Router
  readonly quota: Quota = new Quota(this)
  readonly messageExpiry: MessageExpiry = new MessageExpiry(this)
  readonly drainer: QueueDrainer = new QueueDrainer(this)
  readonly sessions: Sessions = new Sessions(this)
  readonly deadLetters: DeadLetters = new DeadLetters(this)
  readonly subscriptions: Subscriptions = new Subscriptions(this)
  readonly retained: RetainedMessages = new RetainedMessages(this)
  readonly wills: Wills = new Wills(this)
  readonly connections: Connections = new Connections(this)
  readonly dispatcher: Dispatcher = new Dispatcher(this)
  readonly cluster: ClusterGateway = new ClusterGateway(this)
  recorder: RecorderPort<Plan, Session> | undefined = undefined
  private currentConfig: Config
  private currentAccess: Access
  private halted = false

  constructor(
    config: Config,
    access: Access,
    readonly store: Store,
    clock: Clock,
    readonly hooks = new Hooks(),
  ) {
    this.currentConfig = config
    this.currentAccess = access
    this.turn = new Turn(clock, (error) => this.events.bug.emit(error))
    this.ids = new MessageIds(clock.wall())
    this.journal = new Journal(store, this.turn, (failure) => this.events.storeChanged.emit(failure))
    this.unsavedReceipts = new UnsavedReceipts(this.journal)
    this.backlog = new Backlog(this)
    this.transit = new TransitMemory(this.turn, this.backlog, this.connections)
    this.recentTopics = new RecentTopics(this.turn)
    this.router = new Router(this)
    this.journal.contributors.push(this.backlog)
    // No rollback in a cluster: other nodes may already rely on what a failed commit holds.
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

  get config(): Config {
    return this.currentConfig
  }

  get access(): Access {
    return this.currentAccess
  }

  get stopping(): boolean {
    return this.halted
  }

  /** Only a `LocalClient` passes `bridge`: the name of the bridge that it acts for. */
  accept(wire: Wire, bridge?: string): Connection {
    return this.connections.accept(wire, bridge)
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
    return this.journal.saved()
  }

  /** Periodic work. It runs at the end of the turn, after the reads, so that a broker stall is not taken for a silent client. */
  tick(): void {
    this.turn.later(() => {
      this.timers.fireDue(this.turn, TIMERS_PER_TURN)
      this.quota.evictDeadLetters()
      this.backlog.tick()
      this.transit.tick()
      this.turn.arena.large.trim()
      this.recentTopics.sample()
      this.journal.requestCommit()
    })
  }

  /** Applies new routes and limits at once, and resolves when every session has its new permits. */
  reconfigure(config: Config, access: Access): Promise<void> {
    const { config: before, access: previous } = this
    this.currentConfig = config
    this.currentAccess = access
    this.applyConfig()
    const steps = this.reviewSessions(previous, config.storage.retention !== before.storage.retention)
    return new Promise((resolve) => this.turn.inSlices(steps, resolve))
  }

  /** Call after users or bans have changed. Resolves once the change holds for the sessions that it `concerns`. */
  reviewAccess(concerns: (session: Session) => boolean): Promise<void> {
    return new Promise((resolve) =>
      this.turn.later(() => this.turn.inSlices(this.sessions.review(this.access, concerns), resolve)),
    )
  }

  /** Publishes the wills that are due, disconnects the clients, and resolves once everything is on disk. */
  async stop(): Promise<void> {
    const end = ending('shutdown', 'the broker is shutting down')
    this.halt()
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

  /** Stops accepting clients and reading from the store. Unlike `stop`, it notifies nobody and saves nothing. */
  halt(): void {
    this.halted = true
  }

  private *reviewSessions(previous: Access, retentionChanged: boolean): Steps {
    yield* this.sessions.review(previous)
    if (!retentionChanged) return
    for (const session of this.sessions.owned()) {
      if (!session.ended) this.messageExpiry.sweep(session.deliveryQueue)
      yield
    }
  }

  private applyConfig(): void {
    this.memory.limit = this.config.limits.state
    this.subscriptions.routes.set(this.config.routes)
    this.priorities.set(this.config.sessions.priorities)
    this.connections.shareMemory()
  }
}
