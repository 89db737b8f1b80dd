import type { Identity } from '../../auth/access.js'
import type { Ending } from '../model/endings.js'
import type { Origin } from '../model/origin.js'

/** Who wants a client id: a connection, or a bridge that has none yet. */
export interface ClaimRequest {
  readonly clientId: string | undefined
  readonly cleanStart: boolean
  readonly origin: Origin
  /** True once nobody waits for the answer any more. */
  readonly gone: boolean
}

/** The other nodes of a cluster, as the broker needs them. Neither method rejects. */
export interface Peers {
  /**
   * Makes this node the owner of the connection's client id and of any session that it has, and then calls
   * `admit` within a turn. `needsStore` is true if the client has a will or asks for a persistent session.
   */
  claim(
    connection: ClaimRequest,
    identity: Identity,
    needsStore: boolean,
    admit: () => void,
  ): Promise<Ending | undefined>
  /**
   * Resolves once every node knows this turn's subscriptions, and this one knows every node's retained messages.
   * A node that is cut off stops waiting, unless the session is `stored` and so must miss nothing.
   */
  caughtUp(stored?: boolean): Promise<void>
}

/** All that the core asks about a cluster. A lone broker has no peers, and always holds its lease. */
export interface ClusterPort {
  readonly peers: Peers | undefined
  /** Whether this node holds its lease, so that no other can take it over. Needed to acknowledge and send QoS 1 and 2. */
  readonly leased: boolean
}
