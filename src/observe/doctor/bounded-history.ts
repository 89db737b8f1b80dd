export const MAX_ENTRIES_PER_CLIENT = 16
/** A full history evicts this share of its entries at once, which spreads the cost. */
const EVICTED_SHARE = 0.1

/** An event that happened once or many times. `facts` describe the last occurrence. */
export interface HistoryEntry<Facts> {
  facts: Facts
  count: number
  /** On the wall clock. */
  firstAt: number
  lastAt: number
  /** Distinguishes the entries of one client. */
  readonly key: string | number
  readonly client: string
  /**
   * The address and user whose share the entry counts against. Unlike a client id, a client cannot vary this at will.
   */
  readonly source: string
}

/** A bounded set of entries. A noisy client evicts its own entries, and so does a source that uses many client ids. */
export class BoundedHistory<Facts> {
  /** Whether entries had to be evicted for lack of room. */
  overflowed = false
  private size = 0
  /** Each client's entries, in the order they were added. */
  private readonly byClient = new Map<string, HistoryEntry<Facts>[]>()

  constructor(
    private readonly capacity: number,
    /** After this long without a repeat, the same event starts a new entry. */
    private readonly repeatWindowMs = Number.POSITIVE_INFINITY,
  ) {}

  of(client: string): readonly HistoryEntry<Facts>[] {
    return this.byClient.get(client) ?? []
  }

  /** Adds to the count of the entry that this event repeats, if there is one. */
  repeat(client: string, key: string | number, at: number, count = 1): HistoryEntry<Facts> | undefined {
    const entries = this.byClient.get(client)
    if (entries === undefined) return undefined
    for (let index = entries.length - 1; index >= 0; index--) {
      const entry = entries[index]
      if (entry.key !== key || at - entry.lastAt > this.repeatWindowMs) continue
      entry.count += count
      entry.lastAt = at
      return entry
    }
    return undefined
  }

  add(entry: HistoryEntry<Facts>): void {
    const entries = this.byClient.get(entry.client)
    if (entries === undefined) this.byClient.set(entry.client, [entry])
    else {
      if (entries.length >= MAX_ENTRIES_PER_CLIENT)
        this.remove(entries.reduce((one, other) => (other.lastAt < one.lastAt ? other : one)))
      entries.push(entry)
    }
    if (++this.size > this.capacity) this.evict()
  }

  since(at: number): HistoryEntry<Facts>[] {
    const found: HistoryEntry<Facts>[] = []
    for (const entries of this.byClient.values()) for (const entry of entries) if (entry.lastAt >= at) found.push(entry)
    return found
  }

  /** Evicts the oldest entries of the sources that have the most. */
  private evict(): void {
    this.overflowed = true
    const seen = new Map<string, number>()
    const newestFirst = this.since(0)
      .reverse()
      .sort((one, other) => other.lastAt - one.lastAt)
    const byRank: HistoryEntry<Facts>[][] = []
    for (const entry of newestFirst) {
      const rank = seen.get(entry.source) ?? 0
      seen.set(entry.source, rank + 1)
      byRank[rank] ??= []
      byRank[rank].push(entry)
    }
    for (const entry of byRank.flat().slice(Math.ceil(this.capacity * (1 - EVICTED_SHARE)))) this.remove(entry)
  }

  private remove(entry: HistoryEntry<Facts>): void {
    const entries = this.byClient.get(entry.client) as HistoryEntry<Facts>[]
    entries.splice(entries.indexOf(entry), 1)
    if (entries.length === 0) this.byClient.delete(entry.client)
    this.size--
  }
}
