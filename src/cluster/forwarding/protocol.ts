import type { Identity } from '../../auth/access.js'
import type { Ending } from '../../broker/model/endings.js'
import type { RemoteSession, SavedSession } from '../../broker/model/saved-session.js'
import type { SavedSubscription, SubscriptionOptions } from '../../broker/model/subscription-options.js'

// The control messages between members. Their keys and call names are the wire format.

export interface AnnouncedState {
  online: boolean
  /** The session's backlog is full. */
  full: boolean | 'store-failing'
  /** The session is being moved, and accepts no deliveries under this handle. */
  paused: boolean
}

/** What a member broadcasts about its sessions. A handle identifies a session until it is paused or gone. */
export type SessionEvent = { handle: number } & (
  | ({
      kind: 'session'
      uid: string
      /** The revision of the session's claim. If two members announce one session, the higher epoch wins. */
      epoch: number
      clientId: string
      identity: Identity
      bridge?: string
      remote?: RemoteSession
      /** It is not stored, so it ends with its node. */
      clean?: true
      subscriptions: SubscriptionOptions[]
    } & AnnouncedState)
  | ({ kind: 'state' } & AnnouncedState)
  | { kind: 'subscribed'; subscription: SubscriptionOptions }
  | { kind: 'unsubscribed'; requested: string }
  | { kind: 'ended' }
  /** Another member owns the session now, and will announce it. */
  | { kind: 'moved' }
  /** A session that may be in a store that awaits repair. Its handle is 0. */
  | { kind: 'expected'; session: SavedSession; subscriptions: SubscriptionOptions[] }
)

/** The connecting client for which a session is requested. */
export interface Claimant {
  identity: Identity
  cleanStart: boolean
  /** Where the client connected from, for the log of the node that gives the session up. */
  from: string
}

/** A stored session without its messages. */
export interface SessionSnapshot {
  session: SavedSession
  subscriptions: SavedSubscription[]
  /** The ids of incoming QoS 2 packets that await PUBREL. */
  unreleased: number[]
  /** Those of their messages, where known. An older node sends none. */
  checksums?: (number | null)[]
}

export interface Calls {
  /**
   * Answered after all earlier traffic, with the sequence number of the last retained message that the member wrote.
   * With `saved`, only once the member has committed what that traffic changed. An older node ignores this.
   */
  ping(args: { saved: true } | undefined): { retainedSeq: number }
  /** Like `ping`, but answered only once the member's claims in progress are decided. */
  sync(): object
  /**
   * Asks for a client id. `revision` is that of the member's claim, which may be newer than the one the caller read.
   * If the reply has a snapshot (`dossier`), the member keeps the session parked for `page` and `conclude`.
   */
  yield(args: { clientId: string; claimant?: Claimant }): {
    refusal?: Ending
    revision?: number
    dossier?: SessionSnapshot
  }
  /** The session's next messages, attached as a batch. `failed` means that the session has ended meanwhile. */
  page(args: { clientId: string }): { done: boolean; failed?: true }
  /** Ends a move, whether or not the caller won the claim. */
  conclude(args: { clientId: string }): object
  /** Asks the member to fetch a session's messages with `page`, and add them to its session with the same client id. */
  merge(args: { dossier: SessionSnapshot }): { outcome: 'merged' | 'absent' | 'refused' }
  /** Carries the attached bytes of a connection to the member's control API. */
  tunnel(args: { id: string; step?: 'open' | 'end' }): object
}

export type CallArgs<Name extends keyof Calls> = Parameters<Calls[Name]>[0]
export type CallResult<Name extends keyof Calls> = ReturnType<Calls[Name]> & { bytes?: Buffer }
