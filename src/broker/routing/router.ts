import type { Permits } from '../../auth/access.js'
import type { QoS } from '../../mqtt/packet.js'
import { mayBeBirthOrDeath } from '../../payload/sparkplug/topic.js'
import type { DeadLetters } from '../dead-letters/dead-letters.js'
import type { Events } from '../events.js'
import type { Counters } from '../model/counters.js'
import { DROPS, type DropReason, type Fate } from '../model/drops.js'
import { ending } from '../model/endings.js'
import type { Message } from '../model/message.js'
import type { DeliveryOptions } from '../model/subscription-options.js'
import type { ClusterPort } from '../ports/cluster.js'
import type { Hooks } from '../ports/hooks.js'
import type { RecorderPort } from '../ports/recorder.js'
import type { MessageIds } from '../runtime/message-ids.js'
import type { Session } from '../session/session.js'
import type { FilterSubscribers } from '../subscription/filter-subscribers.js'
import type { DropReporter } from './drop-reporter.js'
import { type Delivery, type Hop, Plan } from './plan.js'
import { Planner, type PlannerContext } from './planner.js'
import { PublishBatch } from './publish-batch.js'
import type { RecentTopic } from './recent-topics.js'
import type { RetainedMessages } from './retained.js'

export interface RouterContext extends PlannerContext {
  readonly cluster: ClusterPort
  readonly counters: Counters
  readonly deadLetters: Pick<DeadLetters, 'keepIfRevoked'>
  readonly drops: DropReporter
  readonly events: Pick<Events, 'birthOrDeath' | 'routed' | 'watches'>
  readonly hooks: Pick<Hooks, 'authorizePublish' | 'publish'>
  readonly ids: MessageIds
  readonly recorder: RecorderPort<Plan, Session> | undefined
  readonly retained: Pick<RetainedMessages, 'refusal' | 'set'>
}

export interface PublishReader {
  /** Returns where it stopped. */
  readPackets(bytes: Buffer, start: number, end: number): number
}

/** Routes a published message: permits, hooks, plan, delivery. Not re-entrant: use `Turn.later` to publish from inside it. */
export class Router {
  private readonly batch: PublishBatch
  private readonly planner: Planner
  private readonly plan = new Plan()

  constructor(private readonly context: RouterContext) {
    this.planner = new Planner(context)
    this.batch = new PublishBatch(
      context.turn.arena,
      (packets, firstId) => context.recorder?.batched(this.plan, packets, firstId) === true,
    )
  }

  /** The plan is valid until the next publish. Permits apply if there is a `publisher`. */
  publish(message: Message, publisher?: Session): Plan {
    const { recentTopics, subscriptions } = this.context
    const recent = recentTopics.find(message.topic)
    return this.route(message, publisher, recent, subscriptions.matching(message.topic, recent))
  }

  /** Lets the reader pass consecutive PUBLISH packets to `receive`, then sends the open batch, even if the reader throws. */
  inBatch(reader: PublishReader, bytes: Buffer, start: number, end: number): number {
    try {
      return reader.readPackets(bytes, start, end)
    } finally {
      this.batch.end()
    }
  }

  /** `publish`, for the packets that are read within `inBatch`. */
  receive(message: Message, publisher: Session, recent: RecentTopic | undefined): Plan {
    const { plan, batch, context } = this
    const matches = context.subscriptions.matching(message.topic, recent)
    if (batch.resembles(message, matches) && this.mayRepeat(message, publisher, recent)) this.repeat(message, recent)
    else if (this.route(message, publisher, recent, matches).repeatable) batch.open(message, matches)
    return plan
  }

  /** Drops a message without routing it. */
  refuse(message: Message, reason: DropReason, publisher?: Session): Plan {
    this.begin(message, publisher)
    return this.fail(reason)
  }

  /** What `publish` would do with a permitted message, hooks aside. Read the plan before the turn ends. */
  preview(message: Message): Plan {
    const plan = new Plan()
    plan.reset(message, undefined)
    this.planner.plan(plan, this.planner.matchesOf(message))
    for (const hop of plan.hops.slice(0, plan.hopCount)) {
      for (const delivery of plan.deliveriesOf(hop)) {
        delivery.fate ??= delivery.subscription.session.deliveryQueue.forecast(
          hop.message,
          delivery.qos,
          delivery.options,
        )
      }
    }
    return plan
  }

  /** Makes a plan for this message alone, and carries it out. */
  private route(
    message: Message,
    publisher: Session | undefined,
    recent: RecentTopic | undefined,
    matches: readonly FilterSubscribers[],
  ): Plan {
    const { plan, planner, context } = this
    const root = this.begin(message, publisher)
    if (publisher !== undefined && !this.permitted(publisher, message, recent)) return this.fail('denied')
    if (message.qos !== 0 && !context.cluster.leased && message.origin.canRetry) return this.fail('cut-off')
    if (context.hooks.publish !== undefined && !this.intercept(root)) return this.fail('hook')
    planner.plan(plan, root.message === message ? matches : planner.matchesOf(root.message))
    if (plan.failure !== undefined && plan.failure !== 'no-subscribers') return this.fail(plan.failure)
    const recorded = context.recorder?.admits(plan) === true
    for (let index = 0; index < plan.hopCount; index++) {
      const hop = plan.hops[index]
      if (index > 0 && !this.makeCopy(hop)) continue
      hop.message.recorded = recorded
      this.execute(hop)
      this.recordTopic(
        hop.message,
        hop.message === message ? recent : context.recentTopics.find(hop.message.topic),
        hop,
      )
    }
    context.turn.spent += plan.deliveryCount
    if (recorded) context.recorder?.routed(plan)
    if (context.events.routed.heard) context.events.routed.emit(plan)
    return plan
  }

  /** Whether the last plan may be reused. Checks what a plan does not cover: quota, permits and event listeners. */
  private mayRepeat(message: Message, publisher: Session, recent: RecentTopic | undefined): boolean {
    const { quota, events } = this.context
    if (this.plan.stored && !quota.nearlyEmpty) return false
    return mayPublish(publisher.permits, message, recent) && !events.watches(message.topic, recent)
  }

  /** Reuses the last plan for the next message of its batch. */
  private repeat(message: Message, recent: RecentTopic | undefined): void {
    const { plan, batch } = this
    this.context.ids.assign(message)
    batch.add(message, plan)
    if (batch.oneByOne) this.deliverSingles(message)
    this.recordTopic(message, recent, plan.hops[0])
    this.context.turn.spent += plan.deliveryCount
  }

  private deliverSingles(message: Message): void {
    const { plan, batch } = this
    const { singles, singleCount } = batch
    const { recorder } = this.context
    message.recorded = recorder?.admits(plan) === true
    let allSent = true
    for (let index = 0; index < singleCount; index++) {
      const delivery = singles[index]
      delivery.fate = this.deliver(message, delivery, undefined)
      if (delivery.fate !== 'sent') allSent = false
    }
    if (!message.recorded) return
    batch.recorded = true
    recorder?.repeated(plan, allSent)
  }

  private begin(message: Message, publisher: Session | undefined): Hop {
    this.batch.end()
    this.context.ids.assign(message)
    message.receivedAt = this.context.turn.wall
    return this.plan.reset(message, publisher)
  }

  private permitted(publisher: Session, message: Message, recent: RecentTopic | undefined): boolean {
    const { plan } = this
    const { authorizePublish } = this.context.hooks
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
    plan.interceptions = this.context.hooks.publish?.(root.message)
    for (const { by, what, message, stop } of plan.interceptions ?? []) {
      if (message !== undefined) root.message = Object.assign(message, { id, receivedAt })
      if (!stop) continue
      root.detail = `${by}: ${what}`
      return false
    }
    return true
  }

  private fail(reason: DropReason): Plan {
    const { plan, context } = this
    const root = plan.hops[0]
    root.failure = plan.failure = reason
    plan.repeatable = false
    if (context.recorder?.admits(plan)) context.recorder.routed(plan)
    if (context.events.routed.heard) context.events.routed.emit(plan)
    context.drops.report({ reason, count: 1, message: root.message, detail: root.detail })
    return plan
  }

  /** False if a route's copy could not be made. */
  private makeCopy({ message, parent, failure, target, detail }: Hop): boolean {
    if (failure !== 'hop-limit' && failure !== 'invalid-copy') {
      this.context.ids.assign(message)
      return true
    }
    const which = `the copy to ${target}${detail === undefined ? '' : `: ${detail}`}`
    this.context.drops.report({ reason: failure, count: 1, message: parent?.message, detail: which })
    return false
  }

  private execute(hop: Hop): void {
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

  /** Delivers a message that another node has routed already, so that no permit of its publisher, hook or route applies. */
  deliverRouted(
    message: Message,
    session: Session,
    qos: QoS,
    retain: boolean,
    options: DeliveryOptions | undefined,
  ): Fate {
    const permitted = options?.trusted === true || session.permits.mayReceive(message.topic)
    const fate = permitted ? session.deliveryQueue.deliver(message, qos, retain, options) : 'not-permitted'
    if (fate !== 'sent' && fate !== 'queued') this.deliveryFailed(message, session, qos, fate)
    return fate
  }

  private deliver(message: Message, { subscription, qos, retain, options }: Delivery, planned: Fate | undefined): Fate {
    const { session } = subscription
    const fate = planned ?? session.deliveryQueue.deliver(message, qos, retain, options)
    if (fate !== 'sent' && fate !== 'queued') this.deliveryFailed(message, session, qos, fate)
    return fate
  }

  private recordTopic(message: Message, recent: RecentTopic | undefined, { failure }: Hop): void {
    if (message.origin.kind === 'system') return
    if (failure !== undefined) this.context.counters.drops['no-subscribers']++
    this.context.recentTopics.note(message, recent, failure !== undefined)
    if (recent === undefined ? mayBeBirthOrDeath(message.topic) : recent.birthOrDeath)
      this.context.events.birthOrDeath.emit(message)
  }

  private retain({ message, notRetained }: Hop): void {
    if (notRetained === undefined) this.context.retained.set(message)
    else
      this.context.drops.report({
        reason: notRetained,
        count: 1,
        message,
        detail: 'it was passed on, but not retained',
      })
  }

  /** Counts a delivery that failed, and disconnects a clean session that has missed a QoS 1 or 2 message. */
  private deliveryFailed(message: Message, session: Session, qos: QoS, reason: DropReason): void {
    this.context.drops.report({ reason, count: 1, message, session })
    if (reason === 'not-permitted' && this.context.deadLetters.keepIfRevoked(session, message, qos))
      this.plan.stored = true
    const { connection, deliveryQueue } = session
    if (qos === 0 || connection === undefined || (reason !== 'queue-full' && reason !== 'memory-full')) return
    // Nothing more is sent, so that the client sees an end and not a gap.
    deliveryQueue.detach()
    const why = `${deliveryQueue.queued.messages} messages (${deliveryQueue.queued.memoryBytes} bytes) waited for it (${DROPS[reason].key})`
    this.context.turn.later(() => connection.close(ending('slow-reader', why)))
  }
}

function mayPublish(permits: Permits, { topic, origin }: Message, recent: RecentTopic | undefined): boolean {
  if (recent !== undefined && recent.permittedBy === permits) return true
  const allowed = permits.mayPublish(topic)
  // Permits hold their client's names, which may be too long to keep for each topic.
  if (allowed && recent !== undefined && origin.brief === origin) recent.permittedBy = permits
  return allowed
}
