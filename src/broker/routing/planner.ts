import { lowerQos, publishHeader } from '../../mqtt/packet.js'
import type { DropReason, Fate } from '../model/drops.js'
import type { Message } from '../model/message.js'
import type { DeliveryOptions } from '../model/subscription-options.js'
import type { Turn } from '../runtime/turn.js'
import type { Quota } from '../session/quota.js'
import type { FilterSubscribers } from '../subscription/filter-subscribers.js'
import type { Subscription } from '../subscription/subscription.js'
import type { Subscriptions } from '../subscription/subscriptions.js'
import type { Delivery, Hop, MergedOptions, Plan } from './plan.js'
import type { RecentTopics } from './recent-topics.js'
import type { RetainedMessages } from './retained.js'
import type { Route } from './route.js'

/** Cycles are refused at load. These two guard against what that check cannot see, and against chains that fan out. */
const MAX_HOPS = 64
const MAX_COPIES = 10_000
/** What making a plan counts for in a turn's work, where a delivery counts one. */
const PLAN_COST = 8

export interface PlannerContext {
  readonly quota: Pick<Quota, 'nearlyEmpty' | 'refusalToStore' | 'refusalToStoreFor' | 'storeFailure'>
  readonly recentTopics: RecentTopics
  readonly retained: Pick<RetainedMessages, 'refusal'>
  readonly subscriptions: Pick<Subscriptions, 'matching'>
  readonly turn: Turn
}

/** Works out who would get a message. It changes nothing, so `route-test` and real delivery share it. */
export class Planner {
  /** The copies of the message being planned, by the hash of their target topic. */
  private readonly copies = new Map<number, Hop>()

  constructor(private readonly context: PlannerContext) {}

  /** Fills in a plan whose first hop holds the message. `matches` are the subscribers of the filters that its topic matches. */
  plan(plan: Plan, matches: readonly FilterSubscribers[]): void {
    let retains = false
    for (let index = 0; index < plan.hopCount; index++) {
      const hop = plan.hops[index]
      if (hop.failure !== undefined) continue
      this.match(plan, hop, index === 0 ? matches : this.matchesOf(hop.message))
      if (hop.message.retain) retains = true
    }
    if (retains || (plan.stored && !this.context.quota.nearlyEmpty)) this.admit(plan)
    if (plan.deliveryCount === 0) plan.failure ??= 'no-subscribers'
  }

  matchesOf({ topic }: Message): readonly FilterSubscribers[] {
    return this.context.subscriptions.matching(topic, this.context.recentTopics.find(topic))
  }

  private match(plan: Plan, hop: Hop, matches: readonly FilterSubscribers[]): void {
    const { message } = hop
    const count = matches.length
    let matched: Route[] | undefined
    hop.first = plan.deliveryCount
    this.context.turn.spent += PLAN_COST + count
    for (let index = 0; index < count; index++) {
      const { unshared, groups, routes } = matches[index]
      if (Array.isArray(unshared)) {
        for (let each = 0; each < unshared.length; each++) this.offer(plan, hop, unshared[each], count > 1)
      } else if (unshared !== undefined) this.offer(plan, hop, unshared, count > 1)
      if (groups !== undefined) {
        plan.repeatable = false
        for (const group of groups.values()) this.offer(plan, hop, group.choose(message.topic, message.qos), false)
      }
      if (routes !== undefined) matched = matched?.concat(routes) ?? routes
    }
    hop.end = plan.deliveryCount
    if (matched !== undefined) this.copy(plan, hop, matched)
    else if (hop.end === hop.first) hop.failure = 'no-subscribers'
  }

  private offer(plan: Plan, hop: Hop, subscription: Subscription, mayOverlap: boolean): void {
    const { message } = hop
    const { session } = subscription
    // A large session's subscriptions are removed over several turns after it ends.
    if (session.ended) return
    const qos = lowerQos(message.qos, subscription.qos) // [MQTT-3.8.4-8]
    const retain = message.retain && subscription.retainAsPublished // [MQTT-3.3.1-12] [MQTT-3.3.1-13]
    const fate = subscription.guarded || subscription.noLocal ? exclusion(subscription, message) : undefined
    if (subscription.guarded || fate !== undefined) plan.repeatable = false
    if (qos !== 0 && session.stored && (fate === undefined || becomesDeadLetter(subscription, fate))) plan.stored = true
    // A `$local` and a plain subscription share a filter, so even a single match can hold a session twice.
    if (mayOverlap || session.hasLocal) {
      const earlier = subscription.group === undefined ? earlierDelivery(plan, hop, subscription) : undefined
      if (earlier !== undefined) return fate === undefined ? merge(earlier, { subscription, qos, retain }) : undefined
      if (subscription.group === undefined) session.deliveryIndex = plan.deliveryCount
    }
    plan.addDelivery(subscription, qos, retain, fate)
  }

  /** Makes one copy for each target topic, with the highest QoS and retain flag of the routes that lead to it. */
  private copy(plan: Plan, parent: Hop, routes: Route[]): void {
    const { message } = parent
    const first = plan.hopCount
    plan.repeatable = false
    for (const route of routes) {
      let hop = plan.addHop(parent, route)
      route.name(message.topic, hop.target, this.context.turn.arena)
      if (routes.length > 1) hop = this.deduplicate(hop, plan)
      const qos = lowerQos(message.qos, route.config.maxQos)
      if (qos > hop.qos) hop.qos = qos
      hop.retain ||= message.retain && route.config.retain
      if (plan.hopCount > MAX_COPIES) break
    }
    if (routes.length > 1) this.copies.clear()
    for (let index = first; index < plan.hopCount; index++) this.compose(plan.hops[index], message, index)
  }

  /** Returns an earlier hop with the same target, and removes `last` from the plan. If there is none, returns `last`. */
  private deduplicate(last: Hop, plan: Plan): Hop {
    const { copies } = this
    let key = last.target.hash
    while (copies.get(key)?.target.equals(last.target) === false) key++
    const earlier = copies.get(key)
    if (earlier === undefined) copies.set(key, last)
    else plan.hopCount--
    return earlier ?? last
  }

  private compose(hop: Hop, source: Message, index: number): void {
    const fault = (hop.route as Route).fault(hop.target)
    const { message } = hop
    const { arena } = this.context.turn
    if (hop.depth > MAX_HOPS || index >= MAX_COPIES) hop.failure = 'hop-limit'
    else if (
      fault !== undefined ||
      !message.compose(source, hop.target, publishHeader(hop.qos, hop.retain), source.v5, arena)
    ) {
      hop.failure = 'invalid-copy'
      hop.detail = fault ?? 'it is larger than MQTT allows'
    }
    message.origin = source.origin.viaRoute
    message.receivedAt = source.receivedAt
    this.context.turn.spent += (source.end - source.start + hop.target.size) >> 6
  }

  /**
   * Checks that everything to be stored fits. If not, a publisher that can retry is refused outright,
   * so that nobody gets the message twice. Other messages go to the recipients that have room.
   */
  private admit(plan: Plan): void {
    const { quota, retained } = this.context
    const { qos, origin } = plan.hops[0].message
    const canRetry = qos !== 0 && origin.canRetry
    plan.repeatable = false
    for (let index = 0; index < plan.hopCount; index++) {
      const hop = plan.hops[index]
      if (hop.failure !== undefined && hop.failure !== 'no-subscribers') continue
      if (hop.message.retain) {
        hop.notRetained = retained.refusal(hop.message)
        if (hop.notRetained !== undefined && canRetry) return this.refuse(plan, hop.notRetained, undefined)
        plan.stored ||= hop.notRetained === undefined && origin.kind !== 'system'
      }
      for (let each = hop.first; each < hop.end; each++) {
        const delivery = plan.deliveries[each]
        const { session } = delivery.subscription
        if (delivery.qos === 0 || !session.stored) continue
        const noRoom = becomesDeadLetter(delivery.subscription, delivery.fate) ? quota.refusalToStore() : undefined
        if (noRoom !== undefined && canRetry) return this.refuse(plan, noRoom, session.clientId)
        if (delivery.fate !== undefined) continue
        delivery.fate = quota.refusalToStoreFor(session.deliveryQueue)
        // A connection has at most one will, so wills can wait in memory for the store to recover.
        if (delivery.fate === 'store-failing' && origin.kind === 'will') delivery.fate = undefined
        if (delivery.fate !== undefined && canRetry) return this.refuse(plan, delivery.fate, session.clientId)
      }
    }
  }

  private refuse(plan: Plan, reason: DropReason, recipient: string | undefined): void {
    const root = plan.hops[0]
    root.failure = plan.failure = reason
    root.notRetained = undefined
    root.detail =
      reason === 'store-failing' ? this.context.quota.storeFailure : recipient && `it would be queued for ${recipient}`
    root.end = plan.deliveryCount = 0
    plan.hopCount = 1
    plan.stored = false
  }
}

/** See `DeadLetters.keepIfRevoked`. */
const becomesDeadLetter = ({ revoked, session }: Subscription, fate: Fate | undefined): boolean =>
  fate === 'not-permitted' && revoked && session.passport !== undefined

function exclusion(subscription: Subscription, message: Message): DropReason | undefined {
  if (subscription.excludes(message)) return 'no-local'
  return subscription.guarded && !subscription.session.permits.mayReceive(message.topic) ? 'not-permitted' : undefined
}

/** `deliveryIndex` may be left over from an earlier message, so it counts only if that delivery is for this session. */
function earlierDelivery(plan: Plan, hop: Hop, { session }: Subscription): Delivery | undefined {
  const index = session.deliveryIndex
  if (index < hop.first || index >= plan.deliveryCount) return undefined
  const delivery = plan.deliveries[index]
  return delivery.subscription.session === session && delivery.subscription.group === undefined ? delivery : undefined
}

/** Overlapping filters give one copy, at the highest QoS, with every identifier. [MQTT-3.3.4-2] [MQTT-3.3.4-4] */
function merge(
  delivery: Delivery,
  { subscription, qos, retain }: Pick<Delivery, 'subscription' | 'qos' | 'retain'>,
): void {
  const alone = delivery.fate !== undefined
  delivery.options = alone ? subscription.deliveryOptions : mergeOptions(delivery, subscription.deliveryOptions)
  delivery.retain = retain || (!alone && delivery.retain)
  delivery.fate = undefined
  if (!alone && qos <= delivery.qos) return
  delivery.qos = qos
  delivery.subscription = subscription
}

/** Copies a delivery's options once and then extends them: a copy for each filter would take quadratic time. */
function mergeOptions(delivery: Delivery, other: DeliveryOptions | undefined): DeliveryOptions | undefined {
  const { options } = delivery
  if (options === undefined || other === undefined) return options ?? other
  if (options !== delivery.mergedOptions)
    delivery.mergedOptions = { identifiers: [...options.identifiers], trusted: options.trusted }
  const merged = delivery.mergedOptions as MergedOptions
  merged.identifiers.push(...other.identifiers)
  merged.trusted ||= other.trusted
  return merged
}
