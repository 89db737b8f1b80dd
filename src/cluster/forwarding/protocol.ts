import type { Identity } from '../../auth/access.js'
import type { Ending } from '../../broker/model/endings.js'
import type { RemoteSession, SavedSession } from '../../broker/model/saved-session.js'
import type { SavedSubscription, SubscriptionOptions } from '../../broker/model/subscription-options.js'

// What members say to each other, besides messages.

export interface AnnouncedState {
  online: boolean
  /** Nothing more can be stored for it. */
  full: boolean
  /** It is being moved, and takes nothing under this handle. */
  paused: boolean
}

/** What a member tells all others of its sessions. A handle names a session until that is paused or gone. */
export type SessionEvent = { handle: number } & (
  | ({
      kind: 'session'
      uid: string
      /** The revision of its claim. Of two members that announce one session, the higher is right. */
      epoch: number
      clientId: string
      identity: Identity
      bridge?: string
      remote?: RemoteSession
      subscriptions: SubscriptionOptions[]
    } & AnnouncedState)
  | ({ kind: 'state' } & AnnouncedState)
  | { kind: 'subscribed'; subscription: SubscriptionOptions }
  | { kind: 'unsubscribed'; requested: string }
  | { kind: 'ended' }
  /** Another member has it now, and announces it. */
  | { kind: 'moved' }
)

/** The client for whom a session is wanted. */
export interface Claimant {
  identity: Identity
  cleanStart: boolean
  /** For the log of the node that loses it. */
  from: string
}

/** All of a stored session but its messages. */
export interface SessionSnapshot {
  session: SavedSession
  subscriptions: SavedSubscription[]
  unreleased: number[]
}

export interface Calls {
  /** Answered after all that was said before, with the member's last write of a retained message. */
  ping(): { retainedSeq: number }
  /** As `ping`, and answered only when it is certain which sessions the member has. */
  sync(): object
  /**
   * Asks for a client id. `revision` is that of the member's claim, which it may have written again since it was read.
   * With a dossier the member waits, holding the session, for `page` and `conclude`.
   */
  yield(args: { clientId: string; claimant?: Claimant }): {
    refusal?: Ending
    revision?: number
    dossier?: SessionSnapshot
  }
  /** The next of the session's messages, attached as a batch. `failed`: the session has ended meanwhile. */
  page(args: { clientId: string }): { done: boolean; failed?: true }
  /** The claim has been decided, one way or the other. */
  conclude(args: { clientId: string }): object
  /** Has the member add a session's messages to its own session with that client id. It asks for them with `page`. */
  merge(args: { dossier: SessionSnapshot }): { outcome: 'merged' | 'absent' | 'refused' }
  /** A piece of a connection to the member's control API, attached. */
  tunnel(args: { id: string; step?: 'open' | 'end' }): object
}

export type CallArgs<Name extends keyof Calls> = Parameters<Calls[Name]>[0]
export type CallResult<Name extends keyof Calls> = ReturnType<Calls[Name]> & { bytes?: Buffer }
