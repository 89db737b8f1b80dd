import { copyBytes } from '../mqtt/bytes.js'
import type { Message } from './message.js'
import type { Origin } from './origin.js'
import type { Turn } from './turn.js'

const WAYS = 8
const CAPACITY = 32_768
const SET_MASK = CAPACITY - WAYS
/** How much of each topic's name and last payload is kept. */
const NAME_BYTES = 1024
export const VALUE_BYTES = 256
/** A publisher has 50 s of credit, and pays for each new topic: 10,000 at once, or 1,000 if they push others out. */
const CREDIT_MS = 50_000
const LISTING_MS = 5
const EVICTION_MS = 50
const STALE_MS = 3600 * 1000
/** Rates follow a change within about this many seconds. */
const RATE_SECONDS = 5

export class RecentTopic {
  count = 0
  /** Of those, how many nobody wanted. */
  unmatched = 0
  /** Messages a second. A field that starts as an integer would make V8 compile the fast path again. */
  rate = Number.MIN_VALUE
  /** Of the last message: when (on the wall clock), its first byte and its payload's size. */
  lastAt: number
  header = 0
  size = 0
  /** Where its payload lies in the arena, until it has been copied; else -1. */
  pendingAt = -1
  countAtSample = 0

  constructor(
    readonly name: string,
    /** The last publisher. */
    public origin: Origin,
    readonly cell: number,
    wall: number,
  ) {
    this.lastAt = wall
  }
}

/**
 * Each recent topic's last publisher, value, count and rate, in bounded memory and with no string made for a message.
 * Topics are told apart by hash alone, so in rare cases two share an entry.
 */
export class RecentTopics {
  /** Messages whose topics were not listed, because their publisher brought new ones too fast. */
  unlisted = 0
  /** By cell. */
  readonly entries: RecentTopic[] = []
  /** Sets of `WAYS` pairs: a topic's hash plus one, and its cell. */
  private readonly table = new Int32Array(2 * CAPACITY)
  private readonly values = Buffer.allocUnsafeSlow(CAPACITY * VALUE_BYTES)
  private readonly pending: RecentTopic[] = []
  private pendingCount = 0
  private sampledAt: number

  constructor(private readonly turn: Turn) {
    this.sampledAt = turn.now
  }

  byHash(hash: number): RecentTopic | undefined {
    const { table } = this
    const set = 2 * (hash & SET_MASK)
    for (let at = set; at < set + 2 * WAYS; at += 2) if (table[at] === hash + 1) return this.entries[table[at + 1]]
    return undefined
  }

  /** The start of the last payload. A view: copy it to keep it. */
  valueOf(entry: RecentTopic): Buffer {
    this.flush()
    return this.values.subarray(entry.cell * VALUE_BYTES, entry.cell * VALUE_BYTES + Math.min(entry.size, VALUE_BYTES))
  }

  note(message: Message, unmatched: boolean): void {
    const { origin } = message
    const entry = this.byHash(message.topic.hash) ?? this.list(message)
    if (entry === undefined) return void this.unlisted++
    entry.count++
    if (unmatched) entry.unmatched++
    if (entry.origin !== origin) entry.origin = origin
    entry.header = message.header
    entry.size = message.end - message.payloadStart
    // A busy topic's value is copied once a turn, not once a message.
    if (message.bytes !== this.turn.arena.bytes) return this.keepValue(entry, message.bytes, message.payloadStart)
    if (entry.pendingAt < 0) {
      if (this.pendingCount === 0) this.turn.willFlush(this)
      this.pending[this.pendingCount++] = entry
    }
    entry.pendingAt = message.payloadStart
  }

  flush(): void {
    for (let index = 0; index < this.pendingCount; index++) {
      const entry = this.pending[index]
      if (entry.pendingAt >= 0) this.keepValue(entry, this.turn.arena.bytes, entry.pendingAt)
    }
    this.pendingCount = 0
  }

  /** Brings the rates up to date, at most once a second. */
  sample(): void {
    const seconds = (this.turn.now - this.sampledAt) / 1000
    if (seconds < 1) return
    this.sampledAt = this.turn.now
    for (const entry of this.entries) {
      const rate = (entry.count - entry.countAtSample) / seconds
      entry.rate +=
        (rate - entry.rate) * (entry.countAtSample === 0 && entry.count > 1 ? 1 : Math.min(1, seconds / RATE_SECONDS))
      entry.countAtSample = entry.count
    }
  }

  private keepValue(entry: RecentTopic, bytes: Buffer, start: number): void {
    copyBytes(bytes, start, start + Math.min(entry.size, VALUE_BYTES), this.values, entry.cell * VALUE_BYTES)
    entry.lastAt = this.turn.wall
    entry.pendingAt = -1
  }

  private list({ origin, topic }: Message): RecentTopic | undefined {
    const { now } = this.turn
    if (origin.nextListingAt > now) return undefined
    const at = this.victim(2 * (topic.hash & SET_MASK))
    origin.nextListingAt =
      Math.max(origin.nextListingAt, now - CREDIT_MS) + (this.table[at] === 0 ? LISTING_MS : EVICTION_MS)
    origin.topicsListed++
    const cell = this.table[at] === 0 ? this.entries.length : this.table[at + 1]
    if (this.table[at] !== 0) this.entries[cell].pendingAt = -1
    const name =
      topic.size <= NAME_BYTES
        ? topic.toString()
        : `${topic.bytes.toString('utf8', topic.start, topic.start + NAME_BYTES)}…`
    this.table[at] = topic.hash + 1
    this.table[at + 1] = cell
    this.entries[cell] = new RecentTopic(name, origin, cell, this.turn.wall)
    return this.entries[cell]
  }

  /** A free or stale place; else that of the publisher with the most topics, so that it pushes out only its own. */
  private victim(set: number): number {
    let worst = set
    for (let at = set; at < set + 2 * WAYS; at += 2) {
      if (this.table[at] === 0) return at
      const entry = this.entries[this.table[at + 1]]
      if (entry.pendingAt < 0 && this.turn.wall - entry.lastAt > STALE_MS) return at
      const other = this.entries[this.table[worst + 1]]
      if ((entry.origin.topicsListed - other.origin.topicsListed || other.lastAt - entry.lastAt) > 0) worst = at
    }
    return worst
  }
}
