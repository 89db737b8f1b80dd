import type { Access, Identity, Peer, Permits, Verdict } from '../../auth/access.js'
import { DEFAULT_SESSION_EXPIRY } from '../../config/config.js'
import type { Connection } from '../connection/connection.js'
import type { DeadLetterInfo } from '../model/dead-letter.js'
import type { ClusterIdentity, RemoteSession, SavedSession } from '../model/saved-session.js'
import type { SubscriptionOptions } from '../model/subscription-options.js'
import type { Saved } from '../persistence/journal.js'
import { COST, type MemoryAccount, type MemoryBudget, textBytes } from '../runtime/memory-budget.js'
import type { Timer } from '../runtime/timers.js'
import type { FilterPatterns } from '../subscription/filter-patterns.js'
import type { Subscription } from '../subscription/subscription.js'
import { AwaitingPubrel } from './awaiting-pubrel.js'
import { DeliveryQueue, type DeliveryQueueContext } from './delivery-queue.js'
import type { Will } from './will.js'

export const sameUser = (one: Identity, other: Identity): boolean =>
  one.kind === other.kind && one.username === other.username && one.plugin === other.plugin && one.realm === other.realm

export const mayResume = (owner: Identity, claimant: Identity): boolean =>
  owner.orElse === 'anybody' || [owner, ...(owner.orElse ?? [])].some((each) => sameUser(each, claimant))

const USER_GONE = 'its user is no longer in the config'
const GONE: Verdict & { partly: boolean } = {
  allowed: false,
  partly: false,
  why: USER_GONE,
}

/** For a session whose user has left the config. */
export const NO_PERMITS: Permits = {
  mayPublish: () => false,
  mayReceive: () => false,
  explainPublish: () => GONE,
  judgeFilter: () => GONE,
}

/** Why new access rules end a session's connection, if they do. */
export const whyRevoked = (
  access: Access,
  previous: Access,
  { identity, clientId }: Session,
  peer: Peer,
): string | undefined =>
  access.revoked(identity, peer, previous) ?? (access.permitsOf(identity, clientId) ? undefined : USER_GONE)

/** What a session takes in memory before it subscribes. Its permits keep its names a second time. */
export const sessionCost = (clientId: string, identity: Identity): number =>
  COST.session + 2 * (textBytes(clientId) + textBytes(JSON.stringify(identity)))

export interface SessionContext extends DeliveryQueueContext {
  readonly memory: MemoryBudget
}

/** What the broker holds for one client id. */
export class Session implements Saved {
  /** Whether the session is on disk, as is every session that outlives its connection. */
  readonly stored: boolean
  clientId: string
  identity: Identity
  /** The name of the bridge that it queues for. */
  readonly bridge: string | undefined
  remote: RemoteSession | undefined
  /** This node runs the session's bridge, so it does not hand the session to another node. */
  bridgeRunsHere = false
  /** On the wall clock, as is `offlineSince`. */
  readonly createdAt: number
  offlineSince: number | undefined
  /** How long it outlives its connection, in ms. */
  expiry: number
  /** Whether the client or the config asked for that expiry. */
  expiryChosen: boolean
  /** Set if this is a dead-letter queue instead of a client's session. */
  readonly deadLetters: DeadLetterInfo | undefined
  permits: Permits = NO_PERMITS
  connection: Connection | undefined = undefined
  /** By the filter as requested. */
  readonly subscriptions = new Map<string, Subscription>()
  /** Roughly the memory of its subscriptions, assuming that half of their levels need new trie nodes. */
  subscriptionBytes = 0
  patterns: FilterPatterns | undefined = undefined
  /** The account that its memory is charged to, and the charge for the session itself. */
  readonly account: MemoryAccount
  readonly cost: number
  readonly deliveryQueue: DeliveryQueue
  readonly awaitingPubrel: AwaitingPubrel
  will: Will | undefined = undefined
  /** While offline, the session's expiry. While online, the next resend, if resends are on. */
  timer: Timer | undefined = undefined
  published = 0
  online = false
  /** The session's identity in a cluster. Set once other nodes know of it. */
  passport: ClusterIdentity | undefined
  /**
   * A mirror stands in for a session on another node. `node` names that node, and `fullElsewhere` says that its
   * backlog there is full.
   */
  readonly mirror: boolean
  node: string | undefined = undefined
  fullElsewhere: boolean | 'store-failing' = false
  /** The session is moving to or from another node: its subscriptions match nothing, and its queue is frozen. */
  parked = false
  ended = false
  /** For the planner: whether it ever made a `$local` subscription, and where its delivery is in the current plan. */
  hasLocal = false
  deliveryIndex = 0
  /** For the recorder: where it has written the client's names down. */
  recordedAs = 0
  private drainScheduler: (() => void) | undefined = undefined

  /** `key` is 0 for a session that is not stored. */
  constructor(
    context: SessionContext,
    readonly key: number,
    saved: SavedSession,
  ) {
    this.stored = key !== 0
    this.clientId = saved.clientId
    this.identity = saved.identity
    this.bridge = saved.bridge
    this.remote = saved.remote
    this.createdAt = saved.createdAt
    this.offlineSince = saved.offlineSince
    this.expiry = saved.expiry ?? Number.POSITIVE_INFINITY
    this.expiryChosen = saved.expiryChosen === true || this.expiry !== DEFAULT_SESSION_EXPIRY
    this.deadLetters = saved.deadLetters
    this.passport = saved.passport
    this.mirror = saved.passport?.mirror === true
    this.account = this.stored ? context.memory.sessions : context.memory.connections
    this.cost = sessionCost(saved.clientId, saved.identity)
    this.deliveryQueue = new DeliveryQueue(context, this)
    this.awaitingPubrel = new AwaitingPubrel(context.backlog, key, this.account)
  }

  /** Always the same function, so that waiting twice for one thing counts once. */
  get scheduleDrain(): () => void {
    this.drainScheduler ??= () => this.deliveryQueue.scheduleDrain()
    return this.drainScheduler
  }

  get subscriptionOptions(): SubscriptionOptions[] {
    return [...this.subscriptions.values()].map(({ options }) => options)
  }

  get saved(): SavedSession {
    const { clientId, identity, bridge, remote, createdAt, offlineSince, passport, deadLetters } = this
    const expiry = Number.isFinite(this.expiry) ? this.expiry : undefined
    const expiryChosen = (this.expiryChosen && expiry === DEFAULT_SESSION_EXPIRY) || undefined
    return { clientId, identity, bridge, remote, createdAt, expiry, expiryChosen, offlineSince, passport, deadLetters }
  }

  encode(): Buffer {
    return Buffer.from(JSON.stringify(this.saved))
  }
}
