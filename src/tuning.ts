import { constants, type NodeGCPerformanceDetail, type PerformanceEntry, PerformanceObserver } from 'node:perf_hooks'
import { getHeapStatistics, setFlagsFromString } from 'node:v8'

const LARGE_HEAP_BYTES = 160 * 1024 * 1024
/** Less free space than this in the heap is not worth a compaction. */
const TOLERATED_FREE_BYTES = 16 * 1024 * 1024

/** Suits V8 to a broker, before much has been loaded. It affects the whole process, so `createHub` leaves it out. */
export function tuneRuntime(): void {
  // The fast path is many small methods, and V8's usual budget stops inlining them halfway.
  setFlagsFromString('--max-inlined-bytecode-size=1000')
  setFlagsFromString('--max-inlined-bytecode-size-cumulative=1800')
  // Left to grow, the young generation takes 32 MB in the first storm of connections, and keeps it.
  setFlagsFromString('--semi-space-growth-factor=1')
  setFlagsFromString('--heap-growing-percent=50')

  const observer = new PerformanceObserver((collections) => {
    const { used_heap_size: used, total_heap_size: total } = getHeapStatistics()
    if (used >= LARGE_HEAP_BYTES) {
      observer.disconnect()
      tuneForLargeHeap()
    } else if (collections.getEntries().some(isFullCollection)) {
      compactNextTime(total - used > Math.max(TOLERATED_FREE_BYTES, used / 2))
    }
  })
  observer.observe({ type: 'gc' })
}

/** Every collection costs more in a large heap, even one of the young generation, so now they must be fewer. */
function tuneForLargeHeap(): void {
  setFlagsFromString('--semi-space-growth-factor=2')
  setFlagsFromString('--heap-growing-percent=100')
  compactNextTime(false)
}

/**
 * Clients that come and go leave holes in the heap, and V8 lets these grow for hours. This flag makes a full collection
 * close them. It also makes that pause longer, so it is on only while a small heap is fragmented.
 */
function compactNextTime(wanted: boolean): void {
  setFlagsFromString(wanted ? '--optimize-for-size' : '--no-optimize-for-size')
}

function isFullCollection(entry: PerformanceEntry & { detail?: unknown }): boolean {
  return (entry.detail as NodeGCPerformanceDetail).kind === constants.NODE_PERFORMANCE_GC_MAJOR
}
