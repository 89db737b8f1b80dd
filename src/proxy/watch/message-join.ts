import { explainReason } from '../../client/refusals.js'
import { DUP, lowerQos, PACKET_NAMES, PUBACK } from '../../mqtt/packet.js'
import type { Publish } from '../../mqtt/publish.js'
import { isFailure } from '../../mqtt/reasons.js'
import { describeContent } from '../../observe/trace/content.js'
import type { Facts, PublisherView } from '../../observe/trace/lines.js'
import type { Topic } from '../../topics/topic.js'
import type { Budget } from './budget.js'
import { HeldMessages, newRecipient } from './held-messages.js'
import type { LineQueue } from './line-queue.js'
import { messageKey } from './message-key.js'
import { describeDelivery, describeMessage, isExpected, roundedMs, wasRefused } from './message-lines.js'
import type { OwedDeliveries } from './owed-deliveries.js'
import type { WatchedSessions } from './sessions.js'
import type { UnseenSenders } from './unseen-senders.js'
import type { Recipient, WatchedConnection, WatchedMessage, WatchedSession } from './watched.js'

/** A message waits at least this long to be reported, for recipients whose subscriptions are not known. */
const MIN_HOLD_MS = 50
/** It waits at most this long for its answer and its expected recipients. */
export const MAX_HOLD_MS = 1000
/** Of a larger payload, only a preview is kept. */
export const MAX_PAYLOAD_BYTES = 1024 * 1024
const PREVIEW_BYTES = 256
/** A message that expires sooner may be dropped before it is overdue. */
const SHORT_EXPIRY_SECONDS = 10
const NO_RECIPIENTS: WatchedMessage['recipients'] = new Map()
const UNKNOWN: PublisherView = { kind: 'unknown' }

export interface JoinContext {
  node: string
  lines: LineQueue
  budget: Budget
  sessions: WatchedSessions
  owed: OwedDeliveries
  unseen: UnseenSenders
}

/** Pairs each PUBLISH to the broker with its answer, and with the ones that come back from it. */
export class MessageJoin {
  private readonly held = new HeldMessages()
  /** Ids stay apart across restarts, as a recording holds several runs. */
  private lastNumber = Date.now() * 1000

  constructor(private readonly context: JoinContext) {}

  /** `topic` is the packet's own, or its alias's. It has been checked. */
  published(sender: WatchedConnection, publish: Publish, topic: Topic, now: number): void {
    sender.from ??= { kind: 'client', ...sender.who }
    const message = this.hold(publish, topic, keyOf(publish, topic), sender, now)
    // A broker passes a repeated QoS 2 message on only once. What it does with a `$` topic is its own affair.
    const mayBeRepeat = publish.qos === 2 && ((publish.header & DUP) !== 0 || sender.unanswered.has(publish.packetId))
    const expiry = message.content.properties?.messageExpiryInterval ?? Number.POSITIVE_INFINITY
    this.expect(message, topic, !mayBeRepeat && !topic.reserved && expiry >= SHORT_EXPIRY_SECONDS)
    if (publish.qos === 0) message.acceptedAt = now
    else sender.unanswered.set(publish.packetId, message)
    this.context.budget.spend(sender, 1 + message.recipients.size, Math.min(publish.payloadSize, MAX_PAYLOAD_BYTES))
  }

  /** The broker's PUBACK or PUBREC. */
  answered(message: WatchedMessage, type: number, reasonCode: number, said: string | undefined, now: number): void {
    message.answer = { packet: PACKET_NAMES[type], reasonCode, ms: roundedMs(now - message.at) }
    message.said = said
    if (type === PUBACK && !isFailure(reasonCode)) message.acceptedAt = now
    // Its first line could not say this.
    if (message.reported && wasRefused(message)) this.context.lines.add(describeMessage(message))
  }

  delivered(connection: WatchedConnection, publish: Publish, topic: Topic, now: number): void {
    const { budget, owed, lines } = this.context
    const { session } = connection
    if (session === undefined) return
    if (this.held.empty && session.owedCount === 0 && budget.mayBeLeftOut(topic)) return
    const key = keyOf(publish, topic)
    let recipient = session.owedCount === 0 ? undefined : owed.take(session, key)
    if (recipient !== undefined) {
      const { from, at } = recipient.message
      lines.add(describeDelivery(recipient, { outcome: 'sent', ms: Math.round(now - at), from, inferred: true }))
    } else recipient = this.held.recipientAt(session, key)
    if (recipient === undefined && !budget.mayBeLeftOut(topic)) {
      if (budget.admits(connection) && topic.check() === undefined)
        recipient = this.unpaired(connection, session, publish, topic, now)
      else budget.leaveOut()
    }
    if (recipient !== undefined) noteSent(connection, recipient, publish, now)
  }

  /** The client's PUBACK or PUBREC. */
  acknowledged(recipient: Recipient, reasonCode: number, now: number): void {
    const { lines } = this.context
    const fate = isFailure(reasonCode)
      ? ({ outcome: 'dropped', code: 'rejected', reason: `it answered ${explainReason(reasonCode)}` } as const)
      : ({ outcome: 'acknowledged', ms: roundedMs(now - (recipient.sentAt ?? now)) } as const)
    lines.add(describeDelivery(recipient, fate))
  }

  /** For a delivery of what has not just been published through the proxy. */
  private unpaired(
    connection: WatchedConnection,
    session: WatchedSession,
    publish: Publish,
    topic: Topic,
    now: number,
  ): Recipient {
    const { budget, unseen, lines } = this.context
    const key = keyOf(publish, topic)
    const retained = publish.retain ? unseen.retainedWith(key, topic) : undefined
    if (retained !== undefined) {
      const replay = { outcome: 'sent', retained: true, from: retained.from, inferred: true } as const
      const recipient = newRecipient(retained, session)
      lines.add(describeDelivery(recipient, { ...replay, ms: Math.round(now - retained.at) }))
      budget.spend(connection, 1)
      return recipient
    }
    const message = this.hold(publish, topic, key, undefined, now)
    this.expect(message, topic, false)
    const recipient = message.recipients.get(session) ?? newRecipient(message, session)
    message.recipients.set(session, recipient)
    budget.spend(connection, 1 + message.recipients.size, Math.min(publish.payloadSize, MAX_PAYLOAD_BYTES))
    return recipient
  }

  private hold(
    publish: Publish,
    topic: Topic,
    key: number,
    sender: WatchedConnection | undefined,
    now: number,
  ): WatchedMessage {
    const whole = publish.payloadSize <= MAX_PAYLOAD_BYTES && publish.end <= publish.bytes.length
    const message: WatchedMessage = {
      id: `${this.context.node}:${++this.lastNumber}`,
      key,
      at: now,
      topic: topic.toString(),
      qos: publish.qos,
      retain: publish.retain,
      content: describeContent(publish, whole ? undefined : PREVIEW_BYTES),
      sender,
      from: sender?.from ?? UNKNOWN,
      answer: undefined,
      said: undefined,
      acceptedAt: undefined,
      recipients: new Map(),
      awaited: 0,
      groups: undefined,
      reached: false,
      reported: false,
    }
    this.held.add(message)
    this.context.lines.add({ isReady: (at) => isComplete(message, at), release: () => this.report(message) })
    return message
  }

  /** Notes who should get it. `due` is false if the broker may rightly send it to nobody. */
  private expect(message: WatchedMessage, topic: Topic, due: boolean): void {
    const { recipients, sender } = message
    for (const subscriptions of this.context.sessions.matching(topic)) {
      for (const subscription of subscriptions) {
        const { session, shared, madeOn } = subscription
        if (subscription.noLocal && session === sender?.session) continue
        const recipient = recipients.get(session) ?? newRecipient(message, session)
        const qos = lowerQos(subscription.qos, message.qos)
        const former = recipient.subscription
        if (former !== undefined) recipient.copiesLeft++
        if (former === undefined || (!shared && (former.shared || qos > recipient.qos)))
          Object.assign(recipient, { subscription, qos })
        recipients.set(session, recipient)
        if (session.connection === undefined || sender === undefined) continue
        if (shared) message.groups = (message.groups ?? new Set<string>()).add(subscription.requested)
        else {
          if (!recipient.awaited) message.awaited++
          recipient.awaited = true
          if (due && madeOn === session.connection) recipient.dueOn = madeOn
        }
      }
    }
  }

  private report(message: WatchedMessage): Facts[] {
    const { owed, unseen } = this.context
    this.held.removeOldest(message.key)
    const lines = unseen.explain(message, describeMessage(message))
    for (const recipient of message.recipients.values()) if (isExpected(recipient)) owed.add(recipient)
    // Acknowledgements and late deliveries may refer to it for a long time.
    message.reported = true
    message.content = { size: message.content.size }
    message.recipients = NO_RECIPIENTS
    return lines
  }
}

const keyOf = (publish: Publish, topic: Topic): number =>
  messageKey(topic, publish.bytes, publish.payloadStart, publish.payloadSize)

function noteSent(
  connection: WatchedConnection,
  recipient: Recipient,
  { qos, retain, packetId }: Publish,
  now: number,
): void {
  const { message, subscription } = recipient
  if (recipient.awaited) message.awaited--
  if (subscription?.shared) message.groups?.delete(subscription.requested)
  message.reached = true
  recipient.awaited = false
  recipient.copiesLeft--
  recipient.sentAt = now
  recipient.qos = qos
  if (qos !== 0) connection.unacknowledged.set(packetId, recipient)
  if (message.sender === undefined && !retain) connection.lastUnpaired = { topic: message.topic, at: now }
  // A message that was first seen on its way out may have been published at any time.
  if (message.sender === undefined) return
  connection.newestSent = Math.max(connection.newestSent, message.at)
  if (qos !== 0) connection.newestSentReliably = Math.max(connection.newestSentReliably, message.at)
}

function isComplete(message: WatchedMessage, now: number): boolean {
  const { at, qos, sender, answer, awaited, groups } = message
  if (now - at >= MAX_HOLD_MS || wasRefused(message)) return true
  const answered = qos === 0 || sender === undefined || answer !== undefined
  return now - at >= MIN_HOLD_MS && answered && awaited === 0 && !groups?.size
}
