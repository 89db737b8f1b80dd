import type { DeadLetterReason } from '../../broker/dead-letters/model.js'
import type { DropReason } from '../../broker/drops.js'
import type { EndingCode } from '../../broker/endings.js'
import type { SessionEnd } from '../../broker/events.js'
import type { OriginKind } from '../../broker/origin.js'
import type { MessageProperties } from '../../mqtt/message-properties.js'
import type { QoS } from '../../mqtt/packet.js'
import { andMore } from '../../text/phrases.js'
import type { TransportFault } from '../../transport/fault.js'

// What a trace sends, one object a line. route-test and the history use the same parts.

export interface Who {
  clientId?: string
  username?: string
  /** With its port, where that is known. */
  address?: string
}

export interface Publisher extends Who {
  kind: OriginKind
}

/** Why something did not go through. */
export interface Cause {
  code?: DropReason
  reason?: string
  /** The config key to change. */
  key?: string
}

export interface PermitView {
  allowed: boolean
  why: string
  /** Of the rule that decided, or else the nearest. */
  line?: number
}

export interface DeliveryView extends Cause {
  clientId: string
  /** The name of the bridge, if the recipient is one. */
  bridge?: string
  /** If it is on another node. `outcome` is then what is expected there, and that node's delivery line tells. */
  node?: string
  filter: string
  qos: QoS
  outcome: 'sent' | 'queued' | 'dropped' | 'denied'
  /** Of one that is queued: what it waits for. */
  waiting?: 'offline' | 'window-full' | 'link-busy' | 'node'
}

/** A message at one topic. */
export interface HopView extends Cause {
  id: string
  /** Of a route's copy: the id of what it copies, and the route. */
  parent?: string
  route?: { source: string; target: string; line?: number }
  topic: string
  qos: QoS
  retain: boolean
  outcome: 'routed' | 'denied' | 'no-subscribers' | 'dropped'
  /** Why it was not retained, though it asked to be. */
  notRetained?: string
  deliveries: DeliveryView[]
  /** Deliveries left out, because the trace follows another client. */
  otherDeliveries?: number
}

export interface Content {
  size: number
  /** Always whole. In its place is `preview` for a long one from the history, and on the copies of a huge one. */
  payload?: string
  preview?: string
  encoding?: 'base64'
  properties?: Omit<MessageProperties, 'correlationData'> & { correlationData?: string }
}

export interface Stamp {
  /** ISO 8601, as is `firstTime`. */
  time: string
  node: string
  /** Its name, in a trace of a cluster. */
  cluster?: string
  /** It comes from the history, where repeats are folded: it happened `count` times, from `firstTime` to `time`. */
  past?: true
  count?: number
  firstTime?: string
}

export interface MessageFacts extends HopView, Content {
  type: 'message'
  from: Publisher
  /** The rest are on the first line of a tree only. This many lines of copies follow it at once. */
  copies?: number
  permit?: PermitView
  plugins?: { by: string; what: string; stopped?: true }[]
  /** The topic before a plugin changed it. */
  publishedTopic?: string
}

/** What happens to a delivery after its message was routed. */
export interface DeliveryFacts extends Cause {
  type: 'delivery'
  /** Missing where many were dropped at once, or the message lay on disk. */
  id?: string
  topic?: string
  clientId: string
  bridge?: string
  /** `queued` is told only of a message from another node, whose tree could not know. */
  outcome: 'sent' | 'queued' | 'acknowledged' | 'dropped' | 'denied'
  waiting?: DeliveryView['waiting']
  /** The recipient's node, if it was dropped on the way there. */
  boundFor?: string
  /** Acknowledged: since it was sent. Sent: since it was published, unless it never waited. */
  ms?: number
  /** Sent to a new subscription, as the topic's retained message. */
  retained?: true
  from?: Publisher
  count?: number
}

export interface Connected extends Who {
  type: 'connected'
  mqtt: string
  /** In seconds, as is `expiry`: how long the session outlives the connection, or null for ever. */
  keepalive: number
  expiry: number | null
  cleanStart: boolean
  resumed: boolean
}

export interface Disconnected extends Who {
  type: 'disconnected'
  code: EndingCode
  reason: string
  connectedMs: number
  /** Messages that waited for it. */
  waiting: number
  /** The last PUBLISH sent to it. `justBefore`: the link ended within moments of that. */
  lastSent?: { topic?: string; size: number; justBefore: boolean }
  /** For a link that fell silent or broke: the broker's worst lag of the minute before, and who else fell then. */
  lagMs?: number
  fellWith?: { count: number; clientIds: string[] }
}

/** A connection that never got as far as a session. */
export interface Refused extends Who {
  type: 'refused'
  code: EndingCode | TransportFault['code']
  reason: string
  listener: string
}

export interface SubscriptionFacts extends Who {
  type: 'subscribed' | 'unsubscribed' | 'subscription-refused'
  filter: string
  qos?: QoS
  reason?: string
}

export interface WillFacts extends Who {
  type: 'will'
  topic: string
  retain: boolean
  /** What ended the connection. */
  reason: string
}

export interface SessionEnded extends Who {
  type: 'session-ended'
  code: SessionEnd
}

/** Messages were kept as dead letters or, with the code `lost`, are gone for good. */
export interface DeadLettered extends Who {
  type: 'dead-letter'
  code: DeadLetterReason
  reason: string
  /** How many at once. A single one may have its topic. */
  messages: number
  topic?: string
}

export interface PacketFacts extends Who {
  type: 'packet'
  direction: 'in' | 'out'
  packet: string
  size: number
  fields: Record<string, unknown>
}

export type ClientFacts =
  Connected | Disconnected | Refused | SubscriptionFacts | WillFacts | SessionEnded | DeadLettered
export type Facts = MessageFacts | DeliveryFacts | ClientFacts | PacketFacts

export type MessageLine = MessageFacts & Stamp

/** Adds the line to the tree that is being read. If that makes it whole, takes the tree out and returns it. */
export const gatherTree = (partial: MessageLine[], line: MessageLine): MessageLine[] | undefined =>
  partial.push(line) > (partial[0].copies ?? 0) ? partial.splice(0) : undefined

export type TraceLine =
  | { type: 'attached'; node: string; nodes?: string[] }
  /** A node of the cluster is traced from now on, or no longer. */
  | { type: 'node-attached'; node: string }
  | { type: 'node-lost'; node: string; reason: string }
  /** With `since`: the past is over, and what follows is live. */
  | { type: 'live'; node: string }
  /** The reader was too slow, so this many events were passed over. */
  | { type: 'skipped'; node: string; count: number }
  | (Facts & Stamp)

export interface TraceOptions {
  filters?: string[]
  client?: string
  user?: string
  problems?: boolean
  packets?: boolean
  where?: string
  /** Start this many ms back, from the history. */
  since?: number
  /** About so many live lines a second are sent at most. The rest count as skipped. */
  maxRate?: number
}

const ORDINARY_ENDINGS: EndingCode[] = ['disconnect', 'connection-lost', 'shutdown', 'kicked']

export const isOrdinaryEnding = (code: EndingCode): boolean => ORDINARY_ENDINGS.includes(code)

/** Whether `--problems` shows it. A live message is judged by its whole plan instead. */
export function isProblem(facts: Facts): boolean {
  switch (facts.type) {
    case 'message':
      return facts.outcome !== 'routed' && !(facts.outcome === 'no-subscribers' && facts.retain)
    case 'delivery':
      return facts.outcome === 'dropped' || facts.outcome === 'denied'
    case 'disconnected':
      return facts.code === 'connection-lost' || !isOrdinaryEnding(facts.code)
    case 'dead-letter':
      return true
    case 'session-ended':
      return facts.code === 'abandoned' || facts.code === 'owner-left' || facts.code === 'id-collision'
    default:
      return facts.type === 'refused' || facts.type === 'subscription-refused' || facts.type === 'will'
  }
}

/** Who else fell at that moment, if anyone. */
export function describeCompany({ clientId, fellWith }: Disconnected): string | undefined {
  if (fellWith === undefined || fellWith.count < 2) return undefined
  const others = fellWith.clientIds.filter((other) => other !== clientId)
  return andMore(others, fellWith.count - 1)
}

export const describeLastSent = ({ size, topic }: NonNullable<Disconnected['lastSent']>): string =>
  `${size} bytes${topic === undefined ? '' : ` on ${topic}`}`
