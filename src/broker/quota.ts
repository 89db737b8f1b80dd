import type { QoS } from '../mqtt/packet.js'
import type { RequestedFilter } from '../topics/filter.js'
import { Trie } from '../topics/trie.js'
import { SLOT_BYTES } from './backlog/backlog.js'
import type { Broker } from './broker.js'
import type { Courier } from './courier.js'
import { Eviction } from './dead-letters/eviction.js'
import type { DropReason } from './drops.js'
import { FilterPatterns, MAX_PATTERNS } from './filter-patterns.js'
import { COST } from './memory-budget.js'
import type { Message } from './message.js'
import { recordSize } from './record.js'
import type { Session } from './session.js'
import { subscriptionCost } from './subscription.js'

/** Each message owed to a session takes a slot in memory, however much of the store is free. */
export const MAX_WAITING = 20_000_000
/** One session's part of the store. */
const SESSION_SHARE = 1 / 4
/** One session's part of `limits.state`, for its backlog and again for its subscriptions. */
const SESSION_MEMORY_SHARE = 1 / 2
/** A repeated SUBSCRIBE needs memory too, until its retained messages have been sent. */
const REPLAY_SHARE = 1 / 4
/** The last of `limits.state` is for the subscriptions of clean sessions, so that stored ones cannot lock them out. */
const KEPT_FOR_CLEAN_SESSIONS = 1 / 32
/** Dead letters give way once any kind of state has less room than this. It is more than the above, and less than any reserve. */
const NEARLY_REFUSED = 1 / 26
/** The part of `limits.memory` that stays open to short queues, however much stalled readers hold. */
const LEAST_SHARED = 1 / 32
/** So many dead-letter queues may exist however low `limits.sessions` is. */
const MIN_QUEUES = 1000
const ABANDONED_AFTER = 48 * 3600 * 1000

/** The rules for what may wait in memory and on disk. Only `makeRoom` and `evictDeadLetters` change anything. */
export class Quota {
  readonly holders = { count: 0 }

  readonly eviction: Eviction

  constructor(private readonly broker: Broker) {
    this.eviction = new Eviction(broker)
  }

  get storedBytes(): number {
    return this.broker.backlog.storedBytes + this.broker.retained.storedBytes - this.eviction.pendingBytes
  }

  /** How full the store is, from 0 to 1: by its size, or by the memory that its index takes. */
  get fullness(): number {
    return Math.max(this.diskFullness, this.indexFullness)
  }

  /** How much of its share of the store a session's backlog takes, from 0 to 1. */
  share({ queue }: Courier): number {
    const { config, memory } = this.broker
    const ofDisk = Math.max(queue.storedBytes / config.storage.max, queue.length / MAX_WAITING) / SESSION_SHARE
    return Math.max(ofDisk, (queue.length * SLOT_BYTES) / (memory.limit * SESSION_MEMORY_SHARE))
  }

  get storeFailure(): string | undefined {
    return this.broker.journal.failure ?? this.broker.journal.shortage
  }

  /** Whether so little is stored that no session can be refused anything. Other nodes' sessions may be, at any time. */
  get ample(): boolean {
    return this.fullness < SESSION_SHARE / 2 && this.storeFailure === undefined && this.broker.peers === undefined
  }

  /** Why nothing more can be stored, if that is so. */
  refusalToStore(): DropReason | undefined {
    if (this.storeFailure !== undefined) return 'store-failing'
    if (this.fullness < 1 || this.dropsOldest || this.eviction.possible) return undefined
    return this.diskFullness >= 1 ? 'store-full' : 'state-full'
  }

  /** Why the session may not have that filter too, as a sentence that names the limit. */
  refusalToSubscribe(session: Session, requested: string, parsed: RequestedFilter): string | undefined {
    const { subscriptions } = session
    const { config, memory, pump } = this.broker
    if (pump.replayCount * COST.replay > memory.limit * REPLAY_SHARE)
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
      subscriptionCost(requested, true) + Trie.largestGrowth(parsed.filter.split('/').length, 2 * requested.length)
    const room = memory.subscriptions.room - (session.stored ? memory.limit * KEPT_FOR_CLEAN_SESSIONS : 0)
    return growth > room ? 'there is no memory for another subscription (limits.state)' : undefined
  }

  refusalToStoreFor(courier: Courier): DropReason | undefined {
    const { session } = courier
    const full = session.fullElsewhere || (this.share(courier) >= 1 && !this.dropsOldest && !this.abandoned(session))
    return full ? 'backlog-full' : this.refusalToStore()
  }

  /** Why the message cannot wait for that session. For QoS 1 and 2 the router has asked about the store already. */
  refusalToQueue(courier: Courier, message: Message, qos: QoS): DropReason | undefined {
    const { queue } = courier
    const { limits, sessions } = this.broker.config
    if (qos === 0 && queue.qos0 >= (sessions.maxQueuedQos0 ?? Number.POSITIVE_INFINITY)) return 'queue-length'
    if (courier.stores(qos)) return qos === 0 ? this.refusalToStoreFor(courier) : undefined
    if (courier.outlet === undefined) return courier.session.stored ? 'offline' : 'session-ended'
    if (queue.looseBytes === 0) return undefined
    const bytes = queue.looseBytes + recordSize(message)
    if (bytes > limits.queue) return 'queue-full'
    if (this.broker.backlog.looseBytes <= limits.memory / 2) return undefined
    const left = limits.memory - this.broker.transit.bytes
    // A share of what is left, because those who stalled earlier keep their larger ones.
    return bytes > Math.max(left, limits.memory * LEAST_SHARED) / this.holders.count ? 'memory-full' : undefined
  }

  /** After a message was queued: ends an abandoned session, or drops old messages if the config says to. */
  makeRoom(courier: Courier): void {
    const { session, queue } = courier
    if (!session.stored || session.parked) return
    if (this.broker.deadLetters.queues.size > 0 && this.fullness >= 1) this.evictDeadLetters()
    if (this.share(courier) >= 1 && this.abandoned(session)) {
      this.broker.turn.later(() => this.abandoned(session) && this.broker.sessions.end(session, 'abandoned'))
    } else if (this.dropsOldest) {
      while (this.share(courier) > 1 && queue.oldestStored() !== 0) courier.drop(queue.oldestStored(), 'overflow')
      if (this.fullness > 1) this.dropOldestSegment()
    }
  }

  /** Dead letters give way to everything else. Each of their queues takes about the memory of a session. */
  evictDeadLetters(): void {
    const { deadLetters, config } = this.broker
    const crowded = (): boolean =>
      this.fullness >= 1 ||
      this.backlogCrowdsMemory ||
      deadLetters.queues.size > Math.max(config.limits.sessions, MIN_QUEUES)
    while (deadLetters.queues.size > 0 && crowded() && this.eviction.evictOldest());
  }

  get diskFullness(): number {
    return this.storedBytes / this.broker.config.storage.max
  }

  /** Whether the backlog holds memory beyond its reserve that another kind of state is about to be refused. */
  private get backlogCrowdsMemory(): boolean {
    const { accounts, backlog, limit } = this.broker.memory
    if (backlog.bytes < backlog.claimed) return false
    return Object.values(accounts).some((account) => account !== backlog && account.room < limit * NEARLY_REFUSED)
  }

  private get indexFullness(): number {
    const { backlog, memory } = this.broker
    const { bytes, room } = memory.backlog
    return Math.max(backlog.slots.count / MAX_WAITING, bytes / Math.max(bytes + room, 1))
  }

  private get dropsOldest(): boolean {
    return this.broker.config.storage.overflow === 'drop-oldest'
  }

  private abandoned({ offlineSince, bridge }: Session): boolean {
    return bridge === undefined && offlineSince !== undefined && this.broker.turn.wall - offlineSince >= ABANDONED_AFTER
  }

  /** Space comes back a segment at a time, with the next commit. */
  private dropOldestSegment(): void {
    const { backlog, sessions, config, journal, memory } = this.broker
    const { slots } = backlog
    let excess = Math.max(this.storedBytes - config.storage.max, slots.count - MAX_WAITING, -memory.backlog.room)
    for (const segment of backlog.storedSegments) {
      if (excess <= 0) break
      for (const ledger of segment.ledgers) {
        for (const slot of ledger) {
          if (slots.queued(slot) && slots.packetId(slot) === 0)
            sessions.byKey(slots.owner(slot))?.courier.drop(slot, 'overflow')
        }
      }
      excess -= segment.size - segment.liveBytes()
    }
    journal.need()
  }
}
