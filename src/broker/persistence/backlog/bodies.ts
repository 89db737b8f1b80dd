import { messageOf } from '../../../text/user-error.js'
import type { Signal } from '../../ports/signal.js'
import type { Store } from '../../ports/store.js'
import type { Turn } from '../../runtime/turn.js'
import type { Journal } from '../journal.js'
import { KEYS_PER_SEGMENT, type Segment } from './segment.js'

export const SEGMENT_BYTES = 64 * 1024
const CACHE_BYTES = 16 * 1024 * 1024
/** Loads pause for a turn after this much, so that bodies are used before they are evicted. */
const LOAD_BYTES = CACHE_BYTES / 4
const SPARE_BUFFERS = 64

export interface BodiesContext {
  readonly events: { readonly storeChanged: Signal<[failure: string | undefined]> }
  readonly journal: Journal
  readonly stopping: boolean
  readonly store: Store
  readonly turn: Turn
}

/** Keeps some stored segments' bodies in memory, and reads others back when they are wanted. */
export class Bodies {
  private readFailure: string | undefined = undefined
  /** The oldest first, with the bytes that each counts for. */
  private readonly cached = new Map<Segment, number>()
  private cachedBytes = 0
  private readonly wanted = new Map<Segment, Set<() => void>>()
  private readonly spare: Buffer[] = []
  private loading = false

  constructor(private readonly context: BodiesContext) {}

  /** Why the last read failed. It is tried again at each `retry`. */
  get failure(): string | undefined {
    return this.readFailure
  }

  /** A body for a new segment. */
  allocate(size: number): Buffer {
    return size > SEGMENT_BYTES
      ? Buffer.allocUnsafeSlow(size)
      : (this.spare.pop() ?? Buffer.allocUnsafeSlow(SEGMENT_BYTES))
  }

  /** The segment will not grow again, so its body may be evicted once it is on disk. */
  cache(segment: Segment): void {
    const size = segment.bytes?.length ?? 0
    this.cachedBytes += size - (this.cached.get(segment) ?? 0)
    this.cached.set(segment, size)
  }

  release(segment: Segment): void {
    this.cachedBytes -= this.cached.get(segment) ?? 0
    this.cached.delete(segment)
    const { bytes } = segment
    const reusable = bytes?.length === SEGMENT_BYTES && segment.lastId >= 0
    if (reusable && this.spare.length < SPARE_BUFFERS) this.spare.push(bytes)
    segment.bytes = undefined
    segment.lastId = -1
  }

  evict(): void {
    if (this.cachedBytes <= CACHE_BYTES) return
    for (const segment of this.cached.keys()) {
      if (this.cachedBytes <= CACHE_BYTES) break
      if (!segment.changed && segment.savedIn <= this.context.journal.committed) this.release(segment)
    }
  }

  /** Calls `then` once the body has been read, or is no longer needed. */
  load(segment: Segment, then: () => void): void {
    this.wanted.set(segment, (this.wanted.get(segment) ?? new Set<() => void>()).add(then))
    if (this.readFailure === undefined) this.retry()
  }

  retry(): void {
    if (!this.loading && this.wanted.size > 0) void this.loadAll()
  }

  private async loadAll(): Promise<void> {
    this.loading = true
    // The caller may be about to ask for the next segments too.
    await Promise.resolve()
    let failure: string | undefined
    let loaded = 0
    for (const first of this.wanted.keys()) {
      if (this.context.stopping) break
      // After a failure each is read alone, so that one damaged segment holds up no other.
      const range = (failure ?? this.readFailure) === undefined ? this.rangeFrom(first) : [first]
      try {
        loaded += await this.read(range.filter(isNeeded))
      } catch (error) {
        failure = messageOf(error)
        continue
      }
      for (const segment of range) {
        const waiters = this.wanted.get(segment) ?? []
        this.wanted.delete(segment)
        for (const waiter of waiters) waiter()
      }
      if (loaded < LOAD_BYTES) continue
      await this.context.turn.run(() => {})
      loaded = 0
    }
    this.loading = false
    if (failure === this.readFailure || this.context.stopping) return
    this.readFailure = failure
    this.context.events.storeChanged.emit(failure)
  }

  /** The segment and the wanted ones that directly follow it in the store, which one read can fetch. */
  private rangeFrom(first: Segment): Segment[] {
    const range = [first]
    let size = first.size
    for (const segment of this.wanted.keys()) {
      if (segment === first) continue
      size += segment.size
      if (segment.id !== range[range.length - 1].id + 1 || size > LOAD_BYTES) break
      range.push(segment)
    }
    return range
  }

  private async read(range: Segment[]): Promise<number> {
    if (range.length === 0) return 0
    const chunks = new Map(range.map(({ id }): [number, Buffer[]] => [id, []]))
    const end = range[range.length - 1].firstKey + KEYS_PER_SEGMENT
    for await (const rows of this.context.store.read('bodies', range[0].firstKey, end)) {
      for (const { key, value } of rows) chunks.get(Math.floor(key / KEYS_PER_SEGMENT))?.push(value)
    }
    let loaded = 0
    for (const segment of range.filter(isNeeded)) {
      const parts = chunks.get(segment.id) ?? []
      const body = parts.length === 1 ? parts[0] : Buffer.concat(parts)
      segment.lost = body.length !== segment.size
      if (segment.lost) continue
      segment.bytes = body
      this.cache(segment)
      loaded += body.length
    }
    return loaded
  }
}

const isNeeded = (segment: Segment): boolean => segment.live > 0 && segment.bytes === undefined
