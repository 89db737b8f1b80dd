import type { Broker, Connection, Drop, Plan, Session } from '../../broker/index.js'
import type { Message } from '../../broker/model/message.js'
import type { Signal } from '../../broker/ports/signal.js'
import type { Frame } from '../../mqtt/frame.js'
import type { QoS } from '../../mqtt/packet.js'
import { isFailure } from '../../mqtt/reasons.js'
import { BoundedCache } from '../../pacing/bounded-cache.js'
import { isoTime } from '../../text/phrases.js'
import type { Topic } from '../../topics/topic.js'
import {
  describeDelivery,
  describeMiss,
  describePlan,
  hasProblem,
  idOf,
  isRetainedReplay,
  tenthsOf,
  wasMade,
} from './describe.js'
import { type BrokerFacts, type ClientFacts, type DeliveryFacts, type Facts, isProblem } from './lines.js'
import { describePacket, OutputSplitter } from './packets.js'
import { concernsOf, type TraceSelector } from './selector.js'
import type { TraceWriter } from './writer.js'

/** With JSON's escapes, a larger payload might not fit in a string. */
const MAX_PAYLOAD_BYTES = 64 * 1024 * 1024

interface MessageRef {
  id: string
  topic: string
}

interface AwaitedAck extends MessageRef {
  sentAt: number
}

/** One reader's live trace. Each listener first checks cheaply whether the event is wanted. */
export class Trace {
  private readonly node: string
  private readonly stops: (() => void)[] = []
  /** The packet ids of the plan being carried out, in the order of its deliveries. */
  private readonly packetIds: number[] = []
  private packetIdCount = 0
  /** Bounded by the sessions' inflight windows. */
  private readonly unacknowledged = new Map<Session, Map<number, AwaitedAck>>()
  /** Messages that were shown and are still queued, with the ids that they were shown under. */
  private readonly followed = new BoundedCache<number, string>()
  /** The delivery that the client just rejected. Its drop event comes next, and does not name the message. */
  private rejected: AwaitedAck | undefined
  private stamp = { wall: 0, time: '' }

  constructor(
    private readonly broker: Broker,
    private readonly selector: TraceSelector,
    private readonly writer: TraceWriter,
  ) {
    this.node = broker.config.name
  }

  start(happened: Signal<[facts: ClientFacts | BrokerFacts]>): void {
    const { events } = this.broker
    const cares = (topic: Topic): boolean => this.selector.wantsTopic(topic)
    this.stops.push(
      events.routed.on((plan) => this.routed(plan), cares),
      events.dropped.on((drop) => this.dropped(drop)),
      happened.on((facts) => this.happened(facts)),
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
    const wanted = selector.followsClient && !selector.wantsClient(message.origin) ? selector.wantsSession : undefined
    if (wanted ? !reaches(plan, wanted) : this.isHiddenSysMessage(message)) return
    if (!this.writer.admits() || !this.fits(message)) return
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

  /**
   * For a forwarded message, the publisher's node shows the tree. This node reports its deliveries under the same id.
   */
  private showArrival(plan: Plan, via: NonNullable<Plan['via']>, wanted?: (session: Session) => boolean): MessageRef {
    const { message } = plan.hops[0]
    const ref = { id: idOf(via.node, via), topic: message.topic.toString() }
    for (const delivery of plan.deliveriesOf(plan.hops[0])) {
      if (wanted?.(delivery.subscription.session) === false) continue
      const { filter, qos, ...view } = describeDelivery(delivery, message)
      const facts: DeliveryFacts = { type: 'delivery', ...ref, ...view, from: message.origin.toJSON() }
      if (!this.selector.problems || isProblem(facts)) this.send(facts)
    }
    return ref
  }

  private showTree(plan: Plan, wanted?: (session: Session) => boolean): MessageRef[] {
    const lines = describePlan(plan, this.node, wanted)
    for (const line of lines) this.send(line)
    return lines
  }

  /** Checks the topics of a plugin's rewrite and of routes' copies. A forwarded copy may stem from a wanted message. */
  private wantsLaterTopic({ hops, hopCount, published, via }: Plan): boolean {
    if (via !== undefined) return published.origin.kind === 'route' && this.selector.mayFeed(this.broker.config.routes)
    for (let index = hops[0].message === published ? 1 : 0; index < hopCount; index++) {
      if (wasMade(hops[index]) && this.selector.wantsTopic(hops[index].message.topic)) return true
    }
    return false
  }

  /** The broker's own `$SYS` messages show only when a filter asks for them. */
  private isHiddenSysMessage({ origin }: Message): boolean {
    return origin.kind === 'system' && this.selector.filters.length === 0
  }

  private fits(message: Message): boolean {
    const fits = message.payloadSize <= MAX_PAYLOAD_BYTES
    if (!fits) this.writer.skip()
    return fits
  }

  /** Whether the trace reports on a queued message, which may be older than the trace. */
  private follows(session: Session, message: Message): boolean {
    const { selector, followed } = this
    if (selector.followsClient && !selector.wantsSession(session) && !selector.wantsClient(message.origin)) return false
    if (followed.get(message.id) !== undefined) return this.writer.admits()
    return (
      selector.wantsTopic(message.topic) &&
      !this.isHiddenSysMessage(message) &&
      this.writer.admits() &&
      this.fits(message)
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
    if (isRetainedReplay(backlog, session, message)) facts.retained = true
    this.send(facts)
    if (qos !== 0) this.awaitAck(session, packetId, { id, topic })
  }

  private awaitAck(session: Session, packetId: number, { id, topic }: MessageRef): void {
    const waiting = this.unacknowledged.get(session) ?? new Map<number, AwaitedAck>()
    this.unacknowledged.set(session, waiting.set(packetId, { id, topic, sentAt: this.broker.turn.now }))
  }

  private acknowledged(session: Session, packetId: number, reason: number): void {
    const waiting = this.unacknowledged.get(session)
    const sent = waiting?.get(packetId)
    if (waiting === undefined || sent === undefined) return
    waiting.delete(packetId)
    if (waiting.size === 0) this.unacknowledged.delete(session)
    if (isFailure(reason)) this.rejected = sent
    if (isFailure(reason) || !this.writer.admits()) return
    const ms = (tenthsOf(this.broker.turn.now) - tenthsOf(sent.sentAt)) / 10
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
    } else if (!(rejected || this.selector.mayConcern(session && concernsOf(session))) || !this.writer.admits()) return
    const which = rejected ? { id: rejected.id, topic: rejected.topic } : message && { id: this.idOf(message) }
    this.send({ ...describeMiss(drop, session, this.node), ...which, count: count > 1 ? count : undefined })
  }

  private happened(facts: ClientFacts | BrokerFacts): void {
    if (this.selector.wants(facts, facts) && this.writer.admits()) this.send({ ...facts })
  }

  private watchPackets(): void {
    const { events } = this.broker
    const { selector } = this
    const splitter = new OutputSplitter()
    const mayWant = (connection: Connection): boolean =>
      connection.clientId === undefined || selector.wantsClient(connection)
    const show = (connection: Connection, direction: 'in' | 'out', frame: Frame, end: number): void => {
      if (!this.writer.admits()) return
      const facts = describePacket(connection, direction, frame, end)
      if (selector.wantsClient(facts)) this.send(facts)
    }
    this.stops.push(
      events.packetReceived.on((connection, frame) => {
        if (mayWant(connection)) show(connection, 'in', frame, frame.end)
      }),
      events.bytesSent.on((connection, bytes, start, end) => {
        if (mayWant(connection))
          splitter.cut(connection, bytes, start, end, (frame) => show(connection, 'out', frame, end))
      }),
    )
  }

  /** Adds time and node to `facts` in place, and sends it. */
  private send(facts: Facts): void {
    const { turn } = this.broker
    if (turn.wall !== this.stamp.wall) this.stamp = { wall: turn.wall, time: isoTime(turn.wall) }
    this.writer.send(Object.assign(facts, { time: this.stamp.time, node: this.node }))
  }
}

function reaches({ deliveries, deliveryCount }: Plan, wanted: (session: Session) => boolean): boolean {
  for (let index = 0; index < deliveryCount; index++) if (wanted(deliveries[index].subscription.session)) return true
  return false
}
