import type { Config } from '../../config/config.js'
import type { QoS } from '../../mqtt/packet.js'
import { countLevels, type RequestedFilter } from '../../topics/filter.js'
import { Trie } from '../../topics/trie.js'
import { Eviction, type EvictionContext } from '../dead-letters/eviction.js'
import type { Counters } from '../model/counters.js'
import type { DropReason } from '../model/drops.js'
import type { SessionEnd } from '../model/endings.js'
import type { Message } from '../model/message.js'
import { recordSize } from '../model/record.js'
import { SLOT_BYTES } from '../persistence/backlog/backlog.js'
import type { Journal } from '../persistence/journal.js'
import type { ClusterPort } from '../ports/cluster.js'
import type { RetainedMessages } from '../routing/retained.js'
import { COST, type MemoryBudget } from '../runtime/memory-budget.js'
import type { TransitMemory } from '../runtime/transit-memory.js'
import type { Turn } from '../runtime/turn.js'
import { FilterPatterns, MAX_PATTERNS } from '../subscription/filter-patterns.js'
import { subscriptionCost } from '../subscription/subscription.js'
import type { DeliveryQueue } from './delivery-queue.js'
import type { QueueDrainer } from './queue-drainer.js'
import type { Session } from './session.js'

/** Each delivery pending for a session takes a slot in memory, however much of the store is free. */
export const MAX_WAITING = 20_000_000
/** One session's part of the store. */
const SESSION_SHARE = 1 / 4
/** One session's part of `limits.state`, for its backlog and again for its subscriptions. */
const SESSION_MEMORY_SHARE = 1 / 2
/** A repeated SUBSCRIBE needs memory too, until its retained messages have been sent. */
const REPLAY_SHARE = 1 / 4
/** This part of `limits.state` is reserved for clean sessions' subscriptions, so that stored sessions cannot lock them out. */
const KEPT_FOR_CLEAN_SESSIONS = 1 / 32
/**
 * Dead letters are evicted when another MemoryAccount has less than this part of `limits.state` free. Keep it above
 * KEPT_FOR_CLEAN_SESSIONS, and below each account's reserved share.
 */
const EVICTION_THRESHOLD = 1 / 26
/** The part of `limits.memory` that stays open to short queues, however much stalled readers hold. */
const MIN_SHARED_MEMORY = 1 / 32
/** This many dead-letter queues may exist however low `limits.sessions` is. */
const MIN_QUEUES = 1000
/** The store measures its free space this often, so evicting faster would take more letters than is needed. */
const DISK_CHECK_MS = 1000
const SEGMENTS_PER_DISK_CHECK = 16
const ABANDONED_AFTER = 48 * 3600 * 1000

export interface QuotaContext extends EvictionContext {
  readonly cluster: ClusterPort
  readonly config: Config
  readonly counters: Counters
  readonly journal: Journal
  readonly memory: MemoryBudget
  readonly drainer: Pick<QueueDrainer, 'replayCount'>
  readonly retained: Pick<RetainedMessages, 'storedBytes'>
  readonly sessions: {
    byKey(key: number): Session | undefined
    end(session: Session, why: SessionEnd): void
  }
  readonly transit: TransitMemory
  readonly turn: Turn
}

/** The rules for what may wait in memory and on disk. Only `makeRoom` and `evictDeadLetters` change anything. */
export class Quota {
  /** How many queues hold messages in memory. */
  readonly holders = { count: 0 }

  readonly eviction: Eviction
  /** When refusals for lack of disk space were last counted, and how many there had been. */
  private diskChecked = { at: Number.NEGATIVE_INFINITY, refusals: 0 }

  constructor(private readonly context: QuotaContext) {
    this.eviction = new Eviction(context)
  }

  get storedBytes(): number {
    return this.context.backlog.storedBytes + this.context.retained.storedBytes - this.eviction.pendingBytes
  }

  /** How full the store is, from 0 to 1: by its size, or by the memory that its index takes. */
  get fullness(): number {
    return Math.max(this.diskFullness, this.indexFullness)
  }

  /** How much of its share of the store a session's backlog takes, from 0 to 1. */
  share({ queued }: DeliveryQueue): number {
    const { config, memory } = this.context
    const ofDisk = Math.max(queued.storedBytes / config.storage.max, queued.length / MAX_WAITING) / SESSION_SHARE
    return Math.max(ofDisk, (queued.length * SLOT_BYTES) / (memory.limit * SESSION_MEMORY_SHARE))
  }

  get storeFailure(): string | undefined {
    return this.context.journal.failure ?? this.context.journal.shortage
  }

  /** Whether the store is so empty that no quota can refuse a message. Never in a cluster, where a remote session may be full. */
  get nearlyEmpty(): boolean {
    return (
      this.fullness < SESSION_SHARE / 2 && this.storeFailure === undefined && this.context.cluster.peers === undefined
    )
  }

  /** Why nothing more can be stored, or undefined if there is room. */
  refusalToStore(): DropReason | undefined {
    if (this.storeFailure !== undefined) return 'store-failing'
    if (this.fullness < 1 || this.dropsOldest || this.eviction.possible) return undefined
    return this.diskFullness >= 1 ? 'store-full' : 'state-full'
  }

  /** Why the session may not add this subscription, as a sentence that names the limit. */
  refusalToSubscribe(session: Session, requested: string, parsed: RequestedFilter): string | undefined {
    const { subscriptions } = session
    const { config, memory, drainer } = this.context
    if (drainer.replayCount * COST.replay > memory.limit * REPLAY_SHARE)
      return 'too many subscriptions are waiting for their retained messages (limits.state)'
    if (subscriptions.has(requested)) return undefined
    if (subscriptions.size >= config.limits.subscriptions)
      return `it has ${config.limits.subscriptions} subscriptions (limits.subscriptions)`
    if (subscriptions.size >= MAX_PATTERNS) session.patterns ??= new FilterPatterns(subscriptions.values())
    if (session.patterns?.hasRoomFor(parsed) === false)
      return `its filters have ${MAX_PATTERNS} different patterns of levels, wildcards and shared groups`
    if (session.subscriptionBytes > memory.limit * SESSION_MEMORY_SHARE)
      return 'its subscriptions take half of the memory that all clients share (limits.state)'
    const growth =
      subscriptionCost(requested, true) + Trie.largestGrowth(countLevels(parsed.filter), 2 * requested.length)
    const room = memory.subscriptions.room - (session.stored ? memory.limit * KEPT_FOR_CLEAN_SESSIONS : 0)
    return growth > room ? 'there is no memory for another subscription (limits.state)' : undefined
  }

  refusalToStoreFor(deliveryQueue: DeliveryQueue): DropReason | undefined {
    const { session } = deliveryQueue
    if (session.fullElsewhere === 'store-failing') return 'store-failing'
    // The message will be dropped for this session alone, so it needs no room.
    if (this.isAtQueueMax(deliveryQueue)) return undefined
    const full =
      session.fullElsewhere || (this.share(deliveryQueue) >= 1 && !this.dropsOldest && !this.abandoned(session))
    return full ? 'backlog-full' : this.refusalToStore()
  }

  /** Why the message cannot wait for that session. For QoS 1 and 2 the router has asked about the store already. */
  refusalToQueue(deliveryQueue: DeliveryQueue, message: Message, qos: QoS): DropReason | undefined {
    const { queued } = deliveryQueue
    const { limits, sessions } = this.context.config
    if (qos === 0 && queued.qos0 >= (sessions.maxQueuedQos0 ?? Number.POSITIVE_INFINITY)) return 'queue-length'
    if (deliveryQueue.stores(qos) && this.isAtQueueMax(deliveryQueue)) return 'queue-max'
    if (deliveryQueue.stores(qos)) return qos === 0 ? this.refusalToStoreFor(deliveryQueue) : undefined
    if (deliveryQueue.target === undefined) return deliveryQueue.session.stored ? 'offline' : 'session-ended'
    if (queued.memoryBytes === 0) return undefined
    const bytes = queued.memoryBytes + recordSize(message)
    if (bytes > limits.queue) return 'queue-full'
    if (this.context.backlog.memoryBytes <= limits.memory / 2) return undefined
    const left = limits.memory - this.context.transit.bytes
    // Divide what is left, not the whole limit: clients that stalled earlier still hold their larger shares.
    return bytes > Math.max(left, limits.memory * MIN_SHARED_MEMORY) / this.holders.count ? 'memory-full' : undefined
  }

  /** After a message was queued: ends an abandoned session, or drops old messages if the config says to. */
  makeRoom(deliveryQueue: DeliveryQueue): void {
    const { session, queued } = deliveryQueue
    if (!session.stored || session.parked) return
    if (this.context.deadLetters.queues.size > 0 && this.fullness >= 1) this.evictDeadLetters()
    if (this.share(deliveryQueue) >= 1 && this.abandoned(session)) {
      this.context.turn.later(() => this.abandoned(session) && this.context.sessions.end(session, 'abandoned'))
    } else if (this.dropsOldest) {
      while (this.share(deliveryQueue) > 1 && queued.oldestStored() !== 0)
        deliveryQueue.drop(queued.oldestStored(), 'overflow')
      if (this.fullness > 1) this.dropOldestSegment()
    }
  }

  /** Evicts dead letters while anything else needs their space. Each of their queues takes about the memory of a session. */
  evictDeadLetters(): void {
    const { deadLetters, config } = this.context
    const needsSpace = (): boolean =>
      this.fullness >= 1 ||
      this.backlogCrowdsMemory ||
      deadLetters.queues.size > Math.max(config.limits.sessions, MIN_QUEUES)
    while (deadLetters.queues.size > 0 && needsSpace() && this.eviction.evictOldest());
    this.evictForDisk()
  }

  /** A disk can be short for a while with no harm done, so letters go only while clients are being refused. */
  private evictForDisk(): void {
    const { counters, journal, turn } = this.context
    if (turn.now - this.diskChecked.at < DISK_CHECK_MS) return
    const refusals = counters.drops['store-failing'] + counters.endings['store-failing']
    const needed = refusals > this.diskChecked.refusals && journal.shortage !== undefined
    this.diskChecked = { at: turn.now, refusals }
    for (let left = needed ? SEGMENTS_PER_DISK_CHECK : 0; left > 0 && this.eviction.evictOldest(); left--);
  }

  get diskFullness(): number {
    return this.storedBytes / this.context.config.storage.max
  }

  /** Whether the backlog is over its reserve while another account is nearly out of room. */
  private get backlogCrowdsMemory(): boolean {
    const { accounts, backlog, limit } = this.context.memory
    if (backlog.bytes < backlog.claimed) return false
    return Object.values(accounts).some((account) => account !== backlog && account.room < limit * EVICTION_THRESHOLD)
  }

  private get indexFullness(): number {
    const { backlog, memory } = this.context
    const { bytes, room } = memory.backlog
    return Math.max(backlog.slots.count / MAX_WAITING, bytes / Math.max(bytes + room, 1))
  }

  private get dropsOldest(): boolean {
    return this.context.config.storage.overflow === 'drop-oldest'
  }

  /** A connected client may fall further behind than `sessions.queue.max`, up to its share of the store. */
  private isAtQueueMax(deliveryQueue: DeliveryQueue): boolean {
    const { queued, inflight, target, session } = deliveryQueue
    const { maxQueued } = this.context.config.sessions
    if (maxQueued === undefined || session.mirror) return false
    return (
      queued.length - queued.qos0 - inflight.size >= maxQueued &&
      (target === undefined || this.share(deliveryQueue) >= 1)
    )
  }

  private abandoned({ offlineSince, bridge }: Session): boolean {
    return (
      bridge === undefined && offlineSince !== undefined && this.context.turn.wall - offlineSince >= ABANDONED_AFTER
    )
  }

  /** Space comes back a segment at a time, with the next commit. */
  private dropOldestSegment(): void {
    const { backlog, sessions, config, journal, memory } = this.context
    const { slots } = backlog
    let excess = Math.max(this.storedBytes - config.storage.max, slots.count - MAX_WAITING, -memory.backlog.room)
    for (const segment of backlog.storedSegments) {
      if (excess <= 0) break
      for (const ledger of segment.ledgers) {
        for (const slot of ledger) {
          if (slots.queued(slot) && slots.packetId(slot) === 0)
            sessions.byKey(slots.owner(slot))?.deliveryQueue.drop(slot, 'overflow')
        }
      }
      excess -= segment.size - segment.liveBytes()
    }
    journal.need()
  }
}
