import type { Broker } from '../broker/index.js'
import type { PeerLink } from './forwarding/peer-link.js'
import type { Lease } from './membership/lease.js'
import type { Membership } from './membership/membership.js'
import type { Bus } from './nats/bus.js'
import type { Generation } from './repair/generation.js'

/** The checks resolve at once unless NATS has been out of reach, and reject if it has lost data. */
export interface LossChecks {
  /** Reads this node's latest writes back. */
  checkAfterGap(): Promise<void>
  /** Waits until every node has done so, or has been taken over. */
  checkAllNodes(): Promise<void>
  /** Whether NATS may have restarted in the last `ms`, or in the minutes before. */
  hadGapWithin(ms: number): boolean
}

/** What a `Member` offers to its parts. Each part picks what it needs, so none of them imports `Member`. */
export interface MemberContext {
  readonly broker: Broker
  readonly bus: Bus
  readonly generation: Generation
  readonly lease: Lease
  readonly lossWatch: LossChecks | undefined
  /** Whether the member is being taken over, and NATS may have lost later versions of its sessions. */
  readonly mayBeBehind: boolean
  readonly membership: Membership
  /** The name of the node. */
  readonly name: string
  /** Whether the member's store was restored from a local copy after NATS lost data. */
  readonly repaired: boolean
  /** Aborted when the member ends. */
  readonly signal: AbortSignal
  /** The id of the member's store. */
  readonly store: string

  /** A short wait before a retry. */
  backOff(): Promise<void>
  /**
   * Resolves once every node has received all that was sent to it in this turn.
   * The result is the sequence number of the latest retained message that any of them wrote.
   */
  barrier(): Promise<number>
  isMember(store: string): Promise<boolean>
  linkTo(store: string): PeerLink | undefined
  /** Resolves once every session in the cluster has been announced to this member. */
  sync(): Promise<void>
}
