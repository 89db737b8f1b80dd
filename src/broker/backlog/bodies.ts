import { messageOf } from '../../text/user-error.js'
import type { Broker } from '../broker.js'
import { KEYS_PER_SEGMENT, type Segment } from './segment.js'

export const SEGMENT_BYTES = 64 * 1024
const CACHE_BYTES = 16 * 1024 * 1024
/** Loads pause for a turn after this much, so that bodies are used before they are evicted. */
const LOAD_BYTES = CACHE_BYTES / 4
const SPARE_BUFFERS = 64

/** Keeps some stored segments' bodies in memory, and reads others back when they are wanted. */
export class Bodies {
  /** Why the last read failed. It is tried again at each `retry`. */
  failure: string | undefined = undefined
  /** The oldest first, with the bytes that each counts for. */
  private readonly cached = new Map<Segment, number>()
  private cachedBytes = 0
  private readonly wanted = new Map<Segment, Set<() => void>>()
  private readonly spare: Buffer[] = []
  private loading = false

  constructor(private readonly broker: Broker) {}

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
      if (!segment.changed && segment.savedIn <= this.broker.journal.committed) this.release(segment)
    }
  }

  /** Calls `then` once the body has been read, or is no longer needed. */
  load(segment: Segment, then: () => void): void {
    this.wanted.set(segment, (this.wanted.get(segment) ?? new Set<() => void>()).add(then))
    if (this.failure === undefined) this.retry()
  }

  retry(): void {
    if (!this.loading && this.wanted.size > 0) void this.loadAll()
  }

  private async loadAll(): Promise<void> {
    this.loading = true
    let failure: string | undefined
    let loaded = 0
    for (const [segment, waiters] of this.wanted) {
      if (this.broker.stopping) break
      try {
        loaded += await this.read(segment)
      } catch (error) {
        failure = messageOf(error)
        continue
      }
      this.wanted.delete(segment)
      for (const waiter of waiters) waiter()
      if (loaded < LOAD_BYTES) continue
      await this.broker.turn.run(() => {})
      loaded = 0
    }
    this.loading = false
    if (failure === this.failure || this.broker.stopping) return
    this.failure = failure
    this.broker.events.storeChanged.emit(failure)
  }

  private async read(segment: Segment): Promise<number> {
    const needed = (): boolean => segment.live > 0 && segment.bytes === undefined
    if (!needed()) return 0
    const chunks: Buffer[] = []
    const { firstKey } = segment
    for await (const rows of this.broker.store.read('bodies', firstKey, firstKey + KEYS_PER_SEGMENT)) {
      for (const { value } of rows) chunks.push(value)
    }
    if (!needed()) return 0
    const body = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)
    segment.lost = body.length !== segment.size
    if (segment.lost) return 0
    segment.bytes = body
    this.cache(segment)
    return body.length
  }
}
