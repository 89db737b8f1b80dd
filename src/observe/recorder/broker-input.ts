import type { Broker, Delivery, Drop, Hop, Plan, Session } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import type { Origin } from '../../broker/model/origin.js'
import type { Packets, RecorderPort } from '../../broker/ports/recorder.js'
import type { QoS } from '../../mqtt/packet.js'
import { causeOf, describeMiss, hasProblem, isRetainedReplay, tenthsOf, wasMade } from '../trace/describe.js'
import { clientOfSession } from '../trace/facts.js'
import { concernsOf } from '../trace/selector.js'
import { BrokerDefinitions } from './broker-definitions.js'
import { AWAITS_ACK, SHOWS_SENDER, Traffic, type UnnamedDrop } from './format/records.js'
import type { Recorder } from './recorder.js'
import type { Share } from './write/fair-share.js'
import type { SegmentEncoder } from './write/segment-encoder.js'
import { EXCLUDED, ORDINARY, PINNED } from './write/topic-rules.js'

/** Records a broker's messages. This runs on their way, so it copies bytes and numbers, and leaves the wording to readers. */
export class BrokerInput implements RecorderPort<Plan, Session> {
  private readonly encoder: SegmentEncoder
  private readonly define: BrokerDefinitions
  /** Of the message being routed: its topic's rule, and the share that it is charged to. */
  private rule = ORDINARY
  private share: Share | undefined = undefined
  private readonly batchMessage = new Message()
  private arrivalShare: Share | undefined = undefined
  /** If the last message that was recorded was sent to all its recipients: its id and segment. */
  private repeatableId = 0
  private repeatableIn: object | undefined = undefined

  constructor(
    private readonly broker: Broker,
    private readonly recorder: Recorder,
  ) {
    this.encoder = recorder.encoder
    this.define = new BrokerDefinitions(broker, recorder.encoder)
  }

  admits(plan: Plan): boolean {
    const { recorder, wall } = this
    const { message } = plan.hops[0]
    const { origin } = message
    if (!recorder.on || origin.kind === 'system') return false
    recorder.beginPeriod(wall)
    const rule = recorder.rules.any ? this.ruleOfPlan(plan) : ORDINARY
    const share =
      rule >= EXCLUDED
        ? recorder.rules.shareOf(rule, plan.hopCount === 1 && plan.published === message)
        : recorder.messages.shareOf(origin.clientId, origin)
    this.rule = rule
    this.share = share
    if (recorder.admits(recorder.messages, share, rule)) return true
    share.miss(wall)
    return false
  }

  admitsArrival(message: Message): boolean {
    this.arrivalShare = this.admitLater(message.origin, message)
    return this.arrivalShare !== undefined
  }

  batched(plan: Plan, { count, from, to, v5 }: Packets, firstId: number): boolean {
    const { recorder, batchMessage: message } = this
    const { published } = plan
    if (!recorder.on) return false
    let recorded = false
    message.origin = published.origin
    // The plan's own message may be the first of the next batch by now.
    plan.published = plan.hops[0].message = message
    for (let at = from, index = 0; at < to; at = message.end, index++) {
      message.open(this.broker.turn.arena.bytes, at, v5)
      message.id = firstId + index
      if (this.admits(plan)) {
        this.repeated(plan, true)
        recorded = true
      } else if (!recorder.rules.any) {
        this.share?.miss(this.wall, count - index - 1)
        break
      }
    }
    plan.published = plan.hops[0].message = published
    return recorded
  }

  routed(plan: Plan): void {
    const { encoder, define } = this
    const { traffic } = encoder
    const [root] = plan.hops
    const { message } = root
    const size = this.prepare()
    encoder.message(hasProblem(plan) ? Traffic.problem : Traffic.message, message.id)
    this.writeMessage(plan, message)
    traffic.number(define.sender(message.origin))
    traffic.number(plan.hopCount)
    traffic.number(define.hop(root, message))
    this.repeatableIn = this.writeDeliveries(plan, root) ? encoder.segment : undefined
    this.repeatableId = message.id
    if (plan.hopCount > 1) this.writeCopies(plan)
    this.charge(size)
  }

  repeated(plan: Plan, allSent: boolean): void {
    const size = this.prepare()
    const { message } = plan.hops[0]
    const follows = this.repeatableIn === this.encoder.segment && this.repeatableId === message.id - 1
    if (!allSent || !follows) return this.routed(plan)
    this.repeatableId = message.id
    this.encoder.message(Traffic.repeat, message.id)
    this.writeMessage(plan, message)
    this.charge(size)
  }

  arrived(plan: Plan): void {
    const { encoder, define } = this
    const { traffic } = encoder
    const { message } = plan.hops[0]
    const via = plan.via as NonNullable<Plan['via']>
    const size = this.prepare()
    this.repeatableIn = undefined
    encoder.message(Traffic.arrival, message.id)
    traffic.number(define.topic(message.topic))
    traffic.number(define.sender(message.origin))
    traffic.number(message.origin.kind === 'route' ? define.routes() : 0)
    traffic.number(define.node(via.node))
    traffic.signed(via.id - message.id)
    this.writeDeliveries(plan, plan.hops[0])
    this.recorder.laterDeliveries.charge(this.arrivalShare as Share, encoder.size - size)
  }

  sentLater(session: Session, message: Message, qos: QoS): boolean {
    const share = this.admitLater(session, message)
    if (share === undefined) return false
    const { turn, backlog } = this.broker
    const size = this.prepare()
    const outcome = this.define.sent(isRetainedReplay(backlog, session, message))
    const ms = Math.max(0, Math.round(turn.wall - message.receivedAt))
    this.writeLater(session, message, outcome, qos === 0 ? SHOWS_SENDER : SHOWS_SENDER | AWAITS_ACK, 10 * ms + 1)
    this.recorder.laterDeliveries.charge(share, this.encoder.size - size)
    return true
  }

  acknowledged(session: Session, ackTag: number, rejected: boolean): void {
    const { encoder, recorder } = this
    if (!recorder.on) return
    const size = this.prepare()
    encoder.ack(rejected ? Traffic.rejected : Traffic.acknowledged, ackTag, this.define.recipient(session))
    recorder.messages.chargeBytes(encoder.size - size)
  }

  /** Counts every drop, and records those that no plan shows. */
  dropped(drop: Drop): void {
    const { session, message, late, count } = drop
    if (!this.recorder.on || message?.origin.kind === 'system') return
    this.count(drop)
    if (!late) return
    const { type, id, topic, clientId, bridge, ...outcome } = describeMiss(drop, session, this.broker.config.name)
    if (session && message && count === 1) {
      const share = this.admitLater(session, message)
      if (share === undefined) return
      const size = this.prepare()
      this.writeLater(session, message, this.encoder.json(outcome), 0, 0)
      return this.recorder.laterDeliveries.charge(share, this.encoder.size - size)
    }
    const facts: UnnamedDrop = { type, id, topic, clientId, bridge, ...outcome, count: count > 1 ? count : undefined }
    if (session) facts.session = concernsOf(session)
    this.recorder.event(facts, this.wall)
  }

  private get wall(): number {
    return Math.floor(this.broker.turn.wall)
  }

  /** Returns the share to charge, if the delivery is to be recorded. */
  private admitLater(client: Session | Origin, message: Message): Share | undefined {
    const { recorder, wall } = this
    if (!recorder.on || message.origin.kind === 'system') return undefined
    const rule = this.ruleOf(message)
    recorder.beginPeriod(wall)
    if (rule >= EXCLUDED) return void recorder.rules.laterShareOf(rule).miss(wall)
    const share = recorder.laterDeliveries.shareOf(client.clientId, client)
    if (recorder.admits(recorder.laterDeliveries, share, rule)) return share
    return void share.miss(wall)
  }

  private ruleOf({ topic }: Message): number {
    const { rules } = this.recorder
    if (!rules.any) return ORDINARY
    const recent = this.broker.recentTopics.find(topic)
    if (recent === undefined) return rules.of(topic)
    if (recent.recordingRule < rules.base) recent.recordingRule = rules.base + rules.of(topic)
    return recent.recordingRule - rules.base
  }

  /** A copy has the payload of its original, so the strictest rule holds for the whole tree. */
  private ruleOfPlan({ hops, hopCount, published }: Plan): number {
    let rule = this.ruleOf(published)
    for (let index = hops[0].message === published ? 1 : 0; index < hopCount; index++)
      if (wasMade(hops[index])) rule = Math.max(rule, this.ruleOf(hops[index].message))
    return rule
  }

  /** Returns the segment's size before the record. */
  private prepare(): number {
    const { encoder, wall } = this
    this.recorder.prepare(wall)
    const { size } = encoder
    encoder.setTime(wall, tenthsOf(this.broker.turn.now))
    return size
  }

  /** A pinned message is outside the budget, so that it takes nothing from the others. */
  private charge(sizeBefore: number): void {
    if (this.rule !== PINNED) this.recorder.messages.charge(this.share as Share, this.encoder.size - sizeBefore)
  }

  private writeMessage(plan: Plan, message: Message): void {
    const { encoder, define } = this
    const { bytes, propertiesStart, payloadStart, payloadSize } = message
    encoder.traffic.number(define.topic(message.topic))
    encoder.traffic.number(define.publishing(plan))
    const kept = this.recorder.keptOf(payloadSize, this.rule === PINNED)
    encoder.content(bytes, propertiesStart, payloadStart, payloadSize, kept)
  }

  /** Returns whether all were sent, to sessions of this node. */
  private writeDeliveries({ deliveries }: Plan, { first, end, message }: Hop): boolean {
    const { define } = this
    const { traffic } = this.encoder
    let allSent = true
    traffic.number(end - first)
    for (let index = first; index < end; index++) {
      const delivery: Delivery = deliveries[index]
      const { subscription } = delivery
      traffic.number(define.recipient(subscription.session))
      traffic.number(define.filter(subscription))
      traffic.number(define.fate(delivery, message))
      if (delivery.fate !== 'sent' || subscription.session.mirror) allSent = false
    }
    return allSent
  }

  private writeCopies(plan: Plan): void {
    const { encoder, define } = this
    const { traffic } = encoder
    const { hops, hopCount } = plan
    // Children come in the order of their parents.
    let parent = 0
    for (let index = 1; index < hopCount; index++) {
      const hop = hops[index]
      while (hops[parent] !== hop.parent) parent++
      traffic.number(parent)
      traffic.number(wasMade(hop) ? hop.message.id - hops[0].message.id : 0)
      traffic.number(wasMade(hop) ? define.topic(hop.message.topic) : define.refusedTopic(hop.target))
      traffic.number(define.hop(hop, hop))
      this.writeDeliveries(plan, hop)
    }
  }

  private writeLater(session: Session, message: Message, outcome: number, flags: number, tenths: number): void {
    const { encoder, define } = this
    const { traffic } = encoder
    encoder.later(message.id)
    traffic.number(define.topic(message.topic))
    traffic.number(define.sender(message.origin))
    traffic.number(define.recipient(session))
    traffic.number(outcome)
    traffic.number(flags)
    traffic.number(tenths)
  }

  private count(drop: Drop): void {
    const { session, message, reason, count, detail } = drop
    const { recorder, wall } = this
    const { name } = this.broker.config
    const topicHash = message?.topic.hash ?? 0
    recorder.beginPeriod(wall)
    if (recorder.drops.repeat(session?.clientId ?? message?.origin.clientId ?? name, reason, topicHash, count, wall))
      return
    const topic = message?.topic.toString()
    if (session === undefined && message !== undefined) {
      const { kind, ...sender } = message.origin.toJSON()
      const cause = causeOf(reason, detail)
      return recorder.drops.add(
        { type: 'drops', side: 'publisher', ...sender, ...cause, topic, count },
        topicHash,
        wall,
      )
    }
    const { id, outcome, ...miss } = describeMiss(drop, session, name)
    const who = session && clientOfSession(session)
    recorder.drops.add({ ...who, ...miss, type: 'drops', side: 'recipient', count }, topicHash, wall)
  }
}
