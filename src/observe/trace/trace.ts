import type { Broker } from '../../broker/broker.js'
import type { Connection } from '../../broker/connection.js'
import { DROPS } from '../../broker/drops.js'
import type { Drop } from '../../broker/events.js'
import type { Message } from '../../broker/message.js'
import type { Plan } from '../../broker/plan.js'
import type { Session } from '../../broker/session.js'
import type { Frame } from '../../mqtt/frame.js'
import type { QoS } from '../../mqtt/packet.js'
import { isFailure } from '../../mqtt/reasons.js'
import { Lately } from '../../pacing/lately.js'
import { isoTime } from '../../text/phrases.js'
import type { Topic } from '../../topics/topic.js'
import { subscriptionFacts } from '../history/facts.js'
import type { History } from '../history/history.js'
import { describeDelivery, describeMiss, describePlan, idOf, wasMade } from './describe.js'
import { type ClientFacts, type DeliveryFacts, type Facts, isProblem } from './lines.js'
import type { TraceOutlet } from './outlet.js'
import { describePacket, OutputCutter } from './packets.js'
import type { Selector } from './selector.js'

/** Parsing more than this for `--where` would hold up the broker. */
const MAX_WHERE_BYTES = 1024 * 1024
/** With JSON's escapes, more might not fit in a string. */
const MAX_PAYLOAD_BYTES = 64 * 1024 * 1024

interface Named {
  id: string
  topic: string
}

interface Unacknowledged extends Named {
  sentAt: number
}

/** One reader's view of the live flow. Each listener first decides, cheaply, whether there is anything to do. */
export class Trace {
  private readonly node: string
  private readonly stops: (() => void)[] = []
  /** The packet ids of the plan being carried out, in the order of its deliveries. */
  private readonly packetIds: number[] = []
  private packetIdCount = 0
  /** No larger than the sessions' windows. */
  private readonly unacknowledged = new Map<Session, Map<number, Unacknowledged>>()
  /** Shown messages that wait in a queue, with the ids that they were shown under. */
  private readonly followed = new Lately<number, string>()
  /** The delivery that was just answered with an error. Its drop comes next, and names no message. */
  private rejected: Unacknowledged | undefined
  private stamp = { wall: 0, time: '' }

  constructor(
    private readonly broker: Broker,
    private readonly selector: Selector,
    private readonly outlet: TraceOutlet,
  ) {
    this.node = broker.config.name
  }

  start(history: History): void {
    const { events } = this.broker
    const cares = (topic: Topic): boolean => this.selector.wantsTopic(topic)
    this.stops.push(
      events.routed.on((plan) => this.routed(plan), cares),
      events.dropped.on((drop) => this.dropped(drop)),
      history.happened.on((facts) => this.happened(facts)),
    )
    if (this.selector.packets) this.watchPackets()
    if (this.selector.problems) return
    this.stops.push(
      events.sent.on((session, message, qos, packetId, waited) => {
        if (waited) this.sentLater(session, message, qos, packetId)
        else if (qos !== 0) this.packetIds[this.packetIdCount++] = packetId
      }, cares),
      events.acknowledged.on((session, packetId, reason) => {
        if (this.unacknowledged.size > 0) this.acknowledged(session, packetId, reason)
      }),
      events.disconnected.on((_connection, session) => this.unacknowledged.delete(session)),
      events.subscribed.on((subscription) => this.happened(subscriptionFacts('subscribed', subscription))),
      events.unsubscribed.on((subscription) => {
        if (!subscription.session.ended) this.happened(subscriptionFacts('unsubscribed', subscription))
      }),
    )
  }

  stop(): void {
    for (const stop of this.stops.splice(0)) stop()
  }

  /** Runs for every message, and is kept small enough to be inlined. */
  private routed(plan: Plan): void {
    const sentCount = this.packetIdCount
    this.packetIdCount = 0
    if (this.selector.wantsTopic(plan.published.topic) || this.wantsLaterTopic(plan)) this.show(plan, sentCount)
  }

  private show(plan: Plan, sentCount: number): void {
    const { selector } = this
    if (selector.problems && !hasProblem(plan)) return
    const { message } = plan.hops[0]
    const wanted = selector.personal && !selector.wantsClient(message.origin) ? selector.wantsSession : undefined
    if (wanted ? !reaches(plan, wanted) : this.isChatter(message)) return
    if (!this.outlet.admits() || !this.passes(message)) return
    const lines = plan.via ? [this.showArrival(plan, plan.via, wanted)] : this.showTree(plan, wanted)
    if (selector.problems) return
    // The last packet ids are this plan's, so they are paired from the end.
    let sent = sentCount
    for (let index = plan.hopCount - 1; index >= 0; index--) {
      const hop = plan.hops[index]
      for (let each = hop.end - 1; each >= hop.first; each--) {
        const { subscription, qos, fate } = plan.deliveries[each]
        if (fate === 'queued') this.followed.set(hop.message.id, lines[index].id)
        if (fate !== 'sent' || qos === 0 || subscription.session.mirror) continue
        const packetId = this.packetIds[--sent]
        if (wanted?.(subscription.session) !== false) this.awaitAck(subscription.session, packetId, lines[index])
      }
    }
  }

  /** The tree is its first node's to show. This one tells what became of it here, under the same id. */
  private showArrival(plan: Plan, via: NonNullable<Plan['via']>, wanted?: (session: Session) => boolean): Named {
    const { message } = plan.hops[0]
    const named = { id: idOf(via.node, via), topic: message.topic.toString() }
    for (const delivery of plan.deliveriesOf(plan.hops[0])) {
      if (wanted?.(delivery.subscription.session) === false) continue
      const { filter, qos, ...view } = describeDelivery(delivery, message)
      const facts: DeliveryFacts = { type: 'delivery', ...named, ...view, from: message.origin.toJSON() }
      if (!this.selector.problems || isProblem(facts)) this.send(facts)
    }
    return named
  }

  private showTree(plan: Plan, wanted?: (session: Session) => boolean): Named[] {
    const lines = describePlan(plan, this.node, wanted)
    for (const line of lines) this.send(line)
    return lines
  }

  /** That of a plugin's rewrite, or of a route's copy. A copy from another node may be that of a wanted message. */
  private wantsLaterTopic({ hops, hopCount, published, via }: Plan): boolean {
    if (via !== undefined) return published.origin.kind === 'route' && this.selector.mayFeed(this.broker.config.routes)
    for (let index = hops[0].message === published ? 1 : 0; index < hopCount; index++) {
      if (wasMade(hops[index]) && this.selector.wantsTopic(hops[index].message.topic)) return true
    }
    return false
  }

  /** The broker's own `$SYS` messages show only when a filter asks for them. */
  private isChatter({ origin }: Message): boolean {
    return origin.kind === 'system' && this.selector.filters.length === 0
  }

  private passes(message: Message): boolean {
    const { where } = this.selector
    if (message.payloadSize > (where ? MAX_WHERE_BYTES : MAX_PAYLOAD_BYTES)) {
      this.outlet.skip()
      return false
    }
    return where === undefined || where(message.payload.toString())
  }

  /** Whether the trace tells what becomes of a message that waited, which may be older than the trace. */
  private follows(session: Session, message: Message): boolean {
    const { selector, followed } = this
    if (selector.personal && !selector.wantsSession(session) && !selector.wantsClient(message.origin)) return false
    if (followed.get(message.id) !== undefined) return this.outlet.admits()
    return (
      selector.wantsTopic(message.topic) && !this.isChatter(message) && this.outlet.admits() && this.passes(message)
    )
  }

  private idOf(message: Message): string {
    return this.followed.get(message.id) ?? idOf(this.node, message)
  }

  private sentLater(session: Session, message: Message, qos: QoS, packetId: number): void {
    if (!this.follows(session, message)) return
    const { backlog, turn } = this.broker
    const [id, topic] = [this.idOf(message), message.topic.toString()]
    const ms = Math.max(0, Math.round(turn.wall - message.receivedAt))
    const { clientId, bridge } = session
    const from = message.origin.toJSON()
    const facts: DeliveryFacts = { type: 'delivery', id, topic, clientId, bridge, outcome: 'sent', ms, from }
    // A replay holds the head of the queue, with a slot that is in no ledger.
    const { first } = session.courier.queue
    if (message.retain && first !== 0 && backlog.slots.ledger(first) === undefined) facts.retained = true
    this.send(facts)
    if (qos !== 0) this.awaitAck(session, packetId, { id, topic })
  }

  private awaitAck(session: Session, packetId: number, { id, topic }: Named): void {
    const waiting = this.unacknowledged.get(session) ?? new Map<number, Unacknowledged>()
    this.unacknowledged.set(session, waiting.set(packetId, { id, topic, sentAt: this.broker.turn.now }))
  }

  private acknowledged(session: Session, packetId: number, reason: number): void {
    const waiting = this.unacknowledged.get(session)
    const sent = waiting?.get(packetId)
    if (waiting === undefined || sent === undefined) return
    waiting.delete(packetId)
    if (waiting.size === 0) this.unacknowledged.delete(session)
    if (isFailure(reason)) this.rejected = sent
    if (isFailure(reason) || !this.outlet.admits()) return
    const ms = Math.round(10 * (this.broker.turn.now - sent.sentAt)) / 10
    const { clientId, bridge } = session
    this.send({ type: 'delivery', id: sent.id, topic: sent.topic, clientId, bridge, outcome: 'acknowledged', ms })
  }

  private dropped(drop: Drop): void {
    const { session, message, late, count } = drop
    const { rejected } = this
    this.rejected = undefined
    if (!late) return
    if (session && message) {
      if (!this.follows(session, message)) return
    } else if (!(rejected || this.selector.mayConcern(session)) || !this.outlet.admits()) return
    const which = rejected ? { id: rejected.id, topic: rejected.topic } : message && { id: this.idOf(message) }
    this.send({ ...describeMiss(drop, session, this.node), ...which, count: count > 1 ? count : undefined })
  }

  private happened(facts: ClientFacts): void {
    if (this.selector.wants(facts, facts) && this.outlet.admits()) this.send({ ...facts })
  }

  private watchPackets(): void {
    const { events } = this.broker
    const { selector } = this
    const cutter = new OutputCutter()
    const mayWant = (connection: Connection): boolean =>
      connection.clientId === undefined || selector.wantsClient(connection)
    const show = (connection: Connection, direction: 'in' | 'out', frame: Frame, end: number): void => {
      if (!this.outlet.admits()) return
      const facts = describePacket(connection, direction, frame, end)
      if (selector.wantsClient(facts)) this.send(facts)
    }
    this.stops.push(
      events.packetReceived.on((connection, frame) => {
        if (mayWant(connection)) show(connection, 'in', frame, frame.end)
      }),
      events.bytesSent.on((connection, bytes, start, end) => {
        if (mayWant(connection))
          cutter.cut(connection, bytes, start, end, (frame) => show(connection, 'out', frame, end))
      }),
    )
  }

  /** Stamps the object itself. */
  private send(facts: Facts): void {
    const { turn } = this.broker
    turn.begin()
    if (turn.wall !== this.stamp.wall) this.stamp = { wall: turn.wall, time: isoTime(turn.wall) }
    this.outlet.send(Object.assign(facts, { time: this.stamp.time, node: this.node }))
  }
}

function reaches({ deliveries, deliveryCount }: Plan, wanted: (session: Session) => boolean): boolean {
  for (let index = 0; index < deliveryCount; index++) if (wanted(deliveries[index].subscription.session)) return true
  return false
}

function hasProblem({ failure, hops, hopCount, deliveries, deliveryCount }: Plan): boolean {
  // A retained message that nobody wants yet has done its job.
  if (failure !== undefined && !(failure === 'no-subscribers' && hops[0].message.retain)) return true
  for (let index = 0; index < hopCount; index++) if (!wasMade(hops[index]) || hops[index].notRetained) return true
  for (let index = 0; index < deliveryCount; index++) {
    const { fate } = deliveries[index]
    if (fate !== undefined && fate !== 'sent' && fate !== 'queued' && !DROPS[fate].expected) return true
  }
  return false
}
