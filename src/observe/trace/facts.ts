import type { Broker, Connection, Session, Subscription } from '../../broker/index.js'
import type { Ending } from '../../broker/model/endings.js'
import { VERSION_NAMES } from '../../mqtt/packet.js'
import { withPort } from '../../text/phrases.js'
import type { ClientRef, Connected, Disconnected, SubscriptionFacts } from './lines.js'

/** A connection that ends this soon after a message was sent may have ended because of that message. */
const JUST_BEFORE_MS = 2000

export function clientOfConnection({ clientId, username, peer, session, origin }: Connection): ClientRef {
  if (session !== undefined) return { clientId, username: origin.username, address: origin.address }
  return { clientId, username, address: withPort(peer.address, peer.port) }
}

export function clientOfSession({ clientId, identity, connection }: Session): ClientRef {
  return connection ? clientOfConnection(connection) : { clientId, username: identity.username }
}

/** An address without its port, which changes with each connection. */
export const hostOf = (address = ''): string => address.replace(/^\[(.*)\]:\d+$|^([^:]*):\d+$/, '$1$2')

export function connectFacts(connection: Connection, { expiry }: Session, resumed: boolean): Connected {
  const { clientId, username, address } = clientOfConnection(connection)
  return {
    type: 'connected',
    clientId,
    username,
    address,
    mqtt: VERSION_NAMES[connection.writer.version],
    keepalive: connection.keepalive,
    expiry: Number.isFinite(expiry) ? expiry / 1000 : null,
    cleanStart: connection.cleanStart,
    resumed,
  }
}

export function disconnectFacts(broker: Broker, connection: Connection, session: Session, end: Ending): Disconnected {
  const { wall } = broker.turn
  const { lastSize, lastTopicHash } = connection.writer
  const { clientId, username, address } = clientOfConnection(connection)
  const facts: Disconnected = {
    type: 'disconnected',
    clientId,
    username,
    address,
    code: end.code,
    reason: end.why,
    connectedMs: Math.max(0, Math.round(wall - connection.openedAt)),
    waiting: session.deliveryQueue.queued.messages,
  }
  if (lastSize === 0) return facts
  const topic = broker.recentTopics.byHash(lastTopicHash)
  // The message was sent when it was published or, if it was retained or queued, when the client connected.
  const sentAt = topic !== undefined && topic.pendingAt >= 0 ? wall : Math.max(topic?.lastAt ?? 0, connection.openedAt)
  facts.lastSent = { topic: topic?.name, size: lastSize, justBefore: wall - sentAt <= JUST_BEFORE_MS }
  return facts
}

export function subscriptionFacts(type: 'subscribed' | 'unsubscribed', subscription: Subscription): SubscriptionFacts {
  const { clientId, username, address } = clientOfSession(subscription.session)
  return { type, clientId, username, address, filter: subscription.requested, qos: subscription.qos }
}

/** Names and topics may be 64 KiB long. */
const MAX_TEXT = 512

/** Copies through a buffer, because a slice of a string keeps the whole string in memory. */
export const clip = (text: string): string =>
  text.length <= MAX_TEXT ? text : `${Buffer.from(text.slice(0, MAX_TEXT - 1))}…`

export function clipped<Facts extends object>(facts: Facts): Facts {
  const long = Object.entries(facts).filter(([, value]) => typeof value === 'string' && value.length > MAX_TEXT)
  return long.length === 0 ? facts : { ...facts, ...Object.fromEntries(long.map(([name, text]) => [name, clip(text)])) }
}
