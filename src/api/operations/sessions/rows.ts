import type { Broker, Connection, Session, Subscription } from '../../../broker/index.js'
import { Message } from '../../../broker/model/message.js'
import { PACKET_NAMES, type QoS, VERSION_NAMES } from '../../../mqtt/packet.js'
import type { Disconnected, Stamp } from '../../../observe/trace/lines.js'
import { andMore, isoTime } from '../../../text/phrases.js'
import type { ApiContext } from '../../context.js'
import { notFound } from '../../protocol.js'
import { publishRate } from './publish-rate.js'

const LISTED_SUBSCRIPTIONS = 1000

export interface SessionRow {
  clientId: string
  username?: string
  /** The bridge that it queues for. */
  bridge?: string
  online: boolean
  /** The session survives a disconnect and a restart. */
  persistent: boolean
  createdAt: string
  offlineSince?: string
  /** How long the session outlives its connection. Missing if it never expires. */
  expiryMs?: number
  subscriptions: number
  queued: number
  queuedBytes: number
  inflight: number
  /** Its own QoS 2 publishes that wait for PUBREL. */
  awaitingRelease: number
  /** These three count from the session's or the broker's start. */
  published: number
  delivered: number
  dropped: number
  /** Publishes a second. */
  rate: number
}

export interface ConnectionRow {
  address: string
  port: number
  listener: string
  protocol: string
  cleanStart: boolean
  /** In seconds; 0 for none. */
  keepalive: number
  connectedAt: string
  /** The time since the client last sent anything. */
  silentMs: number
  bytesReceived: number
  /** The most deliveries that may be unacknowledged. */
  window: number
}

export interface SubscriptionRow {
  clientId: string
  /** As requested, with any prefix. */
  filter: string
  qos: QoS
  online: boolean
  group?: string
  noLocal: boolean
  retainAsPublished: boolean
  identifier?: number
  /** An operator or a plugin allowed it, so permits do not apply. */
  trusted: boolean
}

export interface SessionDetail extends Omit<SessionRow, 'subscriptions'> {
  /** In a cluster. */
  node?: string
  connection?: ConnectionRow
  lastDisconnect?: Disconnected & Stamp
  /** The first thousand; `subscriptions.list` has them all. */
  subscriptions: SubscriptionRow[]
  subscriptionCount: number
  oldestUnacknowledged?: { packetId: number; awaits: string; ageMs: number; topic?: string }
  /** When the message at the head of its queue arrived. */
  queuedSince?: string
  survivesRestart: boolean
  queuesOffline: boolean
  /** The reasons why a message published while the client is offline would not reach it. */
  gaps: OfflineGap[]
  /** Set if this was worked out from events. They do not show its window, its queue or what it would keep. */
  observed?: true
}

interface OfflineGap {
  why: string
  fix: string
}

export function requireSession({ broker }: ApiContext, clientId: string): Session {
  const session = broker.sessions.get(clientId)
  if (session) return session
  throw notFound(`There is no session ${clientId}`, 'Ids are case-sensitive; `hubctl sessions list` shows them.')
}

export const searchTextOf = ({ clientId, identity, connection }: Session): string =>
  `${clientId}\n${identity.username ?? ''}\n${connection?.peer.address ?? ''}`

const isPersistent = ({ stored, expiry }: Session): boolean => stored && expiry > 0

export function sessionRow(session: Session, context: ApiContext): SessionRow {
  const { deliveryQueue, offlineSince, expiry } = session
  return {
    clientId: session.clientId,
    username: session.identity.username,
    bridge: session.bridge,
    online: session.connection !== undefined,
    persistent: isPersistent(session),
    createdAt: isoTime(session.createdAt),
    offlineSince: offlineSince === undefined ? undefined : isoTime(offlineSince),
    expiryMs: Number.isFinite(expiry) ? expiry : undefined,
    subscriptions: session.subscriptions.size,
    queued: deliveryQueue.queued.messages,
    queuedBytes: deliveryQueue.queued.memoryBytes + deliveryQueue.queued.storedBytes,
    inflight: deliveryQueue.inflight.sentCount,
    awaitingRelease: session.awaitingPubrel.size,
    published: session.published,
    delivered: deliveryQueue.sent,
    dropped: deliveryQueue.dropped,
    rate: publishRate(session, context),
  }
}

export function connectionRow(connection: Connection, broker: Broker): ConnectionRow {
  const { peer, writer } = connection
  return {
    address: peer.address,
    port: peer.port,
    listener: peer.listener,
    protocol: VERSION_NAMES[writer.version],
    cleanStart: connection.cleanStart,
    keepalive: connection.keepalive,
    connectedAt: isoTime(connection.openedAt),
    silentMs: Math.round(broker.turn.clock.monotonic() - connection.lastSeen),
    bytesReceived: connection.bytesReceived,
    window: writer.maxInflight,
  }
}

export function subscriptionRow(subscription: Subscription): SubscriptionRow {
  const { session, requested, qos, group, noLocal, retainAsPublished, identifier, trusted } = subscription
  const online = session.connection !== undefined
  return {
    clientId: session.clientId,
    filter: requested,
    qos,
    online,
    group,
    noLocal,
    retainAsPublished,
    identifier,
    trusted,
  }
}

export function sessionDetail(session: Session, context: ApiContext): SessionDetail {
  const { broker } = context
  const { connection, deliveryQueue } = session
  const subscriptions = [...session.subscriptions.values()]
  const { first } = deliveryQueue.queued
  return {
    ...sessionRow(session, context),
    node: context.cluster && context.config.name,
    connection: connection && connectionRow(connection, context.broker),
    subscriptions: subscriptions.slice(0, LISTED_SUBSCRIPTIONS).map(subscriptionRow),
    subscriptionCount: subscriptions.length,
    oldestUnacknowledged: oldestUnacknowledged(session, broker),
    queuedSince: first === 0 ? undefined : isoTime(broker.backlog.slots.addedAt(first)),
    survivesRestart: isPersistent(session),
    queuesOffline: isPersistent(session) && subscriptions.some(({ qos }) => deliveryQueue.stores(qos)),
    gaps: gapsOf(session, subscriptions),
  }
}

function oldestUnacknowledged({ deliveryQueue }: Session, broker: Broker): SessionDetail['oldestUnacknowledged'] {
  const [oldest] = deliveryQueue.inflight.list(broker.turn.now)
  if (oldest === undefined) return undefined
  const kept = oldest.slot === 0 ? undefined : broker.backlog.read(oldest.slot, new Message())
  const topic = kept?.topic.toString() ?? broker.recentTopics.byHash(oldest.topicHash)?.name
  return { packetId: oldest.packetId, awaits: PACKET_NAMES[oldest.awaits], ageMs: oldest.age, topic }
}

function gapsOf(session: Session, subscriptions: Subscription[]): OfflineGap[] {
  const { connection, deliveryQueue } = session
  if (!isPersistent(session)) {
    const [cause, fix] = connection?.writer.v5
      ? ['its Session Expiry Interval is 0', 'Connect with a Session Expiry Interval above 0, and Clean Start off.']
      : ['it is a clean session', 'Connect with Clean Session off, and a fixed client id.']
    return [{ why: `${cause}, so it ends with its connection`, fix }]
  }
  const gaps: OfflineGap[] = []
  if (connection?.cleanStart) {
    gaps.push({
      why: 'it connected with Clean Start; doing so again discards whatever was kept',
      fix: 'Reconnect with Clean Start off.',
    })
  }
  if (subscriptions.length === 0) gaps.push({ why: 'it has no subscriptions', fix: 'Subscribe with QoS 1 or 2.' })
  const unkept = subscriptions.filter(({ qos }) => !deliveryQueue.stores(qos))
  if (unkept.length > 0) {
    const which = andMore([unkept[0].requested], unkept.length)
    gaps.push({
      why: `it subscribed to ${which} with QoS 0, which is not kept`,
      fix: 'Subscribe with QoS 1 or 2, or set sessions.queue.qos0.',
    })
  }
  return gaps
}
