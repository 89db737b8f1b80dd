import type { Identity } from '../../auth/access.js'
import type { BridgeRule } from '../../config/config.js'
import type { DeadLetterInfo } from './dead-letter.js'

/** What a bridge knows of its session at the other broker. */
export interface RemoteSession {
  /** The client id at the other broker, unless the config gives one. */
  clientId: string
  /** The id that it last connected with. */
  lastId?: string
  /** The `in` rules whose filters the session of that id may have, and whether they lack No Local. */
  rules: BridgeRule[]
  echoes?: boolean
  /** It last connected with a clean session, so the other broker has kept nothing. */
  clean?: true
  /** The status that its last link retained on this broker, for whoever finds the session after a crash. */
  localStatus?: { topic: string; online: string; offline: string }
}

export interface SavedSession {
  clientId: string
  identity: Identity
  bridge?: string
  remote?: RemoteSession
  createdAt: number
  /** Absent if the session never expires. */
  expiry?: number
  /** The client or the config chose `expiry`. Only written where that equals the default. */
  expiryChosen?: true
  /** Absent if the session was online. */
  offlineSince?: number
  /** Its id and history in a cluster. The name is that of the stored key. */
  passport?: ClusterIdentity
  deadLetters?: DeadLetterInfo
}

/** What a session carries from node to node. */
export interface ClusterIdentity {
  /** Unique in the cluster. */
  uid: string
  /** The id of the last message received from each node, for detecting duplicates. */
  cursors: Record<string, number>
  /** The session lives on another node. This one stands in for it, and holds what that node has not taken yet. */
  mirror?: true
  /** Set for the mirror of a session that is not stored. */
  clean?: true
  /** Ids of the session's latest moves between nodes. This copy includes all that the session held at each of them. */
  moves?: string[]
  /** The move for which this copy was parked or made, until it is put to use. */
  parkedFor?: string
  /**
   * The range of packet ids for its QoS 2 deliveries; 0 if absent. Set where NATS may have lost a later version of the
   * session, whose ids the client may still hold.
   */
  idRange?: number
}
