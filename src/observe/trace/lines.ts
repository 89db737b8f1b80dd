import type { DeadLetterReason } from '../../broker/model/dead-letter.js'
import type { DropReason } from '../../broker/model/drops.js'
import type { EndingCode, SessionEnd } from '../../broker/model/endings.js'
import type { OriginKind } from '../../broker/model/origin.js'
import type { TimeSpec } from '../../config/formats/times.js'
import type { MessageProperties } from '../../mqtt/message-properties.js'
import type { QoS } from '../../mqtt/packet.js'
import type { Decoding } from '../../payload/content.js'
import type { ContextLine } from '../../payload/decoder.js'
import { andMore } from '../../text/phrases.js'
import type { TransportFault } from '../../transport/fault.js'

// The objects that a trace sends, one per line. The `*Facts` types describe events; a `Stamp` adds time and node.
// route-test and the recorder use the same types.

export interface ClientRef {
  clientId?: string
  username?: string
  /** With its port, where that is known. */
  address?: string
}

export interface PublisherView extends ClientRef {
  /** `unknown`: the source saw the message only on its way out of the broker. */
  kind: OriginKind | 'unknown'
}

/** Set on what a proxy worked out, where no packet says it. */
export interface Inference {
  inferred?: true
}

/** Why something did not go through. */
export interface Cause {
  /** Only a proxy says `not-delivered`: it does not learn why. */
  code?: DropReason | 'not-delivered'
  reason?: string
  /** The config key to change. */
  key?: string
}

export interface PermitView {
  allowed: boolean
  why: string
  /** The config line of the rule that decided, or else of the nearest rule. */
  line?: number
}

export interface DeliveryView extends Cause, Inference {
  clientId: string
  /** The name of the bridge, if the recipient is one. */
  bridge?: string
  /** Only from route-test: the topic at the bridge's other broker, if a prefix or target changes it. */
  remoteTopic?: string
  /**
   * Set if the recipient is on another node. `outcome` is then a forecast, and that node's delivery line has the
   * result.
   */
  node?: string
  filter: string
  qos: QoS
  outcome: 'sent' | 'queued' | 'dropped' | 'denied'
  /** What a queued delivery waits for. `unseen`: a proxy expects it, and has not seen it yet. */
  waiting?: 'offline' | 'window-full' | 'link-busy' | 'node' | 'unseen'
}

/** A message at one topic. */
export interface HopView extends Cause {
  id: string
  /** For a route's copy: the id of the copied message, and the route. */
  parent?: string
  route?: { source: string; target: string; line?: number }
  topic: string
  qos: QoS
  retain: boolean
  /** `unseen`: a proxy saw it go to nobody, but the broker may have other clients. */
  outcome: 'routed' | 'denied' | 'no-subscribers' | 'dropped' | 'unseen'
  /** Why the message was not retained although its retain flag was set. */
  notRetained?: string
  deliveries: DeliveryView[]
  /** Deliveries left out, because the trace follows another client. */
  otherDeliveries?: number
}

export interface ContentView extends Decoding {
  size: number
  /** Never cut. `preview` replaces it for a payload that was recorded in part, and on the copies of a huge message. */
  payload?: string
  preview?: string
  encoding?: 'base64'
  properties?: Omit<MessageProperties, 'correlationData'> & { correlationData?: string }
}

export interface Stamp {
  /** ISO 8601, as is `firstTime`. */
  time: string
  node: string
  /** The cluster's name, in a trace of a cluster. */
  cluster?: string
  /**
   * Set on recorded lines. One that stands for repeats happened `count` times, from `firstTime` to `time`.
   */
  past?: true
  count?: number
  firstTime?: string
}

export interface MessageFacts extends HopView, ContentView, Inference {
  type: 'message'
  from: PublisherView
  /** The number of copy lines that follow directly. This and the fields below are only on the first line of a tree. */
  copies?: number
  permit?: PermitView
  plugins?: { by: string; what: string; stopped?: true }[]
  /** The topic before a plugin changed it. */
  publishedTopic?: string
  /** From a proxy, at QoS 1 and 2: the broker's PUBACK or PUBREC, or null if none came in time. */
  answer?: { packet: string; reasonCode: number; ms: number } | null
  /** It is the topic's retained message, sent to a new subscription. It was published at some earlier time. */
  replayed?: true
  /** From a proxy, on a Sparkplug NBIRTH: the sender's will, with its payload in base64, or null if it has none. */
  will?: { topic: string; payload: string } | null
}

/** What happens to a delivery after its message was routed. */
export interface DeliveryFacts extends Cause, Inference {
  type: 'delivery'
  /** Missing if many messages were dropped at once, or the message was on disk. */
  id?: string
  topic?: string
  clientId: string
  bridge?: string
  /** `queued` appears only for a message from another node, whose tree could not report it. */
  outcome: 'sent' | 'queued' | 'acknowledged' | 'dropped' | 'denied'
  waiting?: DeliveryView['waiting']
  /** The recipient's node, if it was dropped on the way there. */
  boundFor?: string
  /** For `acknowledged`, the time since sending. For `sent`, the time since publishing, if the message waited. */
  ms?: number
  /** Sent to a new subscription, as the topic's retained message. */
  retained?: true
  from?: PublisherView
  count?: number
}

export interface Connected extends ClientRef {
  type: 'connected'
  mqtt: string
  /** In seconds. So is `expiry`, the time that the session outlives its connection (null: forever). */
  keepalive: number
  expiry: number | null
  cleanStart: boolean
  resumed: boolean
}

/** How a connection through a proxy can also end. `injected` is the proxy's own doing. */
export type ProxiedEnding = 'closed-by-broker' | 'broker-unreachable' | 'injected'

export interface Disconnected extends ClientRef, Inference {
  type: 'disconnected'
  code: EndingCode | ProxiedEnding
  reason: string
  connectedMs: number
  /** Messages still queued for the client. */
  waiting: number
  /** The last PUBLISH sent to the client. `justBefore` means that the connection ended right after it. */
  lastSent?: { topic?: string; size: number; justBefore: boolean }
  /**
   * For a connection that timed out or broke: the broker's worst lag in the minute before, and who else disconnected.
   */
  lagMs?: number
  fellWith?: { count: number; clientIds: string[] }
}

/** A connection that ended before it had a session. */
export interface Refused extends ClientRef, Inference {
  type: 'refused'
  code: EndingCode | ProxiedEnding | TransportFault['code']
  reason: string
  listener: string
}

export interface SubscriptionFacts extends ClientRef {
  type: 'subscribed' | 'unsubscribed' | 'subscription-refused'
  filter: string
  qos?: QoS
  reason?: string
}

export interface WillFacts extends ClientRef, Inference {
  type: 'will'
  topic: string
  retain: boolean
  /** What ended the connection. */
  reason: string
}

export interface SessionEnded extends ClientRef {
  type: 'session-ended'
  code: SessionEnd
}

/** Messages were kept as dead letters or, with the code `lost`, are gone for good. */
export interface DeadLettered extends ClientRef {
  type: 'dead-letter'
  code: DeadLetterReason
  reason: string
  /** How many messages. `topic` may be set if there is only one. */
  messages: number
  topic?: string
}

export interface PacketFacts extends ClientRef {
  type: 'packet'
  direction: 'in' | 'out'
  packet: string
  size: number
  fields: Record<string, unknown>
}

/** A proxy injected a fault. */
export interface FaultFacts extends ClientRef {
  type: 'fault'
  /** The rule, as it was given to `--fault`. */
  rule: string
  action: string
  /** The packet that set it off. `in` is from the client. */
  packet: string
  direction: 'in' | 'out'
  packetId?: number
  reason: string
}

/** A broker or proxy began to record. `clean` is false if the run before it did not stop in order. */
export interface BrokerStarted {
  type: 'broker-started'
  proxy?: true
  clientId?: undefined
  clean: boolean
  version?: string
}

/** What a source does not have, from the line's `time` to `until`. It names the sender of the messages, if known. */
export interface GapFacts extends ClientRef {
  type: 'gap'
  until: string
  /** Such as `thinned`, `excluded`, `overwritten` or `down`. */
  reason: string
  /** How many messages are missing, if known. */
  count?: number
  /** How many other lines are missing, such as later deliveries or connects. */
  events?: number
  /** Set on the sum of several gaps, between which nothing is missing. */
  intermittent?: true
  /** Set if only messages that match this filter are missing. */
  filter?: string
}

export interface BrokerStopped {
  type: 'broker-stopped'
  proxy?: true
  clientId?: undefined
}

export interface Reloaded {
  type: 'reloaded'
  clientId?: undefined
  /** The first of the changes. */
  changed: string[]
  changes: number
  /** Why the new config was not taken. */
  refused?: string
}

export interface AlarmFacts {
  type: 'alarm'
  clientId?: string
  id: string
  state: 'raised' | 'cleared'
  severity: 'warning' | 'critical'
  title: string
  summary: string
}

/** An operator changed something through the API. */
export interface OperationFacts {
  type: 'operation'
  /** The client that it was about. */
  clientId?: string
  operation: string
  /** The name, filter or address that it was about. */
  subject?: string
  /** The control socket, or the caller's address. */
  by: string
  failed?: true
}

export type BrokerFacts = BrokerStarted | BrokerStopped | Reloaded | AlarmFacts | OperationFacts

export type ClientFacts =
  Connected | Disconnected | Refused | SubscriptionFacts | WillFacts | SessionEnded | DeadLettered
export type Facts = MessageFacts | DeliveryFacts | ClientFacts | PacketFacts | FaultFacts | BrokerFacts | GapFacts

export type MessageLine = MessageFacts & Stamp
export type Gap = GapFacts & Stamp

/** Adds a line to the tree being read. If that completes the tree, returns it and empties `partial`. */
export const gatherTree = (partial: MessageLine[], line: MessageLine): MessageLine[] | undefined =>
  partial.push(line) > (partial[0].copies ?? 0) ? partial.splice(0) : undefined

export type TraceLine =
  | { type: 'attached'; node: string; nodes?: string[] }
  /** A node of the cluster joined or left the trace. */
  | { type: 'node-attached'; node: string }
  | { type: 'node-lost'; node: string; reason: string }
  /** With `since`: the past has been sent, and live lines follow. */
  | { type: 'live'; node: string }
  /** Only with the option `progress`: how many of the recording's segments have been searched. */
  | { type: 'progress'; node: string; done: number; total: number }
  /** Only with the option `prefilter`: so many payloads were left out. */
  | { type: 'prefiltered'; node: string; count: number }
  /** The reader was too slow, so this many events were skipped. */
  | { type: 'skipped'; node: string; count: number }
  /** Only with the option `context`. */
  | ContextLine
  | (Facts & Stamp)

export interface TraceOptions {
  filters?: string[]
  client?: string
  user?: string
  problems?: boolean
  packets?: boolean
  /** Also every connect and disconnect, which `filters` would leave out. */
  connections?: boolean
  /** These two are not a source's job: a `PayloadStage` after it answers them. */
  where?: string
  decoded?: boolean
  /** Also send the lines that a `PayloadStage` needs. */
  context?: boolean
  /** With any of these three, the trace begins in the past. With `until`, it ends there too. */
  since?: TimeSpec
  until?: TimeSpec
  /** Of the past, only about this many messages, the newest. */
  limit?: number
  progress?: boolean
  /** The `where` that a later stage applies. A source may leave out messages that fail it. */
  prefilter?: string
  /** The approximate limit on live lines per second. The rest count as skipped. */
  maxRate?: number
}

export const asksAboutPast = ({ since, until, limit }: TraceOptions): boolean => (since ?? until ?? limit) !== undefined

const ORDINARY_ENDINGS: Disconnected['code'][] = ['disconnect', 'connection-lost', 'shutdown', 'kicked']
/** Whether the broker took the message, at the line's time. */
export const wasPublished = (line: MessageLine): boolean =>
  line.outcome !== 'denied' && line.outcome !== 'dropped' && !line.replayed

export const isOrdinaryEnding = (code: Disconnected['code']): boolean => ORDINARY_ENDINGS.includes(code)

const isUnmatched = ({ outcome }: Pick<HopView, 'outcome'>): boolean =>
  outcome === 'no-subscribers' || outcome === 'unseen'

/** Whether `--problems` shows it. A live message is judged by its whole plan instead. */
export function isProblem(facts: Facts): boolean {
  switch (facts.type) {
    case 'message':
      return facts.outcome !== 'routed' && !(isUnmatched(facts) && facts.retain)
    case 'delivery':
      return facts.outcome === 'dropped' || facts.outcome === 'denied'
    case 'disconnected':
      return facts.code === 'connection-lost' || !isOrdinaryEnding(facts.code)
    case 'dead-letter':
    case 'fault':
      return true
    case 'broker-started':
      return !facts.clean
    case 'session-ended':
      return facts.code === 'abandoned' || facts.code === 'owner-left' || facts.code === 'id-collision'
    default:
      return facts.type === 'refused' || facts.type === 'subscription-refused' || facts.type === 'will'
  }
}

/** Names the other clients that disconnected at the same moment, if any. */
export function describeOthersAffected({ clientId, fellWith }: Disconnected): string | undefined {
  if (fellWith === undefined || fellWith.count < 2) return undefined
  const others = fellWith.clientIds.filter((other) => other !== clientId)
  return andMore(others, fellWith.count - 1)
}

export const describeLastSent = ({ size, topic }: NonNullable<Disconnected['lastSent']>): string =>
  `${size} bytes${topic === undefined ? '' : ` on ${topic}`}`
