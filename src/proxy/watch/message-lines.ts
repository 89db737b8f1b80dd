import { explainReason } from '../../client/refusals.js'
import { isFailure, Reason } from '../../mqtt/reasons.js'
import type { DeliveryFacts, DeliveryView, MessageFacts } from '../../observe/trace/lines.js'
import type { Recipient, WatchedMessage } from './watched.js'

const NODE_BIRTH = /^spBv1\.0\/[^/]+\/NBIRTH\//

export const roundedMs = (ms: number): number => Math.round(10 * ms) / 10

export const wasRefused = ({ answer }: WatchedMessage): boolean => isFailure(answer?.reasonCode ?? 0)

export function describeMessage(message: WatchedMessage): MessageFacts {
  const { id, topic, qos, retain, from, answer, sender } = message
  const deliveries: DeliveryView[] = []
  for (const recipient of message.recipients.values()) {
    if (recipient.sentAt !== undefined || isExpected(recipient)) deliveries.push(describeRecipient(recipient))
  }
  const line: MessageFacts = {
    type: 'message',
    id,
    topic,
    qos,
    retain,
    outcome: 'routed',
    deliveries,
    from,
    ...message.content,
  }
  if (sender !== undefined && qos > 0) line.answer = answer ?? null
  if (sender !== undefined && NODE_BIRTH.test(topic)) line.will = sender.will
  if (answer && wasRefused(message)) {
    const denied = answer.reasonCode === Reason.notAuthorized
    line.outcome = denied ? 'denied' : 'dropped'
    line.code = denied ? 'denied' : 'rejected'
    line.reason = `the broker answered ${explainReason(answer.reasonCode, message.said)}`
  } else if (deliveries.length === 0) {
    line.outcome = answer?.reasonCode === Reason.noMatchingSubscribers ? 'no-subscribers' : 'unseen'
  }
  return line
}

/** Whether the broker should still send it. A member of a shared group may well get nothing. */
export function isExpected({ message, subscription, session, qos, sentAt }: Recipient): boolean {
  if (sentAt !== undefined || subscription === undefined || subscription.shared || wasRefused(message)) return false
  const subscribed = session.subscriptions.has(subscription.requested)
  return message.sender !== undefined && subscribed && (session.connection !== undefined || qos > 0)
}

function describeRecipient({ message, session, subscription, qos, sentAt }: Recipient): DeliveryView {
  const view: DeliveryView = { clientId: session.clientId, filter: subscription?.requested ?? '', qos, outcome: 'sent' }
  if (message.sender !== undefined) view.inferred = true
  if (sentAt !== undefined) return view
  return Object.assign(view, { outcome: 'queued', waiting: session.connection ? 'unseen' : 'offline' })
}

export function describeDelivery(
  { message, session }: Pick<Recipient, 'message' | 'session'>,
  fields: Pick<DeliveryFacts, 'outcome'> & Partial<DeliveryFacts>,
): DeliveryFacts {
  return { type: 'delivery', id: message.id, topic: message.topic, clientId: session.clientId, ...fields }
}
