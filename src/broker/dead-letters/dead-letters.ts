import { randomUUID } from 'node:crypto'
import type { QoS } from '../../mqtt/packet.js'
import { covers } from '../../topics/filter.js'
import type { Events } from '../events.js'
import type { DeadLetterInfo, DeadLetterReason, Recipient } from '../model/dead-letter.js'
import type { Message } from '../model/message.js'
import type { SavedSession } from '../model/saved-session.js'
import type { SubscriptionOptions } from '../model/subscription-options.js'
import type { Backlog } from '../persistence/backlog/backlog.js'
import type { Journal } from '../persistence/journal.js'
import type { Turn } from '../runtime/turn.js'
import { type Session, sameUser } from '../session/session.js'

/**
 * A stored session that holds the dead letters of one recipient and reason. Nobody can connect to it, because its id
 * has a control character. Being a session, it is saved, restored and moved between nodes like any other.
 */
export type DeadLetterQueue = Session & { readonly deadLetters: DeadLetterInfo }

export const newQueueId = (): string => `\u0001dead-letters/${randomUUID()}`

/** Stands for the recipient of retained messages, so that `--client` can pick them. */
export const RETAINED: Recipient = { clientId: '$retained', identity: { kind: 'trusted' } }
/** The recipient that records of losses are filed under. */
const NO_RECIPIENT: Recipient = { clientId: '', identity: { kind: 'trusted' } }

/** Groups the items by client or bridge, and keeps their order. */
export function byRecipient<Item>(items: Item[], recipientOf: (item: Item) => Omit<Recipient, 'identity'>): Item[][] {
  const groups = new Map<string, Item[]>()
  for (const item of items) {
    const { clientId, bridge } = recipientOf(item)
    const key = bridge === undefined ? `client ${clientId}` : `bridge ${bridge}`
    groups.set(key, [...(groups.get(key) ?? []), item])
  }
  return [...groups.values()]
}

export interface DeadLettersContext {
  backlog: Backlog
  events: Events
  journal: Journal
  sessions: {
    adopt(saved: SavedSession, key?: number): Session
    save(session: Session): void
    discard(session: Session): void
  }
  turn: Turn
}

/** Keeps the acknowledged messages that hubctl's own policy would destroy. Change it only within a turn. */
export class DeadLetters {
  readonly queues = new Set<DeadLetterQueue>()
  private keptCount = 0
  private readonly byClientId = new Map<string, DeadLetterQueue[]>()

  constructor(private readonly context: DeadLettersContext) {}

  /** How many have been kept since the start. */
  get kept(): number {
    return this.keptCount
  }

  get count(): number {
    let count = 0
    for (const { deliveryQueue } of this.queues) count += deliveryQueue.queued.length
    return count
  }

  /** The oldest first. */
  of(clientId: string | undefined): DeadLetterQueue[] {
    const queues = clientId === undefined ? this.queues : (this.byClientId.get(clientId) ?? [])
    return [...queues].sort((one, other) => one.createdAt - other.createdAt)
  }

  /** Keeps a copy of the message. */
  keep(
    recipient: Recipient,
    message: Message,
    qos: QoS,
    retain: boolean,
    reason: DeadLetterReason,
    detail?: string,
  ): void {
    const { backlog, events } = this.context
    const queue = this.queueFor(recipient, reason, detail)
    const slot = backlog.add(message, true)
    backlog.slots.address(slot, queue.key, qos, retain, undefined)
    this.push(queue, slot)
    events.deadLettered.emit(queue.deadLetters, 1, message)
  }

  /**
   * Takes slots from a session, whether queued or in flight, without copying their messages. Those that were never
   * stored, or that the client has confirmed with PUBREC, are freed.
   */
  take(
    session: Session,
    taken: Iterable<number>,
    reason: DeadLetterReason,
    detail?: string,
  ): DeadLetterQueue | undefined {
    const { backlog, events } = this.context
    const { slots } = backlog
    const { deliveryQueue } = session
    let queue: DeadLetterQueue | undefined
    let count = 0
    for (const slot of taken) {
      if (slots.queued(slot)) deliveryQueue.queued.remove(slot)
      if (slots.packetId(slot) !== 0) deliveryQueue.inflight.remove(slots.packetId(slot))
      if (!backlog.isStored(slot) || slots.released(slot)) {
        backlog.free(slot)
        continue
      }
      queue ??= this.queueFor(session, reason, detail)
      slots.address(slot, queue.key, slots.qos(slot), slots.retain(slot), undefined)
      backlog.touch(slot)
      this.push(queue, slot)
      count++
    }
    deliveryQueue.scheduleDrain()
    if (queue !== undefined) events.deadLettered.emit(queue.deadLetters, count, undefined)
    return queue
  }

  /**
   * Takes the backlog of a session that has just ended. The new queue gets the session's key and its chain of slots,
   * so the work does not grow with the backlog. `subscriptions` are those that it had.
   */
  takeBacklog(session: Session, subscriptions: SubscriptionOptions[], reason: DeadLetterReason): void {
    const { sessions, events, journal } = this.context
    this.forgetPacketIds(session)
    const count = session.deliveryQueue.queued.length
    if (count === 0) return
    const saved = this.describe(session, { reason, subscriptions })
    const queue = sessions.adopt(saved, session.key) as DeadLetterQueue
    session.deliveryQueue.giveQueueTo(queue.deliveryQueue)
    this.keptCount += count
    journal.need()
    events.deadLettered.emit(queue.deadLetters, count, undefined)
  }

  /**
   * For a message that a session's permits deny. In a cluster it is kept if this node denies the whole subscription,
   * because the node that accepted the subscription may have a different config. True if it was kept.
   */
  keepIfRevoked(session: Session, message: Message, qos: QoS): boolean {
    if (qos === 0 || !session.stored || session.passport === undefined) return false
    for (const { revoked, filter, retainAsPublished } of session.subscriptions.values()) {
      if (!revoked || !covers(filter, message.topic.toString())) continue
      const retain = message.retain && retainAsPublished
      this.keep(session, message, qos, retain, 'not-permitted', session.permits.judgeFilter(filter).why)
      return true
    }
    return false
  }

  /** Records that messages are gone for good, so that an alarm lasts until an operator deletes the record. */
  noteLoss(detail: string, count = 0): void {
    const { sessions, journal, events } = this.context
    const known = this.byClientId.get('')?.find(({ deadLetters, parked }) => deadLetters.detail === detail && !parked)
    const record = known ?? this.create(NO_RECIPIENT, 'lost', detail)
    record.deadLetters.lost = (record.deadLetters.lost ?? 0) + count
    sessions.save(record)
    journal.need()
    events.deadLettered.emit(record.deadLetters, count, undefined)
  }

  /** Drops a dead letter that has reached the expiry that its publisher or the config gave it. */
  expire(queue: Session, slot: number): void {
    if (queue.parked) return
    queue.deliveryQueue.forget(slot)
    this.closeIfEmpty(queue as DeadLetterQueue)
  }

  /** Ends the queue if nothing is left in it. */
  closeIfEmpty(queue: DeadLetterQueue): void {
    if (queue.deliveryQueue.queued.length === 0 && queue.deadLetters.reason !== 'lost') this.close(queue)
  }

  /** Ends the queue, with any letters that it has. */
  close(queue: DeadLetterQueue): void {
    if (queue.parked || queue.ended) return
    this.context.sessions.discard(queue)
    this.context.events.deadLetterQueueClosed.emit(queue)
  }

  /** For `Sessions`, which makes and forgets the queues. */
  register(queue: DeadLetterQueue): void {
    const { clientId } = queue.deadLetters
    this.queues.add(queue)
    this.byClientId.set(clientId, [...(this.byClientId.get(clientId) ?? []), queue])
  }

  unregister(queue: DeadLetterQueue): void {
    const { clientId } = queue.deadLetters
    const others = this.byClientId.get(clientId)?.filter((other) => other !== queue) ?? []
    this.queues.delete(queue)
    if (others.length > 0) this.byClientId.set(clientId, others)
    else this.byClientId.delete(clientId)
  }

  private push(queue: DeadLetterQueue, slot: number): void {
    queue.deliveryQueue.adopt(slot)
    this.keptCount++
    this.context.journal.need()
  }

  private queueFor(recipient: Recipient, reason: DeadLetterReason, detail: string | undefined): DeadLetterQueue {
    const found = this.byClientId
      .get(recipient.clientId)
      ?.findLast((queue) => queue.deadLetters.reason === reason && sameUser(queue.identity, recipient.identity))
    return found !== undefined && !found.parked ? found : this.create(recipient, reason, detail)
  }

  private create(recipient: Recipient, reason: DeadLetterReason, detail?: string): DeadLetterQueue {
    return this.context.sessions.adopt(this.describe(recipient, { reason, detail })) as DeadLetterQueue
  }

  private describe({ clientId, identity, bridge }: Recipient, info: Omit<DeadLetterInfo, 'clientId'>): SavedSession {
    const deadLetters = { clientId, bridge, ...info }
    return { clientId: newQueueId(), identity, createdAt: this.context.turn.wall, deadLetters }
  }

  /** Marks unacknowledged deliveries, which head the queue, as never sent. Those with a PUBREC have arrived, and are freed. */
  private forgetPacketIds({ deliveryQueue, key }: Session): void {
    const { backlog } = this.context
    const { slots } = backlog
    const sent: number[] = []
    for (const slot of deliveryQueue.queued) {
      if (slots.packetId(slot) === 0) break
      sent.unshift(slot)
    }
    for (const slot of sent) {
      if (slots.released(slot)) {
        deliveryQueue.forget(slot)
        continue
      }
      const priority = slots.priority(slot)
      deliveryQueue.queued.remove(slot)
      slots.address(slot, key, slots.qos(slot), slots.retain(slot), undefined)
      slots.markPriority(slot, priority)
      backlog.touch(slot)
      deliveryQueue.queued.unshift(slot)
    }
  }
}
