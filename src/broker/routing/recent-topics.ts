import type { Permits } from '../../auth/access.js'
import { copyBytes } from '../../mqtt/bytes.js'
import { mayBeBirthOrDeath } from '../../payload/sparkplug/topic.js'
import type { Topic } from '../../topics/topic.js'
import type { Message } from '../model/message.js'
import type { Origin } from '../model/origin.js'
import type { Turn } from '../runtime/turn.js'
import type { FilterSubscribers } from '../subscription/filter-subscribers.js'
import { CAPACITY, TopicIndex } from './topic-index.js'

/** How much of each topic's name and last payload is kept. */
const NAME_BYTES = 1024
/** The total that names may take beyond their first 128 bytes each. */
const LONG_NAME_BYTES = 2 * 1024 * 1024
export const VALUE_BYTES = 256
/** A token bucket, in ms, limits each publisher's new topics: a burst of 10,000, or of 1,000 if they evict others. */
const CREDIT_MS = 50_000
const LISTING_MS = 5
const EVICTION_MS = 50
const STALE_MS = 3600 * 1000
/** Rates follow a change within about this many seconds. */
const RATE_SECONDS = 5

const extraBytes = (size: number): number => Math.max(0, Math.min(size, NAME_BYTES) - 128)

export class RecentTopic {
  /** For `Subscriptions.matching`: the topic's cached matches, and the trie version that they are valid for. */
  matches: readonly FilterSubscribers[] | undefined = undefined
  matchedIn = 0
  /** For the router: the last permits that allowed a publish. Permits never change; a reload makes new ones. */
  permittedBy: Permits | undefined = undefined
  /** For `Events.watches`: the version of the listeners in which none cared about the topic. */
  unwatchedIn = 0
  /** For the router: whether it is a topic of Sparkplug births or deaths. */
  birthOrDeath = false
  /** For the recorder: where it has written the topic down, and whether that is excluded or pinned. */
  recordedAs = 0
  recordingRule = 0
  count = 0
  /** How many of those messages had no subscriber. */
  unmatched = 0
  /** The last message's first byte and payload size. */
  header = 0
  size = 0
  /** Where its payload lies in the arena, until it has been copied; else -1. */
  pendingAt = -1
  countAtSample = 0
  /** Messages a second. It starts as a float: a change from an integer would make V8 recompile the fast path. */
  rate = Number.MIN_VALUE

  constructor(
    readonly name: string,
    /** The last publisher. */
    public origin: Origin,
    readonly cell: number,
    private readonly times: Float64Array,
  ) {}

  /** When its last message came, on the wall clock. */
  get lastAt(): number {
    return this.times[this.cell]
  }
}

/**
 * Each recent topic's last publisher, value, count and rate, in bounded memory and with no string made for a message.
 * Most messages go to a topic that has been seen before, so an entry also saves checking and matching it again.
 */
export class RecentTopics {
  private unlistedCount = 0
  /** By cell. */
  readonly entries: RecentTopic[] = []
  private readonly index = new TopicIndex()
  private readonly times = new Float64Array(CAPACITY)
  private readonly values = Buffer.allocUnsafeSlow(CAPACITY * VALUE_BYTES)
  /** The cells whose last value may still lie in the arena. */
  private readonly pending: number[] = []
  private pendingCount = 0
  private readonly nameSizes = new Uint16Array(CAPACITY + 1)
  private longNameBytes = 0
  private sampledAt: number

  constructor(private readonly turn: Turn) {
    this.sampledAt = turn.clock.monotonic()
    turn.arena.beforeReset = () => this.copyPendingValues()
  }

  /** Messages whose topics were not listed, because their publisher added new topics too fast, or too many long ones. */
  get unlisted(): number {
    return this.unlistedCount
  }

  /** The entry for exactly that topic, which is then known to be valid. A long name is never found: see `TopicIndex.holds`. */
  find(topic: Topic): RecentTopic | undefined {
    const cell = this.index.find(topic)
    return cell < 0 ? undefined : this.entries[cell]
  }

  /** After a hash collision, the entry may be another topic's. */
  byHash(hash: number): RecentTopic | undefined {
    const cell = this.index.findHash(hash)
    return cell < 0 ? undefined : this.entries[cell]
  }

  /** The start of the last payload. A view: copy it to keep it. */
  valueOf(entry: RecentTopic): Buffer {
    this.copyPendingValues()
    return this.values.subarray(entry.cell * VALUE_BYTES, entry.cell * VALUE_BYTES + Math.min(entry.size, VALUE_BYTES))
  }

  /** Records a message. `found` is the result of `find` for its topic. */
  note(message: Message, found: RecentTopic | undefined, unmatched: boolean): void {
    const origin = message.origin.brief
    const entry = found ?? this.list(message.topic, origin)
    if (entry === undefined) return void this.unlistedCount++
    entry.count++
    if (unmatched) entry.unmatched++
    if (entry.origin !== origin) entry.origin = origin
    entry.header = message.header
    entry.size = message.end - message.payloadStart
    this.times[entry.cell] = this.turn.wall
    // A busy topic's value is copied only when the arena is emptied, not for each message.
    if (message.bytes !== this.turn.arena.bytes) return this.keepValue(entry, message.bytes, message.payloadStart)
    if (entry.pendingAt < 0) this.pending[this.pendingCount++] = entry.cell
    entry.pendingAt = message.payloadStart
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

  private copyPendingValues(): void {
    for (let index = 0; index < this.pendingCount; index++) {
      const entry = this.entries[this.pending[index]]
      if (entry.pendingAt >= 0) this.keepValue(entry, this.turn.arena.bytes, entry.pendingAt)
    }
    this.pendingCount = 0
  }

  private keepValue(entry: RecentTopic, bytes: Buffer, start: number): void {
    copyBytes(bytes, start, start + Math.min(entry.size, VALUE_BYTES), this.values, entry.cell * VALUE_BYTES)
    entry.pendingAt = -1
  }

  private list(topic: Topic, origin: Origin): RecentTopic | undefined {
    const { entries, index } = this
    const { now } = this.turn
    const long = index.holds(topic) ? undefined : this.byHash(topic.hash)
    if (long !== undefined || origin.nextListingAt > now) return long
    const cell = this.victim(index.evictionCandidates(topic.hash)) ?? entries.length
    const longBytes = this.longNameBytes + extraBytes(topic.size) - extraBytes(this.nameSizes[cell])
    if (longBytes > LONG_NAME_BYTES) return undefined
    this.longNameBytes = longBytes
    this.nameSizes[cell] = topic.size
    const cost = cell === entries.length ? LISTING_MS : EVICTION_MS
    origin.nextListingAt = Math.max(origin.nextListingAt, now - CREDIT_MS) + cost
    origin.topicsListed++
    const name =
      topic.size <= NAME_BYTES
        ? topic.toString()
        : `${topic.bytes.toString('utf8', topic.start, topic.start + NAME_BYTES)}…`
    index.put(topic, cell)
    entries[cell] = new RecentTopic(name, origin, cell, this.times)
    entries[cell].birthOrDeath = mayBeBirthOrDeath(topic)
    return entries[cell]
  }

  /** The cell to evict: a stale one, or else one of the publisher with the most topics, so that a flood evicts only its own. */
  private victim(cells: number[]): number | undefined {
    let worst: RecentTopic | undefined
    for (const cell of cells) {
      const entry = this.entries[cell]
      if (this.turn.wall - entry.lastAt > STALE_MS) return cell
      worst ??= entry
      if ((entry.origin.topicsListed - worst.origin.topicsListed || worst.lastAt - entry.lastAt) > 0) worst = entry
    }
    return worst?.cell
  }
}
