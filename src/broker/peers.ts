import type { Identity } from '../auth/access.js'
import type { Connection } from './connection.js'
import type { Ending } from './endings.js'

/** Who wants a client id: a connection, or a bridge that has none yet. */
export type Claiming = Pick<Connection, 'clientId' | 'cleanStart' | 'origin' | 'gone'>

/** The other nodes of a cluster, as the broker needs them. Neither method rejects. */
export interface Peers {
  /**
   * Makes this node the one that holds the connection's client id, with any session that it has, and then calls
   * `admit` within a turn. `needsStore`: it brings a will, or wants its session kept.
   */
  claim(connection: Claiming, identity: Identity, needsStore: boolean, admit: () => void): Promise<Ending | undefined>
  /** Resolves once every node knows this turn's subscriptions, and this one knows every node's retained messages. */
  caughtUp(): Promise<void>
}

/** What a session carries from node to node. */
export interface Passport {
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
