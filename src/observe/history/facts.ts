import type { Broker } from '../../broker/broker.js'
import type { Connection } from '../../broker/connection.js'
import type { Ending } from '../../broker/endings.js'
import type { Session } from '../../broker/session.js'
import type { Subscription } from '../../broker/subscription.js'
import { VERSION_NAMES } from '../../mqtt/packet.js'
import { isoTime, withPort } from '../../text/phrases.js'
import type { Connected, Disconnected, Facts, Stamp, SubscriptionFacts, Who } from '../trace/lines.js'
import type { Note } from './shelf.js'

/** A link that ends this soon after a message may have ended because of it. */
const JUST_BEFORE_MS = 2000

export function whoIs({ clientId, username, peer, session, origin }: Connection): Who {
  if (session !== undefined) return { clientId, username: origin.username, address: origin.address }
  return { clientId, username, address: withPort(peer.address, peer.port) }
}

export function whoOwns({ clientId, identity, connection }: Session): Who {
  return connection ? whoIs(connection) : { clientId, username: identity.username }
}

/** An address without its port, which changes with each connection. */
export const hostOf = (address = ''): string => address.replace(/^\[(.*)\]:\d+$|^([^:]*):\d+$/, '$1$2')

export function connectFacts(connection: Connection, { expiry }: Session, resumed: boolean): Connected {
  return {
    type: 'connected',
    ...whoIs(connection),
    mqtt: VERSION_NAMES[connection.sender.version],
    keepalive: connection.keepalive,
    expiry: Number.isFinite(expiry) ? expiry / 1000 : null,
    cleanStart: connection.cleanStart,
    resumed,
  }
}

export function disconnectFacts(broker: Broker, connection: Connection, session: Session, end: Ending): Disconnected {
  const { wall } = broker.turn
  const { lastSize, lastTopicHash } = connection.sender
  const facts: Disconnected = {
    type: 'disconnected',
    ...whoIs(connection),
    code: end.code,
    reason: end.why,
    connectedMs: Math.max(0, Math.round(wall - connection.openedAt)),
    waiting: session.courier.queue.length,
  }
  if (lastSize === 0) return facts
  const topic = broker.recentTopics.byHash(lastTopicHash)
  // It left when it was published or, if it was retained or queued, as the client came.
  const sentAt = topic !== undefined && topic.pendingAt >= 0 ? wall : Math.max(topic?.lastAt ?? 0, connection.openedAt)
  facts.lastSent = { topic: topic?.name, size: lastSize, justBefore: wall - sentAt <= JUST_BEFORE_MS }
  return facts
}

export function subscriptionFacts(type: 'subscribed' | 'unsubscribed', subscription: Subscription): SubscriptionFacts {
  return { type, ...whoOwns(subscription.session), filter: subscription.requested, qos: subscription.qos }
}

export type Dated = Pick<Note<Facts>, 'facts' | 'count' | 'lastAt'> & { firstAt?: number }

export function stamped<Kind extends Facts>(
  { facts, count, firstAt, lastAt }: Dated & { facts: Kind },
  node: string,
): Kind & Stamp {
  const firstTime = count > 1 && firstAt !== undefined ? isoTime(firstAt) : undefined
  return { ...facts, time: isoTime(lastAt), node, past: true, count, firstTime }
}
