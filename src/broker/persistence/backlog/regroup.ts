import { copyBytes } from '../../../mqtt/bytes.js'
import type { Bodies } from './bodies.js'
import type { Segment } from './segment.js'
import type { Slots } from './slots.js'

/** The most that is rewritten at once. Sorting and committing it holds the event loop for some tens of ms. */
const MAX_BYTES = 4 * 1024 * 1024
const MAX_SLOTS = 25_000
/** A record that several sessions share is copied for each, which may add this much to what is stored. */
const MAX_GROWTH = 2
export const MAX_REWRITTEN_BYTES = MAX_GROWTH * MAX_BYTES
/** Regrouping pays if a reader needs at least MIN_SEGMENTS segments, and less than MAX_USEFUL_SHARE of their bytes. */
const MIN_SEGMENTS = 4
const MAX_USEFUL_SHARE = 1 / 16

export interface RegrouperContext {
  readonly slots: Slots
  readonly bodies: Bodies
  /** The oldest first. */
  readonly storedSegments: Set<Segment>
  /** False for the segment that is still being filled, and while the store has no room for a rewrite. */
  mayRewrite(segment: Segment): boolean
  refill(segment: Segment, body: Buffer, slots: number[]): void
  /** Calls `then` once the changes so far have been committed, or that has failed. */
  afterCommit(then: () => void): void
}

/**
 * Messages for many offline sessions are stored in arrival order, so a returning session would have to read nearly
 * the whole backlog to find its own. This sorts a range of segments by session, once, which also helps later readers.
 */
export class Regrouper {
  private range: Segment[] | undefined = undefined
  private readonly waiters = new Set<() => void>()

  constructor(private readonly context: RegrouperContext) {}

  /** Starts regrouping if it pays: only `usefulBytes` of `wanted` are the reader's. True if the reader should wait for `then`. */
  consider(wanted: Segment[], usefulBytes: number, then: () => void): boolean {
    const bytes = wanted.reduce((total, { size }) => total + size, 0)
    if (wanted.length < MIN_SEGMENTS || usefulBytes > bytes * MAX_USEFUL_SHARE || wanted[0].regrouped) return false
    if (this.context.bodies.failure !== undefined) return false
    if (this.range === undefined) {
      const range = this.rangeFrom(wanted[0])
      if (!range.includes(wanted[MIN_SEGMENTS - 1])) return false
      for (const segment of range) segment.regrouped = true
      this.range = range
      this.load(range, 3)
    }
    this.waiters.add(then)
    return true
  }

  /** Ends the regrouping, whether it succeeded or not, and wakes the waiting readers. */
  finish(): void {
    this.range = undefined
    for (const waiter of this.waiters) waiter()
    this.waiters.clear()
  }

  /** No segment in between may be left out: a session's order after a restart is that of the segments. */
  private rangeFrom(first: Segment): Segment[] {
    const range: Segment[] = []
    let bytes = 0
    let slots = 0
    for (const segment of this.context.storedSegments) {
      if (segment.id < first.id) continue
      bytes += segment.size
      slots += segment.live
      if (bytes > MAX_BYTES || slots > MAX_SLOTS || segment.regrouped || !this.context.mayRewrite(segment)) break
      range.push(segment)
    }
    return range
  }

  /** Other readers may evict a body before the last one has loaded, so this makes several `tries`. */
  private load(range: Segment[], tries: number): void {
    const segments = range.filter(({ live }) => live > 0)
    const missing = segments.filter(({ bytes }) => bytes === undefined)
    if (missing.length === 0) {
      if (segments.every((segment) => this.context.mayRewrite(segment))) this.rewrite(segments)
      return this.context.afterCommit(() => this.range === range && this.finish())
    }
    if (tries === 0) return this.finish()
    let left = missing.length
    const loaded = (): void => {
      if (--left === 0 && this.range === range) this.load(range, tries - 1)
    }
    for (const segment of missing) this.context.bodies.load(segment, loaded)
  }

  private rewrite(segments: Segment[]): void {
    const { slots } = this.context
    const sorted = byOwner(segments, slots)
    const total = sorted.reduce((bytes, slot) => bytes + slots.size(slot), 0)
    if (total > MAX_GROWTH * segments.reduce((bytes, segment) => bytes + segment.liveBytes(), 0)) return
    let next = 0
    // Every body is made before any segment changes, because each takes records from all of them.
    const parts = segments.map((segment, index) => {
      const first = next
      const last = index === segments.length - 1
      let size = 0
      while (next < sorted.length && (last || size < total / segments.length)) size += slots.size(sorted[next++])
      const taken = sorted.slice(first, next)
      return { segment, taken, body: gather(taken, size, slots) }
    })
    for (const { segment, body, taken } of parts) this.context.refill(segment, body, taken)
  }
}

/** Each session's slots stay in their order. */
function byOwner(segments: Segment[], slots: Slots): number[] {
  const owned = new Map<number, number[]>()
  for (const ledger of segments.flatMap(({ ledgers }) => ledgers)) {
    for (const slot of ledger) {
      const others = owned.get(slots.owner(slot))
      if (others === undefined) owned.set(slots.owner(slot), [slot])
      else others.push(slot)
    }
  }
  return [...owned.values()].flat()
}

/** Copies the slots' records into one body, and points the slots there. */
function gather(taken: number[], size: number, slots: Slots): Buffer {
  const body = Buffer.allocUnsafeSlow(size)
  let at = 0
  for (const slot of taken) {
    if (slots.size(slot) === 0) continue
    const from = slots.offset(slot)
    slots.moveRecord(slot, at)
    at = copyBytes(slots.ledger(slot)?.segment.bytes as Buffer, from, from + slots.size(slot), body, at)
  }
  return body
}
