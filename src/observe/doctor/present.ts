import type { QoS } from '../../mqtt/packet.js'
import type { Trie } from '../../topics/trie.js'
import type { FilterView } from '../subscribers.js'
import type { ClientRef, PublisherView } from '../trace/lines.js'

export interface TopicState {
  name: string
  count: number
  lastAt: number
  /** The last publisher. */
  origin: PublisherView
}

export interface RetainedState {
  topic: string
  /** At least its start. */
  payload: Buffer
  origin: PublisherView
  receivedAt: number
  replays?: number
}

/**
 * How things stand, as a running broker or an observer knows it. Doctor looks here for conditions that last, and to see
 * whether a past problem has been solved. The optional members are those that only a running broker has.
 */
export interface Present {
  /** On the wall clock. For a file or a stopped broker, when its events end. */
  readonly now: number
  /** How many are connected. */
  readonly clients: number
  readonly filters: Trie<FilterView>
  connectionOf(clientId: string): { openedAt: number; address?: string } | undefined
  sessionOf(clientId: string): { subscriptions: ReadonlyMap<string, { requested: string; qos: QoS }> } | undefined
  /** Whether its session outlives its connection, but is not kept QoS 0 messages. */
  losesQos0(clientId: string): boolean
  topics(): Iterable<TopicState>
  topicNamed(name: string): TopicState | undefined
  /** An item is valid until the next. `undefined` only marks a place to pause. */
  retained(): Iterable<RetainedState | undefined>
  /** Set if the sessions are checked where they are kept, so that their connects need not be. */
  readonly checksSessions?: true
  /** These three follow the config in force, which a reload may have changed. */
  readonly packetSize?: number
  mayPublish?(client: ClientRef, topic: string): boolean
  maySubscribe?(client: ClientRef, filter: string): boolean
}
