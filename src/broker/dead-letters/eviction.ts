import type { Backlog } from '../persistence/backlog/backlog.js'
import type { Segment } from '../persistence/backlog/segment.js'
import type { Session } from '../session/session.js'
import type { DeadLetterQueue, DeadLetters } from './dead-letters.js'

const EVICTED = 'dead letters gave way to newer messages, because the store was full'

export interface EvictionContext {
  readonly backlog: Backlog
  readonly deadLetters: DeadLetters
  readonly sessions: { byKey(key: number): Session | undefined }
}

/** Evicts dead letters, the oldest first, to make room for live messages. Space is reclaimed a segment at a time. */
export class Eviction {
  private evictedCount = 0
  /** Segments that are about to shrink or go, with the size that they will have. */
  private readonly shrinking = new Map<Segment, number>()

  constructor(private readonly context: EvictionContext) {}

  /** How many dead letters have been evicted since the start. */
  get count(): number {
    return this.evictedCount
  }

  /** Bytes already evicted, which the backlog still counts until its next commit or compaction. */
  get pendingBytes(): number {
    if (this.shrinking.size === 0) return 0
    let bytes = 0
    for (const [segment, size] of this.shrinking) {
      if (segment.size > size && this.context.backlog.storedSegments.has(segment)) bytes += segment.size - size
      else this.shrinking.delete(segment)
    }
    return bytes
  }

  get possible(): boolean {
    for (const { deliveryQueue, parked } of this.context.deadLetters.queues)
      if (deliveryQueue.queued.length > 0 && !parked) return true
    return false
  }

  /** Drops the letters of the oldest segment that has any. False if there are none. */
  evictOldest(): boolean {
    const { backlog, sessions, deadLetters } = this.context
    const segment = this.oldestSegment()
    if (segment === undefined) return false
    const queues = new Set<DeadLetterQueue>()
    let count = 0
    for (const ledger of segment.ledgers) {
      for (const slot of ledger) {
        const owner = sessions.byKey(backlog.slots.owner(slot))
        if (owner?.deadLetters === undefined || owner.parked) continue
        owner.deliveryQueue.forget(slot)
        queues.add(owner as DeadLetterQueue)
        count++
      }
    }
    const live = segment.liveBytes()
    if (2 * live < segment.size) this.shrinking.set(segment, live)
    for (const queue of queues) deadLetters.closeIfEmpty(queue)
    this.evictedCount += count
    deadLetters.noteLoss(EVICTED, count)
    return true
  }

  private oldestSegment(): Segment | undefined {
    const { backlog, deadLetters } = this.context
    let oldest: Segment | undefined
    for (const { deliveryQueue, parked } of deadLetters.queues) {
      const segment = parked ? undefined : backlog.slots.ledger(deliveryQueue.queued.first)?.segment
      if (segment !== undefined && (oldest === undefined || segment.id < oldest.id)) oldest = segment
    }
    return oldest
  }
}
