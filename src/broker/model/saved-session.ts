import type { Identity } from '../../auth/access.js'
import type { BridgeRule } from '../../config/config.js'
import type { DeadLetterInfo } from './dead-letter.js'

/** What a bridge knows of its session at the other broker. */
export interface RemoteSession {
  /** Its id there, unless the config gives one. */
  clientId: string
  /** The id that it last connected with. */
  lastId?: string
  /** The `in` rules whose filters the session of that id may have, and whether they lack No Local. */
  rules: BridgeRule[]
  echoes?: boolean
}

export interface SavedSession {
  clientId: string
  identity: Identity
  bridge?: string
  remote?: RemoteSession
  createdAt: number
  /** None: it never expires. */
  expiry?: number
  /** The client or the config chose `expiry`. Only written where that equals the default. */
  expiryChosen?: true
  /** None: it was online. */
  offlineSince?: number
  passport?: ClusterIdentity
  deadLetters?: DeadLetterInfo
}

/** What a session carries from node to node. */
export interface ClusterIdentity {
  /** Unique in the cluster. */
  uid: string
  /** The id of the last message taken from each node, by which a repeat is known. */
  cursors: Record<string, number>
  /** The session lives on another node. This one stands in for it, and holds what that node has not taken yet. */
  mirror?: true
  /** Ids of its latest moves. This copy began with all that the session held at each. */
  moves?: string[]
  /** The move for which this copy was parked or made, until it is put to use. */
  parkedFor?: string
}
