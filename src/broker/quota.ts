import type { QoS } from '../mqtt/packet.js'
import type { Broker } from './broker.js'
import type { Courier } from './courier.js'
import { Eviction } from './dead-letters/eviction.js'
import type { DropReason } from './drops.js'
import type { Message } from './message.js'
import { recordSize } from './record.js'
import type { Session } from './session.js'

/** Each message owed to a session takes a slot in memory, however much of the store is free. */
export const MAX_WAITING = 20_000_000
/** One session's part of the store. */
const SESSION_SHARE = 1 / 4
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
    return this.broker.backlog.storedBytes + this.broker.retained.bytes - this.eviction.pendingBytes
  }

  /** How full the store is, from 0 to 1. */
  get fullness(): number {
    return Math.max(this.storedBytes / this.broker.config.storage.max, this.broker.backlog.slots.count / MAX_WAITING)
  }

  /** How much of its share of the store a session's backlog takes, from 0 to 1. */
  share({ queue }: Courier): number {
    return Math.max(queue.storedBytes / this.broker.config.storage.max, queue.length / MAX_WAITING) / SESSION_SHARE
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
    return this.fullness >= 1 && !this.dropsOldest && !this.eviction.possible ? 'store-full' : undefined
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
    const left = limits.memory - this.broker.backlog.looseBytes
    if (left >= limits.memory / 2) return undefined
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
      this.fullness >= 1 || deadLetters.queues.size > Math.max(config.limits.sessions, MIN_QUEUES)
    while (deadLetters.queues.size > 0 && crowded() && this.eviction.evictOldest());
  }

  private get dropsOldest(): boolean {
    return this.broker.config.storage.overflow === 'drop-oldest'
  }

  private abandoned({ offlineSince, bridge }: Session): boolean {
    return bridge === undefined && offlineSince !== undefined && this.broker.turn.wall - offlineSince >= ABANDONED_AFTER
  }

  /** Space comes back a segment at a time, with the next commit. */
  private dropOldestSegment(): void {
    const { backlog, sessions, config, journal } = this.broker
    const { slots } = backlog
    let excess = Math.max(this.storedBytes - config.storage.max, slots.count - MAX_WAITING)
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
