import type { QoS } from '../mqtt/packet.js'
import type { Broker } from './broker.js'
import { DROPS, type DropReason } from './drops.js'
import { ending } from './endings.js'
import type { Message } from './message.js'
import { type Hop, Plan } from './plan.js'
import { Planner } from './planner.js'
import type { Session } from './session.js'

/** Ids start from the time, at a rate that no broker keeps up for its whole life, so they rise across restarts. */
const ID_EPOCH = Date.UTC(2025, 0)
const IDS_A_MS = 2048

/** The one way in for every message: permit, hooks, plan, deliver. Not re-entrant: see `Turn.later`. */
export class Router {
  lastId: number
  private readonly planner: Planner
  private readonly plan = new Plan()

  constructor(private readonly broker: Broker) {
    this.planner = new Planner(broker)
    this.lastId = Math.max(0, Math.floor(broker.turn.wall) - ID_EPOCH) * IDS_A_MS
  }

  /** The plan is valid until the next publish. Permits apply if there is a `publisher`. */
  publish(message: Message, publisher?: Session): Plan {
    const { plan, broker } = this
    const root = this.begin(message, publisher)
    if (publisher !== undefined && !this.permitted(plan, publisher, message)) return this.fail('denied')
    if (message.qos !== 0 && !broker.leased && message.origin.canRetry) return this.fail('cut-off')
    if (broker.hooks.publish !== undefined && !this.intercept(plan, root)) return this.fail('hook')
    this.planner.plan(plan)
    if (plan.failure !== undefined && plan.failure !== 'no-subscribers') return this.fail(plan.failure)
    for (let index = 0; index < plan.hopCount; index++) this.carryOut(plan, plan.hops[index])
    broker.turn.spent += plan.deliveryCount
    if (broker.events.routed.heard) broker.events.routed.emit(plan)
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
    this.planner.plan(plan)
    for (const hop of plan.hops.slice(0, plan.hopCount)) {
      for (const delivery of plan.deliveriesOf(hop)) {
        delivery.fate ??= delivery.subscription.session.courier.forecast(hop.message, delivery.qos, delivery.tag)
      }
    }
    return plan
  }

  private begin(message: Message, publisher: Session | undefined): Hop {
    message.id = ++this.lastId
    message.receivedAt = this.broker.turn.wall
    return this.plan.reset(message, publisher)
  }

  private permitted(plan: Plan, publisher: Session, message: Message): boolean {
    const { authorizePublish } = this.broker.hooks
    if (authorizePublish !== undefined) plan.verdict = authorizePublish(publisher, message)
    if (plan.verdict === undefined ? publisher.permits.mayPublish(message.topic) : plan.verdict.allowed) return true
    plan.hops[0].detail = (plan.verdict ?? publisher.permits.explainPublish(message.topic)).why
    return false
  }

  /** False if a hook stopped the message. */
  private intercept(plan: Plan, root: Hop): boolean {
    const { id, receivedAt } = root.message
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
    if (broker.events.routed.heard) broker.events.routed.emit(plan)
    broker.noteDrop({ reason, count: 1, message: root.message, detail: root.detail })
    return plan
  }

  private carryOut(plan: Plan, hop: Hop): void {
    const { broker } = this
    const { message, failure } = hop
    if (hop.parent !== undefined) {
      if (failure === 'hop-limit' || failure === 'invalid-copy') {
        const detail = `the copy to ${hop.target}${hop.detail === undefined ? '' : `: ${hop.detail}`}`
        return broker.noteDrop({ reason: failure, count: 1, message: hop.parent.message, detail })
      }
      message.id = ++this.lastId
    }
    if (message.retain) this.retain(hop)
    const { deliveries } = plan
    for (let index = hop.first; index < hop.end; index++) {
      const delivery = deliveries[index]
      const { subscription } = delivery
      if (subscription.sharedGroup !== undefined) subscription.sharedGroup.chosen(subscription)
      const { session } = subscription
      const fate = delivery.fate ?? session.courier.deliver(message, delivery.qos, delivery.retain, delivery.tag)
      delivery.fate = fate
      if (fate !== 'sent' && fate !== 'queued') this.missed(message, session, delivery.qos, fate)
    }
    if (message.origin.kind === 'system') return
    if (failure !== undefined) broker.counters.drops['no-subscribers']++
    broker.recentTopics.note(message, failure !== undefined)
  }

  private retain({ message, notRetained }: Hop): void {
    if (notRetained === undefined) this.broker.retained.set(message)
    else this.broker.noteDrop({ reason: notRetained, count: 1, message, detail: 'it was passed on, but not retained' })
  }

  /** Counts a delivery that failed, and disconnects a clean session that has missed a QoS 1 or 2 message. */
  missed(message: Message, session: Session, qos: QoS, reason: DropReason): void {
    this.broker.noteDrop({ reason, count: 1, message, session })
    const { connection, courier } = session
    if (qos === 0 || connection === undefined || (reason !== 'queue-full' && reason !== 'memory-full')) return
    // Nothing more is sent, so that the client sees an end and not a gap.
    courier.outlet = undefined
    const why = `${courier.queue.length} messages (${courier.queue.looseBytes} bytes) waited for it (${DROPS[reason].key})`
    this.broker.turn.later(() => connection.close(ending('slow-reader', why)))
  }
}
