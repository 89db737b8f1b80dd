import { DUP, PUBACK, PUBCOMP, PUBREC, PUBREL, publishHeader, type QoS } from '../mqtt/packet.js'
import { isFailure, Reason, reasonText } from '../mqtt/reasons.js'
import { LARGE } from './arena.js'
import type { Ledger } from './backlog/segment.js'
import type { Broker } from './broker.js'
import type { Connection } from './connection.js'
import type { DropReason } from './drops.js'
import { Message } from './message.js'
import type { Outlet } from './outlet.js'
import type { Packets } from './packets.js'
import type { Delivery, Fate } from './plan.js'
import { Queue } from './queue.js'
import type { Sender } from './sender.js'
import type { Session } from './session.js'
import type { Tag } from './subscription.js'
import { Window } from './window.js'

const waiting = new Message()

/** Gets messages to one session: at once if nothing is ahead of them, else through its queue. */
export class Courier {
  /** None while the session is offline. */
  outlet: Outlet | undefined = undefined
  queue: Queue
  readonly window: Window
  sent = 0
  dropped = 0
  /** Whether the end of the turn will look at the queue. */
  nudged = false

  constructor(
    private readonly broker: Broker,
    readonly session: Session,
  ) {
    this.window = new Window(session.account)
    this.queue = new Queue(broker.backlog, broker.quota.holders)
  }

  /** Whether a message of that QoS could leave now, were it first in line. */
  canSend(qos: QoS): boolean {
    const { outlet } = this
    if (outlet === undefined || !outlet.hasRoom) return false
    if (qos === 0) return true
    const { window, broker } = this
    return (
      window.inFlight < outlet.window && window.room > 0 && window.looseBytes < 4 * broker.allowance && broker.leased
    )
  }

  /** What `deliver` would do. */
  forecast(message: Message, qos: QoS, tag: Tag | undefined): Fate {
    if (this.queue.length === 0 && this.canSend(qos) && !this.savesMemoryByQueueing(message, qos))
      return this.fits(message, qos, tag) ? 'sent' : 'too-large'
    return this.broker.quota.refusalToQueue(this, message, qos) ?? 'queued'
  }

  deliver(message: Message, qos: QoS, retain: boolean, tag: Tag | undefined): Fate {
    const fate = this.forecast(message, qos, tag)
    if (fate === 'sent') this.sendNew(message, qos, retain, tag, false)
    else if (fate === 'queued') this.enqueue(message, qos, retain, tag)
    return fate
  }

  /** Sends a message that has no slot yet. `canSend` and `fits` must hold. */
  sendNew(message: Message, qos: QoS, retain: boolean, tag: Tag | undefined, waited: boolean): void {
    const kept = qos !== 0 && this.keepsInFlight(tag)
    this.send(message, qos, retain, tag, kept ? this.keep(message, qos, retain, tag) : 0, waited)
  }

  /** Whether `deliver` would send the message now, keep nothing, and word it as for any client of that version. */
  takesRuns(message: Message, { qos, tag }: Delivery): boolean {
    const sender = this.session.connection?.sender
    if (sender !== this.outlet || !sender?.addsNothing(tag)) return false
    if (message.end - message.start > sender.maxCopiedBytes) return false
    return this.forecast(message, qos, tag) === 'sent' && (qos === 0 || !this.keepsInFlight(tag))
  }

  /** `sendNew` for each of them. `takesRuns` must hold, and the window and the outbox must have room. */
  sendRun(packets: Packets): void {
    const sender = this.outlet as Sender
    const { qos, count, hashes, idOffsets } = packets
    for (let index = 0; qos !== 0 && index < count; index++) {
      const packetId = this.begin(qos, 0)
      this.window.markSent(packetId, this.broker.turn.now, hashes[index], 0)
      sender.patch(idOffsets[index], packetId)
    }
    // The last id belongs to this run, and all of a run's messages wait for the same commit.
    this.holdForReceipt(this.broker.router.lastId)
    sender.publishRun(packets)
    this.sent += count
  }

  enqueue(message: Message, qos: QoS, retain: boolean, tag: Tag | undefined): void {
    const slot = this.keep(message, qos, retain, tag)
    // Another node knows a repeat only if messages reach it in order.
    if (!this.session.mirror) this.broker.backlog.slots.markPriority(slot, this.broker.priorityOf(message.topic))
    if (this.outlet === undefined) this.broker.journal.grace.futile = true
    this.adopt(slot)
    this.broker.quota.makeRoom(this)
  }

  /** Queues a slot that is addressed to this session, from a handover or a restart. */
  adopt(slot: number): void {
    const { slots } = this.broker.backlog
    const packetId = slots.packetId(slot)
    if (packetId !== 0) {
      this.window.restore(packetId, slots.qos(slot) === 1 ? PUBACK : slots.released(slot) ? PUBCOMP : PUBREC, slot)
    }
    this.queue.push(slot)
    this.broker.ageing.watch(this, slot)
    this.nudge()
  }

  /** For a session that takes over this one's key, and has nothing queued. */
  giveQueueTo(heir: Courier): void {
    const { queue } = this
    this.queue = heir.queue
    heir.queue = queue
    this.broker.ageing.move(this, heir)
  }

  /** Something may have made room. */
  nudge(): void {
    if (this.queue.length > 0 && !this.nudged && this.outlet?.hasRoom) this.broker.pump.schedule(this)
  }

  /** Sends or drops the first slot of the queue. False if it has to wait. */
  sendQueued(slot: number): boolean {
    const { ageing, backlog, pump, turn } = this.broker
    const { slots } = backlog
    if (slots.released(slot)) return this.release(slots.packetId(slot), slot)
    const qos = slots.qos(slot)
    if (!this.canSend(qos)) return false
    if (slots.packetId(slot) === 0 && ageing.retainedUntil(slot) <= turn.wall) return this.drop(slot, 'retention')
    const message = backlog.read(slot, waiting)
    if (message === undefined && backlog.isLost(slot)) return this.drop(slot, 'damaged')
    if (message === undefined) return this.hasMemoryFor(slots.size(slot)) && pump.readAhead(this)
    const tag = slots.tag(slot)
    // A delivery that has begun no longer expires. [MQTT-3.3.2-5]
    const expired = slots.packetId(slot) === 0 && message.expiresAt <= turn.wall
    const reason = expired ? 'expired' : this.refusal(message, qos, tag)
    if (reason !== undefined) return this.drop(slot, reason)
    const large = slots.size(slot) > LARGE
    // A payload that waits in memory is counted already.
    const counted = large && !backlog.isStored(slot)
    if (large && !this.hasMemoryFor(slots.size(slot) - (counted ? message.payloadSize : 0), message.id)) return false
    this.queue.remove(slot)
    const kept = qos !== 0 && this.keepsInFlight(tag)
    this.send(message, qos, slots.retain(slot), tag, kept ? slot : 0, true)
    if (counted) this.broker.transit.payloads.noteQueued(message.id, (slots.ledger(slot) as Ledger).segment)
    if (!kept) backlog.free(slot)
    return true
  }

  /** Whether a message of that size, which can wait where it is, may be sent now. If not, this is nudged once it may. */
  hasMemoryFor(bytes: number, messageId = 0): boolean {
    return bytes <= LARGE || this.session.mirror || this.broker.transit.admit(this, bytes, messageId)
  }

  /** Why a message that waited may not leave after all: permits and connections change. */
  refusal(message: Message, qos: QoS, tag: Tag | undefined): DropReason | undefined {
    if (this.session.mirror) return undefined
    if (tag?.trusted !== true && !this.session.permits.mayReceive(message.topic)) return 'not-permitted'
    return this.fits(message, qos, tag) ? undefined : 'too-large'
  }

  /** Gives up a queued slot, unless the queue is being moved to another node. */
  drop(slot: number, reason: DropReason): true {
    const { backlog } = this.broker
    if (this.session.parked) return true
    const message = backlog.read(slot, waiting)
    this.broker.noteDrop({ reason, count: 1, session: this.session, message, late: true })
    if (reason === 'damaged') this.broker.deadLetters.noteLoss('messages lay in a damaged part of the store', 1)
    if (reason === 'not-permitted' && message !== undefined && this.session.stored && backlog.isStored(slot))
      this.broker.deadLetters.keep(this.session, message, backlog.slots.qos(slot), backlog.slots.retain(slot), reason)
    const packetId = backlog.slots.packetId(slot)
    // The client may hold the id of a QoS 2 message it was sent before, so that exchange is finished.
    if (packetId !== 0 && backlog.slots.qos(slot) === 2) return this.release(packetId, slot)
    if (packetId !== 0) this.window.remove(packetId)
    this.forget(slot)
    return true
  }

  /** PUBACK, PUBREC or PUBCOMP. False if the id is in use but awaits something else. */
  acknowledge(type: number, packetId: number, reason: number): boolean {
    const { window, broker } = this
    const awaits = window.awaits(packetId)
    if (awaits !== type) return this.acknowledgeOddly(type, packetId, awaits)
    const slot = window.slot(packetId)
    if (broker.events.acknowledged.heard && type !== PUBCOMP)
      broker.events.acknowledged.emit(this.session, packetId, reason)
    const rejected = reason !== 0 && isFailure(reason) && type !== PUBCOMP
    if (rejected)
      broker.noteDrop({ reason: 'rejected', count: 1, session: this.session, detail: reasonText(reason), late: true })
    if (type === PUBREC && !rejected) return this.release(packetId, slot)
    this.settle(packetId)
    return true
  }

  /** The delivery is complete. */
  settle(packetId: number): void {
    const slot = this.window.slot(packetId)
    this.window.remove(packetId)
    if (slot !== 0) this.forget(slot)
    this.nudge()
  }

  /** Puts what has been in flight for that long back in the queue, to go out again in order. [MQTT-4.4.0-1] */
  requeue(olderThan: number): void {
    const { window, queue } = this
    const { slots } = this.broker.backlog
    const due = window.list(this.broker.turn.now).filter(({ age, slot }) => age >= olderThan && slot !== 0)
    const resends = due.map(({ slot }) => slot)
    for (const { packetId } of due) window.markUnsent(packetId)
    // Those that an earlier resume or resend had not got to yet may belong anywhere among them.
    while (due.length > 0 && queue.first !== 0 && slots.packetId(queue.first) !== 0) {
      resends.push(queue.first)
      queue.remove(queue.first)
    }
    resends.sort((one, other) => window.compare(slots.packetId(other), slots.packetId(one)))
    for (const slot of resends) queue.unshift(slot)
    this.nudge()
  }

  forget(slot: number): void {
    if (this.broker.backlog.slots.queued(slot)) this.queue.remove(slot)
    this.broker.backlog.free(slot)
  }

  /** Whether messages of that QoS go to disk. */
  stores(qos: QoS): boolean {
    return this.session.stored && (qos !== 0 || this.broker.config.sessions.keepQos0)
  }

  /** A queue holds one copy for all recipients, and a stored one holds it on disk. */
  private savesMemoryByQueueing({ id, start, end }: Message, qos: QoS): boolean {
    const { turn, transit } = this.broker
    // Copies for the message's earlier recipients have filled the arena.
    if (turn.arena.outgrown) return true
    return end - start > LARGE && this.stores(qos) && !transit.hasRoomFor(end - start, id)
  }

  private fits(message: Message, qos: QoS, tag: Tag | undefined): boolean {
    return (this.outlet as Outlet).fits(message, qos, tag)
  }

  /** A clean session's message is kept only if it may be sent again, or handed to another member of its group. */
  private keepsInFlight(tag: Tag | undefined): boolean {
    return this.session.stored || tag?.group !== undefined || (this.outlet as Outlet).retries
  }

  private keep(message: Message, qos: QoS, retain: boolean, tag: Tag | undefined): number {
    const { backlog } = this.broker
    const slot = backlog.add(message, this.stores(qos))
    backlog.slots.address(slot, this.session.key, qos, retain, tag)
    return slot
  }

  private send(message: Message, qos: QoS, retain: boolean, tag: Tag | undefined, slot: number, waited: boolean): void {
    const { broker } = this
    const outlet = this.outlet as Outlet
    let header = publishHeader(qos, retain)
    let packetId = 0
    if (qos !== 0) {
      packetId = slot === 0 ? 0 : broker.backlog.slots.packetId(slot)
      if (packetId !== 0)
        header |= DUP // [MQTT-3.3.1-1]
      else packetId = this.begin(qos, slot)
      const looseBytes = slot === 0 || this.session.stored ? 0 : message.end - message.start
      this.window.markSent(packetId, broker.turn.now, message.topic.hash, looseBytes)
    }
    this.holdForReceipt(message.id)
    outlet.publish(message, header, packetId, tag)
    this.sent++
    if (broker.events.sent.heard && !this.session.mirror)
      broker.events.sent.emit(this.session, message, qos, packetId, waited)
  }

  private begin(qos: QoS, slot: number): number {
    const packetId = this.window.add(qos === 1 ? PUBACK : PUBREC, slot)
    if (slot === 0) return packetId
    this.broker.backlog.slots.markSent(slot, packetId)
    this.broker.backlog.touch(slot)
    // Under another id after a crash, the client would take it for a second message.
    if (qos === 2 && this.session.stored) this.outlet?.holdForCommit()
    return packetId
  }

  /** See `UnsavedReceipts`. */
  private holdForReceipt(messageId: number): void {
    const commit = this.broker.router.unsavedReceipts.commitFor(messageId)
    if (commit === 0) return
    if (this.session.mirror) this.outlet?.holdForCommit()
    else (this.outlet as Sender).delayUntil(commit)
  }

  /** Sends PUBREL, behind all earlier ones that wait to be sent again. [MQTT-4.6.0-4] */
  private release(packetId: number, slot: number): true {
    const { slots } = this.broker.backlog
    for (let first = this.queue.first; first !== 0 && first !== slot && slots.released(first); first = this.queue.first)
      this.sendRelease(slots.packetId(first), first)
    this.sendRelease(packetId, slot)
    return true
  }

  /** After PUBREL the message itself is never sent again. [MQTT-4.3.3-6] */
  private sendRelease(packetId: number, slot: number): void {
    const { window, broker } = this
    const { sender } = this.session.connection as Connection
    if (slot !== 0) {
      if (broker.backlog.slots.queued(slot)) this.queue.remove(slot)
      broker.backlog.slots.markReleased(slot)
      broker.backlog.touch(slot)
      if (this.session.stored) sender.holdForCommit()
    }
    if (window.awaits(packetId) !== PUBCOMP) window.await(packetId, PUBCOMP)
    window.markUnsent(packetId)
    window.markSent(packetId, broker.turn.now, window.topicHash(packetId), 0)
    sender.ack(PUBREL, packetId, Reason.success)
  }

  private acknowledgeOddly(type: number, packetId: number, awaits: number): boolean {
    if (type === PUBREC && awaits === PUBCOMP) return this.release(packetId, this.window.slot(packetId))
    if (awaits !== 0) return false
    this.broker.counters.strayAcks[type]++
    if (type === PUBREC) this.session.connection?.sender.ack(PUBREL, packetId, Reason.packetIdNotFound)
    return true
  }
}
