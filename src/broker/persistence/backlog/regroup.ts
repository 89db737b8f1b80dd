import { copyBytes } from '../../../mqtt/bytes.js'
import type { Bodies } from './bodies.js'
import type { Segment } from './segment.js'
import type { Slots } from './slots.js'

/** The most that is rewritten at once. It is half of the body cache, and takes about 20 ms to sort. */
const MAX_BYTES = 8 * 1024 * 1024
const MAX_SLOTS = 50_000
/** A record that several sessions share is copied for each, which may add this much to what is stored. */
const MAX_GROWTH = 2
export const MAX_REWRITTEN_BYTES = MAX_GROWTH * MAX_BYTES
/** It is worth it to a reader that would need this many of the segments, for less than this share of their bytes. */
const MIN_SEGMENTS = 4
const MAX_USEFUL_SHARE = 1 / 16

export interface RegroupHost {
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
 * Messages for many offline sessions lie in the order they came, so a session that returns would have to read nearly
 * the whole backlog for its own few. This sorts a stretch of segments by session, once, for all later readers too.
 */
export class Regrouper {
  private stretch: Segment[] | undefined = undefined
  private readonly waiters = new Set<() => void>()

  constructor(private readonly host: RegroupHost) {}

  /** `wanted` hold `usefulBytes` for the reader. True if it should wait for `then`, and look again. */
  consider(wanted: Segment[], usefulBytes: number, then: () => void): boolean {
    const bytes = wanted.reduce((total, { size }) => total + size, 0)
    if (wanted.length < MIN_SEGMENTS || usefulBytes > bytes * MAX_USEFUL_SHARE || wanted[0].regrouped) return false
    if (this.host.bodies.failure !== undefined) return false
    if (this.stretch === undefined) {
      const stretch = this.stretchFrom(wanted[0])
      if (!stretch.includes(wanted[MIN_SEGMENTS - 1])) return false
      for (const segment of stretch) segment.regrouped = true
      this.stretch = stretch
      this.load(stretch, 3)
    }
    this.waiters.add(then)
    return true
  }

  /** Lets the readers go on without it, because some segment cannot be read. */
  finish(): void {
    this.stretch = undefined
    for (const waiter of this.waiters) waiter()
    this.waiters.clear()
  }

  /** No segment in between may be left out: a session's order after a restart is that of the segments. */
  private stretchFrom(first: Segment): Segment[] {
    const stretch: Segment[] = []
    let bytes = 0
    let slots = 0
    for (const segment of this.host.storedSegments) {
      if (segment.id < first.id) continue
      bytes += segment.size
      slots += segment.live
      if (bytes > MAX_BYTES || slots > MAX_SLOTS || segment.regrouped || !this.host.mayRewrite(segment)) break
      stretch.push(segment)
    }
    return stretch
  }

  /** Other readers may push a body out of the cache before the last has come, so it takes a few `tries`. */
  private load(stretch: Segment[], tries: number): void {
    const segments = stretch.filter(({ live }) => live > 0)
    const missing = segments.filter(({ bytes }) => bytes === undefined)
    if (missing.length === 0) {
      if (segments.every((segment) => this.host.mayRewrite(segment))) this.rewrite(segments)
      return this.host.afterCommit(() => this.stretch === stretch && this.finish())
    }
    if (tries === 0) return this.finish()
    let left = missing.length
    const loaded = (): void => {
      if (--left === 0 && this.stretch === stretch) this.load(stretch, tries - 1)
    }
    for (const segment of missing) this.host.bodies.load(segment, loaded)
  }

  private rewrite(segments: Segment[]): void {
    const { slots } = this.host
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
    for (const { segment, body, taken } of parts) this.host.refill(segment, body, taken)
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
