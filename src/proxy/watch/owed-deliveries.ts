import type { DeliveryFacts } from '../../observe/trace/lines.js'
import type { LineQueue } from './line-queue.js'
import { describeDelivery, wasRefused } from './message-lines.js'
import type { Recipient, WatchedConnection, WatchedSession } from './watched.js'

/** A broker has this long to pass a message on to a subscriber that is ready for it. */
export const OVERDUE_MS = 2000
/** A subscriber that was sent nothing for this long is not working through a queue. */
const IDLE_MS = 1000
const MAX_AWAITING_VERDICT = 100_000
/** For the others, which only serve to name a late delivery's sender. */
const MAX_OWED = 50_000
const MAX_OWED_A_SESSION = 1000

/** Deliveries that had not happened when their message was reported. It says which of them never will. */
export class OwedDeliveries {
  /** When the broker last sent anything, on any connection. */
  brokerHeardAt = 0
  private readonly awaitingVerdict = new Set<Recipient>()
  private count = 0

  constructor(private readonly lines: LineQueue) {}

  get undecided(): boolean {
    return this.awaitingVerdict.size > 0
  }

  add(recipient: Recipient): void {
    const { session, message } = recipient
    if (recipient.dueOn !== undefined && this.awaitingVerdict.size < MAX_AWAITING_VERDICT)
      this.awaitingVerdict.add(recipient)
    else if (this.count >= MAX_OWED || session.owedCount >= MAX_OWED_A_SESSION) return
    const same = session.owed.get(message.key)
    if (same === undefined) session.owed.set(message.key, [recipient])
    else same.push(recipient)
    session.owedCount++
    this.count++
  }

  /** The oldest that the session is owed with that key. */
  take(session: WatchedSession, key: number): Recipient | undefined {
    const recipient = session.owed.get(key)?.[0]
    if (recipient !== undefined) this.remove(recipient)
    return recipient
  }

  /** A broker that has lost or ended the session sends none of them. */
  forget(session: WatchedSession): void {
    for (const same of session.owed.values()) for (const recipient of same) this.awaitingVerdict.delete(recipient)
    this.count -= session.owedCount
    session.owed.clear()
    session.owedCount = 0
  }

  judge(now: number): void {
    for (const recipient of this.awaitingVerdict) this.judgeOne(recipient, now, OVERDUE_MS)
  }

  /** A subscriber that leaves in order is judged sooner, as there is no later. */
  judgeLeaving(session: WatchedSession, now: number): void {
    for (const recipient of [...session.owed.values()].flat())
      if (this.awaitingVerdict.has(recipient)) this.judgeOne(recipient, now, IDLE_MS)
  }

  private judgeOne(recipient: Recipient, now: number, overdueMs: number): void {
    const { message, session, subscription, dueOn } = recipient
    const { acceptedAt, sender, qos } = message
    const stillSubscribed = session.subscriptions.get(subscription?.requested ?? '') === subscription
    // Without an acknowledgement, only an orderly end shows that the broker read all that the sender wrote.
    const senderFailed = sender?.ending !== undefined && sender.ending.code !== 'disconnect'
    const mayBeUnread = qos === 0 ? senderFailed : acceptedAt === undefined && sender?.ending !== undefined
    if (wasRefused(message) || !stillSubscribed || mayBeUnread) this.remove(recipient)
    else if (dueOn === undefined || dueOn !== session.connection) this.awaitingVerdict.delete(recipient)
    else if (mayHaveCome(recipient, dueOn)) this.remove(recipient)
    else if (acceptedAt === undefined || now - acceptedAt < overdueMs) return
    else if (qos === 0 && this.brokerHeardAt <= acceptedAt) return
    else if (wasOvertaken(recipient, dueOn) || isIdle(dueOn, now)) {
      this.remove(recipient)
      this.lines.add(describeDelivery(recipient, missOf(recipient, dueOn)))
    }
  }

  private remove(recipient: Recipient): void {
    const { session, message } = recipient
    const same = session.owed.get(message.key) ?? []
    same.splice(same.indexOf(recipient), 1)
    if (same.length === 0) session.owed.delete(message.key)
    this.awaitingVerdict.delete(recipient)
    session.owedCount--
    this.count--
  }
}

/** In a form that the proxy did not recognise. */
function mayHaveCome(
  { message: { topic, at } }: Recipient,
  { unreadableAt, lastUnpaired }: WatchedConnection,
): boolean {
  return unreadableAt >= at || (lastUnpaired?.topic === topic && lastUnpaired.at >= at)
}

/** Whether a much later message has come. One at QoS 0 may pass a message that waits for room in the window. */
function wasOvertaken({ message, qos }: Recipient, connection: WatchedConnection): boolean {
  return (qos === 0 ? connection.newestSent : connection.newestSentReliably) > (message.acceptedAt ?? 0) + IDLE_MS
}

function isIdle(connection: WatchedConnection, now: number): boolean {
  return connection.inflight === 0 && now - connection.lastSentAt >= IDLE_MS && !connection.isCongested()
}

function missOf(
  { message, subscription }: Recipient,
  { maxPacketSize }: WatchedConnection,
): Pick<DeliveryFacts, 'outcome'> & Partial<DeliveryFacts> {
  const { from, qos, reached, topic, content } = message
  const miss = { outcome: 'dropped', from, inferred: true } as const
  if (content.size + Buffer.byteLength(topic) + 8 > maxPacketSize) {
    return { ...miss, code: 'too-large', reason: `it is larger than the subscriber's Maximum Packet Size` }
  }
  const taken = qos === 0 ? `was given it by ${from.clientId} at QoS 0` : `acknowledged it to ${from.clientId}`
  const result = reached ? 'sent it to others, but not to' : 'sent it to no client of the proxy, not even to'
  const reason = `the broker ${taken}, and ${result} this subscriber of ${subscription?.requested}`
  return { ...miss, code: 'not-delivered', reason }
}
