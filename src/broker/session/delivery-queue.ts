import type { Config } from '../../config/config.js'
import { DUP, PUBACK, PUBCOMP, PUBREC, PUBREL, publishHeader, type QoS } from '../../mqtt/packet.js'
import { isFailure, Reason, reasonText } from '../../mqtt/reasons.js'
import type { PacketRange } from '../connection/packet-range.js'
import type { PacketWriter } from '../connection/packet-writer.js'
import type { Counters } from '../model/counters.js'
import type { DropOf, DropReason, Fate } from '../model/drops.js'
import { ackTagOf, Message } from '../model/message.js'
import type { DeliveryOptions } from '../model/subscription-options.js'
import type { Backlog } from '../persistence/backlog/backlog.js'
import type { Ledger } from '../persistence/backlog/segment.js'
import type { Journal } from '../persistence/journal.js'
import type { ClusterPort } from '../ports/cluster.js'
import type { DeliveryTarget } from '../ports/delivery-target.js'
import type { RecorderPort } from '../ports/recorder.js'
import type { Signal } from '../ports/signal.js'
import type { UnsavedReceipts } from '../routing/unsaved-receipts.js'
import { LARGE_PACKET_BYTES } from '../runtime/arena.js'
import type { MessageIds } from '../runtime/message-ids.js'
import type { TransitMemory } from '../runtime/transit-memory.js'
import type { Turn } from '../runtime/turn.js'
import { Inflight, RANGE_IDS } from './inflight.js'
import type { Priorities } from './priorities.js'
import type { Session } from './session.js'
import { SlotQueue } from './slot-queue.js'

const queuedMessage = new Message()

export interface ImportedDelivery {
  qos: QoS
  retain: boolean
  options: DeliveryOptions | undefined
  /** 0 if it was never sent. */
  packetId: number
  /** Whether its PUBREC has come. */
  released: boolean
}

export interface DeliveryQueueContext {
  readonly messageExpiry: {
    watch(deliveryQueue: DeliveryQueue, slot: number): void
    move(from: DeliveryQueue, to: DeliveryQueue): void
    retainedUntil(slot: number): number
  }
  readonly backlog: Backlog
  readonly cluster: ClusterPort
  readonly config: Config
  readonly counters: Counters
  readonly deadLetters: {
    keep(session: Session, message: Message, qos: QoS, retain: boolean, reason: 'not-permitted'): void
    noteLoss(detail: string, count: number): void
  }
  readonly drops: { report(drop: DropOf<Session>): void }
  readonly events: {
    readonly sent: Signal<[session: Session, message: Message, qos: QoS, packetId: number, waited: boolean]>
    readonly acknowledged: Signal<[session: Session, packetId: number, reason: number]>
  }
  readonly ids: MessageIds
  readonly journal: Journal
  readonly priorities: Priorities
  readonly drainer: {
    schedule(deliveryQueue: DeliveryQueue): void
    readAhead(deliveryQueue: DeliveryQueue): false
  }
  readonly quota: {
    readonly holders: { count: number }
    refusalToQueue(deliveryQueue: DeliveryQueue, message: Message, qos: QoS): DropReason | undefined
    makeRoom(deliveryQueue: DeliveryQueue): void
  }
  readonly recorder: Pick<RecorderPort<unknown, Session>, 'acknowledged' | 'sentLater'> | undefined
  readonly transit: TransitMemory
  readonly turn: Turn
  readonly unsavedReceipts: UnsavedReceipts
}

/** Delivers messages to one session: at once if nothing is ahead of them, otherwise through its queue. */
export class DeliveryQueue {
  queued: SlotQueue
  readonly inflight: Inflight
  sent = 0
  dropped = 0
  /** Whether the queue will be drained at the end of the turn. */
  drainScheduled = false
  private attached: DeliveryTarget | undefined = undefined

  constructor(
    private readonly context: DeliveryQueueContext,
    readonly session: Session,
  ) {
    this.inflight = new Inflight(session.account)
    this.queued = new SlotQueue(context.backlog, context.quota.holders)
  }

  /** None while the session is offline. */
  get target(): DeliveryTarget | undefined {
    return this.attached
  }

  attach(target: DeliveryTarget): void {
    this.attached = target
  }

  detach(): void {
    this.attached = undefined
  }

  /** Whether a message of that QoS could be sent now if it were first in the queue. */
  canSend(qos: QoS): boolean {
    const { target } = this
    if (target === undefined || !target.hasRoom) return false
    if (qos === 0) return true
    const { inflight, context } = this
    return (
      inflight.sentCount < target.maxInflight &&
      (inflight.sentCount < RANGE_IDS || this.idRange(qos) === undefined) &&
      inflight.room > 0 &&
      inflight.memoryBytes < 4 * context.transit.allowance &&
      context.cluster.leased
    )
  }

  /** What `deliver` would do. */
  forecast(message: Message, qos: QoS, options: DeliveryOptions | undefined): Fate {
    if (this.queued.length === 0 && this.canSend(qos) && !this.savesMemoryByQueueing(message, qos))
      return this.fits(message, qos, options) ? 'sent' : 'too-large'
    return this.context.quota.refusalToQueue(this, message, qos) ?? 'queued'
  }

  deliver(message: Message, qos: QoS, retain: boolean, options: DeliveryOptions | undefined): Fate {
    const fate = this.forecast(message, qos, options)
    if (fate === 'sent') this.sendNew(message, qos, retain, options, false)
    else if (fate === 'queued') this.enqueue(message, qos, retain, options)
    return fate
  }

  /** Sends a message that has no slot yet. `canSend` and `fits` must hold. */
  sendNew(message: Message, qos: QoS, retain: boolean, options: DeliveryOptions | undefined, waited: boolean): void {
    const kept = qos !== 0 && this.keepsInFlight(options)
    this.send(message, qos, retain, options, kept ? this.keep(message, qos, retain, options) : 0, waited)
  }

  /** Whether `deliver` would send the message now, keep no copy, and encode it as for any client of that version. */
  takesBatches(message: Message, qos: QoS, options: DeliveryOptions | undefined): boolean {
    const writer = this.session.connection?.writer
    if (writer !== this.target || !writer?.addsNothing(options)) return false
    if (message.end - message.start > writer.maxCopiedBytes) return false
    return this.forecast(message, qos, options) === 'sent' && (qos === 0 || !this.keepsInFlight(options))
  }

  /**
   * `sendNew` for a whole batch. `takesBatches` must hold, and `inflight` and the outbox must have room.
   * `firstId` is the id of its first message if the batch is recorded, and otherwise 0.
   */
  sendBatch(packets: PacketRange, firstId: number): void {
    const writer = this.target as PacketWriter
    const { qos, count, hashes, idOffsets } = packets
    for (let index = 0; qos !== 0 && index < count; index++) {
      const packetId = this.begin(qos, 0)
      this.inflight.markSent(packetId, this.context.turn.now, hashes[index], 0)
      if (firstId !== 0) this.inflight.setAckTag(packetId, ackTagOf(firstId + index))
      writer.patch(idOffsets[index], packetId)
    }
    // The last id belongs to this batch, and all messages of a batch wait for the same commit.
    this.holdForReceipt(this.context.ids.last)
    writer.publishBatch(packets)
    this.sent += count
  }

  enqueue(message: Message, qos: QoS, retain: boolean, options: DeliveryOptions | undefined): void {
    const slot = this.keep(message, qos, retain, options)
    // A mirror ignores priorities: the other node detects duplicates only if messages arrive in order.
    if (!this.session.mirror) this.context.backlog.slots.markPriority(slot, this.context.priorities.of(message.topic))
    if (this.target === undefined) this.context.journal.deferredCommit.hasOfflineRecipient = true
    this.adopt(slot)
    this.context.quota.makeRoom(this)
  }

  /** Queues a slot that is addressed to this session, from a handover or a restart. */
  adopt(slot: number): void {
    const { slots } = this.context.backlog
    const packetId = slots.packetId(slot)
    if (packetId !== 0) {
      this.inflight.restore(packetId, slots.qos(slot) === 1 ? PUBACK : slots.released(slot) ? PUBCOMP : PUBREC, slot)
    }
    this.queued.push(slot)
    this.context.messageExpiry.watch(this, slot)
    this.scheduleDrain()
  }

  /** Queues a delivery that comes from another node's queue, in the state that it had there. */
  import(message: Message, { qos, retain, options, packetId, released }: ImportedDelivery): void {
    const { backlog, priorities } = this.context
    const { slots } = backlog
    const slot = backlog.add(message, true)
    slots.address(slot, this.session.key, qos, retain, options)
    slots.markPriority(slot, priorities.of(message.topic))
    slots.markSent(slot, packetId)
    if (released) slots.markReleased(slot)
    this.adopt(slot)
  }

  /** Makes every queued delivery count as never sent. */
  forgetPacketIds(): void {
    for (const slot of [...this.queued]) {
      this.readdress(slot, this)
      this.queued.push(slot)
    }
  }

  /**
   * Moves an offline session's whole queue to the front of this one. Unfinished QoS 2 exchanges start again, because a
   * receiver may hold a message back until a PUBREL that now never comes.
   */
  prependQueueOf(other: DeliveryQueue): void {
    const { backlog, messageExpiry } = this.context
    for (const slot of [...other.queued].reverse()) {
      other.readdress(slot, this)
      backlog.touch(slot)
      this.queued.unshift(slot)
      messageExpiry.watch(this, slot)
    }
    this.scheduleDrain()
  }

  /** Hands the queue to a session that takes over this one's key and has nothing queued. */
  giveQueueTo(successor: DeliveryQueue): void {
    const { queued } = this
    this.queued = successor.queued
    successor.queued = queued
    this.context.messageExpiry.move(this, successor)
  }

  /** Call when something may have made room to send. */
  scheduleDrain(): void {
    if (this.queued.length > 0 && !this.drainScheduled && this.target?.hasRoom) this.context.drainer.schedule(this)
  }

  /** Sends or drops the first slot of the queue. False if it has to wait. */
  sendQueued(slot: number): boolean {
    const { messageExpiry, backlog, drainer, turn } = this.context
    const { slots } = backlog
    if (slots.released(slot)) return this.release(slots.packetId(slot), slot)
    const qos = slots.qos(slot)
    if (!this.canSend(qos)) return false
    if (slots.packetId(slot) === 0 && messageExpiry.retainedUntil(slot) <= turn.wall)
      return this.drop(slot, 'retention')
    const message = backlog.read(slot, queuedMessage)
    if (message === undefined && backlog.isLost(slot)) return this.drop(slot, 'damaged')
    if (message === undefined) return this.hasMemoryFor(slots.size(slot)) && drainer.readAhead(this)
    const options = slots.options(slot)
    // A delivery that has begun no longer expires. [MQTT-3.3.2-5]
    const expired = slots.packetId(slot) === 0 && message.expiresAt <= turn.wall
    const reason = expired ? 'expired' : this.refusal(message, qos, options)
    if (reason !== undefined) return this.drop(slot, reason)
    const large = slots.size(slot) > LARGE_PACKET_BYTES
    // A payload that waits in memory is counted already.
    const counted = large && !backlog.isStored(slot)
    if (large && !this.hasMemoryFor(slots.size(slot) - (counted ? message.payloadSize : 0), message.id)) return false
    this.queued.remove(slot)
    const kept = qos !== 0 && this.keepsInFlight(options)
    this.send(message, qos, slots.retain(slot), options, kept ? slot : 0, true)
    if (counted) this.context.transit.payloads.noteQueued(message.id, (slots.ledger(slot) as Ledger).segment)
    if (!kept) backlog.free(slot)
    return true
  }

  /** Whether there is memory to send a queued message of that size now. If not, a drain is scheduled once there is. */
  hasMemoryFor(bytes: number, messageId = 0): boolean {
    return bytes <= LARGE_PACKET_BYTES || this.session.mirror || this.context.transit.admit(this, bytes, messageId)
  }

  /** Why a queued message may no longer be sent: permits or the connection may have changed since it was queued. */
  refusal(message: Message, qos: QoS, options: DeliveryOptions | undefined): DropReason | undefined {
    if (this.session.mirror) return undefined
    if (options?.trusted !== true && !this.session.permits.mayReceive(message.topic)) return 'not-permitted'
    return this.fits(message, qos, options) ? undefined : 'too-large'
  }

  /** Drops a queued slot, unless the queue is being moved to another node. */
  drop(slot: number, reason: DropReason): true {
    const { backlog } = this.context
    if (this.session.parked) return true
    const message = backlog.read(slot, queuedMessage)
    this.context.drops.report({ reason, count: 1, session: this.session, message, late: true })
    if (reason === 'damaged') this.context.deadLetters.noteLoss('messages lay in a damaged part of the store', 1)
    if (reason === 'not-permitted' && message !== undefined && this.session.stored && backlog.isStored(slot))
      this.context.deadLetters.keep(this.session, message, backlog.slots.qos(slot), backlog.slots.retain(slot), reason)
    const packetId = backlog.slots.packetId(slot)
    // The client may still hold the id of a QoS 2 message that it was sent, so complete that exchange.
    if (packetId !== 0 && backlog.slots.qos(slot) === 2) return this.release(packetId, slot)
    if (packetId !== 0) this.inflight.remove(packetId)
    this.forget(slot)
    return true
  }

  /** PUBACK, PUBREC or PUBCOMP. False if the id is in use but awaits something else. */
  acknowledge(type: number, packetId: number, reason: number): boolean {
    const { inflight, context } = this
    const awaits = inflight.awaits(packetId)
    if (awaits !== type) return this.handleUnexpectedAck(type, packetId, awaits)
    const slot = inflight.slot(packetId)
    if (context.events.acknowledged.heard && type !== PUBCOMP)
      context.events.acknowledged.emit(this.session, packetId, reason)
    const rejected = reason !== 0 && isFailure(reason) && type !== PUBCOMP
    const ackTag = inflight.ackTag(packetId)
    if (ackTag !== 0 && type !== PUBCOMP) context.recorder?.acknowledged(this.session, ackTag, rejected)
    if (rejected)
      context.drops.report({
        reason: 'rejected',
        count: 1,
        session: this.session,
        detail: reasonText(reason),
        late: true,
      })
    if (type === PUBREC && !rejected) return this.release(packetId, slot)
    this.settle(packetId)
    return true
  }

  /** Completes a delivery, and frees its packet id and slot. */
  settle(packetId: number): void {
    const slot = this.inflight.slot(packetId)
    this.inflight.remove(packetId)
    if (slot !== 0) this.forget(slot)
    this.scheduleDrain()
  }

  /** Requeues deliveries in flight for at least `olderThan` ms, to be resent in their original order. [MQTT-4.4.0-1] */
  requeue(olderThan: number): void {
    const { inflight, queued } = this
    const { slots } = this.context.backlog
    const due = inflight.list(this.context.turn.now).filter(({ age, slot }) => age >= olderThan && slot !== 0)
    const resends = due.map(({ slot }) => slot)
    for (const { packetId } of due) inflight.markUnsent(packetId)
    // Resends still queued from an earlier reconnect or retry must be sorted in with these.
    while (due.length > 0 && queued.first !== 0 && slots.packetId(queued.first) !== 0) {
      resends.push(queued.first)
      queued.remove(queued.first)
    }
    resends.sort((one, other) => inflight.compare(slots.packetId(other), slots.packetId(one)))
    for (const slot of resends) queued.unshift(slot)
    this.scheduleDrain()
  }

  forget(slot: number): void {
    if (this.context.backlog.slots.queued(slot)) this.queued.remove(slot)
    this.context.backlog.free(slot)
  }

  /** Whether messages of that QoS go to disk. */
  stores(qos: QoS): boolean {
    return this.session.stored && (qos !== 0 || this.context.config.sessions.keepQos0)
  }

  /** Takes a slot out of this queue, and addresses it to a session as a delivery that was never sent. */
  private readdress(slot: number, to: DeliveryQueue): void {
    const { slots } = this.context.backlog
    this.queued.remove(slot)
    if (slots.packetId(slot) !== 0) this.inflight.remove(slots.packetId(slot))
    slots.address(slot, to.session.key, slots.qos(slot), slots.retain(slot), slots.options(slot))
  }

  /** A queue holds one copy for all recipients, and a stored one holds it on disk. */
  private savesMemoryByQueueing({ id, start, end }: Message, qos: QoS): boolean {
    const { turn, transit } = this.context
    // Copies for the message's earlier recipients have filled the arena.
    if (turn.arena.outgrown) return true
    return end - start > LARGE_PACKET_BYTES && this.stores(qos) && !transit.hasRoomFor(end - start, id)
  }

  private fits(message: Message, qos: QoS, options: DeliveryOptions | undefined): boolean {
    return (this.target as DeliveryTarget).fits(message, qos, options)
  }

  /** A clean session's message is kept only if it may be sent again, or handed to another member of its group. */
  private keepsInFlight(options: DeliveryOptions | undefined): boolean {
    return this.session.stored || options?.group !== undefined || (this.target as DeliveryTarget).retries
  }

  private keep(message: Message, qos: QoS, retain: boolean, options: DeliveryOptions | undefined): number {
    const { backlog } = this.context
    const slot = backlog.add(message, this.stores(qos))
    backlog.slots.address(slot, this.session.key, qos, retain, options)
    return slot
  }

  private send(
    message: Message,
    qos: QoS,
    retain: boolean,
    options: DeliveryOptions | undefined,
    slot: number,
    waited: boolean,
  ): void {
    const { context } = this
    const target = this.target as DeliveryTarget
    let header = publishHeader(qos, retain)
    let packetId = 0
    const recorded = waited ? this.recordSentLater(message, qos) : message.recorded
    if (qos !== 0) {
      packetId = slot === 0 ? 0 : context.backlog.slots.packetId(slot)
      if (packetId !== 0)
        header |= DUP // [MQTT-3.3.1-1]
      else packetId = this.begin(qos, slot)
      const memoryBytes = slot === 0 || this.session.stored ? 0 : message.end - message.start
      this.inflight.markSent(packetId, context.turn.now, message.topic.hash, memoryBytes)
      if (recorded && !this.session.mirror) this.inflight.setAckTag(packetId, ackTagOf(message.id))
    }
    this.holdForReceipt(message.id)
    target.publish(message, header, packetId, options)
    this.sent++
    if (context.events.sent.heard && !this.session.mirror)
      context.events.sent.emit(this.session, message, qos, packetId, waited)
  }

  private recordSentLater(message: Message, qos: QoS): boolean {
    return !this.session.mirror && this.context.recorder?.sentLater(this.session, message, qos) === true
  }

  /** See `ClusterIdentity.idRange`. Undefined if any packet id will do. */
  private idRange(qos: QoS): number | undefined {
    const { passport, stored, mirror } = this.session
    return qos === 2 && passport !== undefined && stored && !mirror ? (passport.idRange ?? 0) : undefined
  }

  private begin(qos: QoS, slot: number): number {
    const range = this.idRange(qos)
    const awaits = qos === 1 ? PUBACK : PUBREC
    const packetId =
      range === undefined ? this.inflight.add(awaits, slot) : this.inflight.addInRange(awaits, slot, range)
    if (slot === 0) return packetId
    this.context.backlog.slots.markSent(slot, packetId)
    this.context.backlog.touch(slot)
    // Store the id first: resent under another id after a crash, it would look like a second message.
    if (qos === 2 && this.session.stored) this.target?.holdForCommit()
    return packetId
  }

  /** See `UnsavedReceipts`. */
  private holdForReceipt(messageId: number): void {
    const commit = this.context.unsavedReceipts.commitFor(messageId)
    if (commit === 0) return
    if (this.session.mirror) this.target?.holdForCommit()
    else (this.target as PacketWriter).delayUntil(commit)
  }

  /** Sends PUBREL, behind all earlier ones that wait to be sent again. [MQTT-4.6.0-4] */
  private release(packetId: number, slot: number): true {
    const { slots } = this.context.backlog
    for (
      let first = this.queued.first;
      first !== 0 && first !== slot && slots.released(first);
      first = this.queued.first
    )
      this.sendRelease(slots.packetId(first), first)
    this.sendRelease(packetId, slot)
    return true
  }

  /** After PUBREL the message itself is never sent again. [MQTT-4.3.3-6] */
  private sendRelease(packetId: number, slot: number): void {
    const { inflight, context } = this
    const writer = this.session.connection?.writer as PacketWriter
    if (slot !== 0) {
      if (context.backlog.slots.queued(slot)) this.queued.remove(slot)
      context.backlog.slots.markReleased(slot)
      context.backlog.touch(slot)
      if (this.session.stored) writer.holdForCommit()
    }
    if (inflight.awaits(packetId) !== PUBCOMP) inflight.await(packetId, PUBCOMP)
    inflight.markUnsent(packetId)
    inflight.markSent(packetId, context.turn.now, inflight.topicHash(packetId), 0)
    writer.ack(PUBREL, packetId, Reason.success)
  }

  private handleUnexpectedAck(type: number, packetId: number, awaits: number): boolean {
    if (type === PUBREC && awaits === PUBCOMP) return this.release(packetId, this.inflight.slot(packetId))
    if (awaits !== 0) return false
    this.context.counters.strayAcks[type]++
    if (type === PUBREC) this.session.connection?.writer.ack(PUBREL, packetId, Reason.packetIdNotFound)
    return true
  }
}
