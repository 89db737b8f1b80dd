import type { Permits } from '../auth/access.js'
import type { QoS } from '../mqtt/packet.js'
import type { Broker } from './broker.js'
import { DROPS, type DropReason } from './drops.js'
import { ending } from './endings.js'
import type { Message } from './message.js'
import { type Delivery, type Fate, type Hop, Plan } from './plan.js'
import { Planner } from './planner.js'
import type { RecentTopic } from './recent-topics.js'
import { Run } from './run.js'
import type { Session } from './session.js'
import type { Audience } from './subscriptions.js'
import { UnsavedReceipts } from './unsaved-receipts.js'

/** Ids start from the time, at a rate that no broker keeps up for its whole life, so they rise across restarts. */
const ID_EPOCH = Date.UTC(2025, 0)
const IDS_A_MS = 2048

/** The one way in for every message: permit, hooks, plan, deliver. Not re-entrant: see `Turn.later`. */
export class Router {
  lastId: number
  readonly run: Run
  readonly unsavedReceipts: UnsavedReceipts
  private readonly planner: Planner
  private readonly plan = new Plan()

  constructor(private readonly broker: Broker) {
    this.planner = new Planner(broker)
    this.run = new Run(broker.turn.arena)
    this.unsavedReceipts = new UnsavedReceipts(broker.journal)
    this.lastId = Math.max(0, Math.floor(broker.turn.wall) - ID_EPOCH) * IDS_A_MS
  }

  /** The plan is valid until the next publish. Permits apply if there is a `publisher`. */
  publish(message: Message, publisher?: Session): Plan {
    const { recentTopics, subscriptions } = this.broker
    const recent = recentTopics.find(message.topic)
    return this.route(message, publisher, recent, subscriptions.matching(message.topic, recent))
  }

  /** `publish`, for the packets of one read. The caller ends `run` before it does anything else. */
  receive(message: Message, publisher: Session, recent: RecentTopic | undefined): Plan {
    const { plan, run, broker } = this
    const audiences = broker.subscriptions.matching(message.topic, recent)
    if (run.resembles(message, audiences) && this.mayRepeat(message, publisher, recent)) this.repeat(message, recent)
    else if (this.route(message, publisher, recent, audiences).repeatable) run.open(message, audiences)
    return plan
  }

  /** Turns a message away unrouted. */
  refuse(message: Message, reason: DropReason, publisher?: Session): Plan {
    this.begin(message, publisher)
    return this.fail(reason)
  }

  /** What `publish` would do with a permitted message, hooks aside. Read the plan before the turn ends. */
  preview(message: Message): Plan {
    const plan = new Plan()
    this.broker.turn.begin()
    plan.reset(message, undefined)
    this.planner.plan(plan, this.planner.audiencesOf(message))
    for (const hop of plan.hops.slice(0, plan.hopCount)) {
      for (const delivery of plan.deliveriesOf(hop)) {
        delivery.fate ??= delivery.subscription.session.courier.forecast(hop.message, delivery.qos, delivery.tag)
      }
    }
    return plan
  }

  /** Makes a plan for this message alone, and carries it out. */
  private route(
    message: Message,
    publisher: Session | undefined,
    recent: RecentTopic | undefined,
    audiences: readonly Audience[],
  ): Plan {
    const { plan, planner, broker } = this
    const root = this.begin(message, publisher)
    if (publisher !== undefined && !this.permitted(publisher, message, recent)) return this.fail('denied')
    if (message.qos !== 0 && !broker.leased && message.origin.canRetry) return this.fail('cut-off')
    if (broker.hooks.publish !== undefined && !this.intercept(root)) return this.fail('hook')
    planner.plan(plan, root.message === message ? audiences : planner.audiencesOf(root.message))
    if (plan.failure !== undefined && plan.failure !== 'no-subscribers') return this.fail(plan.failure)
    for (let index = 0; index < plan.hopCount; index++) {
      const hop = plan.hops[index]
      if (index > 0 && !this.makeCopy(hop)) continue
      this.carryOut(hop)
      this.remember(hop.message, hop.message === message ? recent : broker.recentTopics.find(hop.message.topic), hop)
    }
    broker.turn.spent += plan.deliveryCount
    if (broker.events.routed.heard) broker.events.routed.emit(plan)
    return plan
  }

  /** Whether nothing that a plan leaves out could treat the message differently from the one before. */
  private mayRepeat(message: Message, publisher: Session, recent: RecentTopic | undefined): boolean {
    const { quota, events } = this.broker
    if (this.plan.stored && !quota.ample) return false
    return mayPublish(publisher.permits, message, recent) && !events.watches(message.topic, recent)
  }

  /** Carries the last plan out again, for the next message of its run. */
  private repeat(message: Message, recent: RecentTopic | undefined): void {
    const { plan, run } = this
    message.id = ++this.lastId
    run.add(message, plan)
    for (let index = 0; index < run.singleCount; index++) this.deliver(message, run.singles[index], undefined)
    this.remember(message, recent, plan.hops[0])
    this.broker.turn.spent += plan.deliveryCount
  }

  private begin(message: Message, publisher: Session | undefined): Hop {
    this.run.end()
    message.id = ++this.lastId
    message.receivedAt = this.broker.turn.wall
    return this.plan.reset(message, publisher)
  }

  private permitted(publisher: Session, message: Message, recent: RecentTopic | undefined): boolean {
    const { plan } = this
    const { authorizePublish } = this.broker.hooks
    if (authorizePublish !== undefined) {
      plan.verdict = authorizePublish(publisher, message)
      plan.repeatable = false
    }
    if (plan.verdict?.allowed ?? mayPublish(publisher.permits, message, recent)) return true
    plan.hops[0].detail = (plan.verdict ?? publisher.permits.explainPublish(message.topic)).why
    return false
  }

  /** False if a hook stopped the message. */
  private intercept(root: Hop): boolean {
    const { plan } = this
    const { id, receivedAt } = root.message
    plan.repeatable = false
    plan.interceptions = this.broker.hooks.publish?.(root.message)
    for (const { by, what, message, stop } of plan.interceptions ?? []) {
      if (message !== undefined) root.message = Object.assign(message, { id, receivedAt })
      if (!stop) continue
      root.detail = `${by}: ${what}`
      return false
    }
    return true
  }

  private fail(reason: DropReason): Plan {
    const { plan, broker } = this
    const root = plan.hops[0]
    root.failure = plan.failure = reason
    plan.repeatable = false
    if (broker.events.routed.heard) broker.events.routed.emit(plan)
    broker.noteDrop({ reason, count: 1, message: root.message, detail: root.detail })
    return plan
  }

  /** False if a route's copy could not be made. */
  private makeCopy({ message, parent, failure, target, detail }: Hop): boolean {
    if (failure !== 'hop-limit' && failure !== 'invalid-copy') {
      message.id = ++this.lastId
      return true
    }
    const which = `the copy to ${target}${detail === undefined ? '' : `: ${detail}`}`
    this.broker.noteDrop({ reason: failure, count: 1, message: parent?.message, detail: which })
    return false
  }

  private carryOut(hop: Hop): void {
    const { message } = hop
    const { deliveries } = this.plan
    if (message.retain) this.retain(hop)
    for (let index = hop.first; index < hop.end; index++) {
      const delivery = deliveries[index]
      const { subscription } = delivery
      if (subscription.sharedGroup !== undefined) subscription.sharedGroup.chosen(subscription)
      delivery.fate = this.deliver(message, delivery, delivery.fate)
    }
  }

  private deliver(message: Message, { subscription, qos, retain, tag }: Delivery, planned: Fate | undefined): Fate {
    const { session } = subscription
    const fate = planned ?? session.courier.deliver(message, qos, retain, tag)
    if (fate !== 'sent' && fate !== 'queued') this.missed(message, session, qos, fate)
    return fate
  }

  private remember(message: Message, recent: RecentTopic | undefined, { failure }: Hop): void {
    if (message.origin.kind === 'system') return
    if (failure !== undefined) this.broker.counters.drops['no-subscribers']++
    this.broker.recentTopics.note(message, recent, failure !== undefined)
  }

  private retain({ message, notRetained }: Hop): void {
    if (notRetained === undefined) this.broker.retained.set(message)
    else this.broker.noteDrop({ reason: notRetained, count: 1, message, detail: 'it was passed on, but not retained' })
  }

  /** Counts a delivery that failed, and disconnects a clean session that has missed a QoS 1 or 2 message. */
  missed(message: Message, session: Session, qos: QoS, reason: DropReason): void {
    this.broker.noteDrop({ reason, count: 1, message, session })
    if (reason === 'not-permitted' && this.broker.deadLetters.keepIfRevoked(session, message, qos))
      this.plan.stored = true
    const { connection, courier } = session
    if (qos === 0 || connection === undefined || (reason !== 'queue-full' && reason !== 'memory-full')) return
    // Nothing more is sent, so that the client sees an end and not a gap.
    courier.outlet = undefined
    const why = `${courier.queue.length} messages (${courier.queue.looseBytes} bytes) waited for it (${DROPS[reason].key})`
    this.broker.turn.later(() => connection.close(ending('slow-reader', why)))
  }
}

function mayPublish(permits: Permits, { topic, origin }: Message, recent: RecentTopic | undefined): boolean {
  if (recent !== undefined && recent.permittedBy === permits) return true
  const allowed = permits.mayPublish(topic)
  // Permits hold their client's names, which may be too long to keep for each topic.
  if (allowed && recent !== undefined && origin.brief === origin) recent.permittedBy = permits
  return allowed
}
