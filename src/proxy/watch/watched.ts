import type { QoS, Version } from '../../mqtt/packet.js'
import type { ClientRef, ContentView, Disconnected, MessageFacts, PublisherView } from '../../observe/trace/lines.js'

// What the proxy keeps of connections, sessions and messages. Times are on the monotonic clock.

export type Ending = Pick<Disconnected, 'code' | 'reason' | 'inferred'>

export interface WatchedSubscription {
  session: WatchedSession
  requested: string
  filter: string
  shared: boolean
  qos: QoS
  noLocal: boolean
  /** The connection that made it. On a later one it is only presumed: the client may have bypassed the proxy between. */
  madeOn: WatchedConnection
}

export class WatchedSession {
  connection: WatchedConnection | undefined = undefined
  readonly subscriptions = new Map<string, WatchedSubscription>()
  /** Deliveries that were still expected when their message was reported, by its `key`, oldest first. */
  readonly owed = new Map<number, Recipient[]>()
  owedCount = 0

  constructor(readonly clientId: string) {}
}

export class WatchedConnection {
  readonly openedAt = performance.now()
  version: Version = 4
  /** In seconds. */
  keepalive = 0
  /** Whether the session outlives the connection. */
  persistent = false
  maxPacketSize = Number.POSITIVE_INFINITY
  /** `who` as the sender of its messages, made once for all of them. */
  from: PublisherView | undefined = undefined
  /** Kept for doctor, which compares a Sparkplug node's will with its birth. */
  will: MessageFacts['will'] = null
  /** Set by a successful CONNACK. */
  session: WatchedSession | undefined = undefined
  ending: Ending | undefined = undefined
  /** Its followed publishes that await the broker's answer or PUBCOMP, by packet id. */
  readonly unanswered = new Map<number, WatchedMessage>()
  /** Followed deliveries that await its acknowledgement, by packet id. */
  readonly unacknowledged = new Map<number, Recipient>()
  /** All deliveries that await its acknowledgement, and since when it has acknowledged none of them. */
  inflight = 0
  inflightSince = 0
  lastSentAt = 0
  /** When the newest message that it was sent had been published, and the newest at QoS 1 or 2. */
  newestSent = 0
  newestSentReliably = 0
  /** When it was last sent a packet that could not be read. That may have been any message. */
  unreadableAt = Number.NEGATIVE_INFINITY
  /** The last delivery that matched no publish. It may be a message whose payload the broker changed. */
  lastUnpaired: { topic: string; at: number } | undefined = undefined
  /** Its use of the `Budget` in the second `budgetSecond`, and the messages that were left out. */
  budgetSecond = 0
  spent = 0
  thinned = 0

  constructor(
    public who: ClientRef,
    readonly listener: string,
    /** Whether bytes from the broker may be waiting unread. */
    readonly isCongested: () => boolean,
  ) {}
}

/** One message at one session. */
export interface Recipient {
  message: WatchedMessage
  session: WatchedSession
  subscription: WatchedSubscription | undefined
  qos: QoS
  /** A broker may send one copy for each matching subscription. */
  copiesLeft: number
  /** Whether the message's report waits for this delivery. */
  awaited: boolean
  sentAt: number | undefined
  /** The connection on which a broker that follows MQTT must send it. Unset if there may be a good reason not to. */
  dueOn: WatchedConnection | undefined
}

export interface WatchedMessage {
  id: string
  /** A hash of the topic and payload. */
  key: number
  at: number
  topic: string
  qos: QoS
  retain: boolean
  content: ContentView
  /** Unset if it was first seen on its way out. */
  sender: WatchedConnection | undefined
  from: PublisherView
  answer: MessageFacts['answer']
  /** The broker's own words for a refusal. */
  said: string | undefined
  /** When the broker took it on: at its PUBACK or PUBCOMP, or at once at QoS 0. */
  acceptedAt: number | undefined
  /** Emptied when it is reported. */
  recipients: Map<WatchedSession, Recipient>
  /** How many connected recipients have not been sent it. */
  awaited: number
  /** The shared subscriptions none of whose members has been sent it. */
  groups: Set<string> | undefined
  /** Whether anybody was sent it. */
  reached: boolean
  reported: boolean
}
