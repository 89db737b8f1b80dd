import { PerformanceObserver } from 'node:perf_hooks'
import { getHeapStatistics, setFlagsFromString } from 'node:v8'

const LARGE_HEAP_BYTES = 160 * 1024 * 1024

/** Suits V8 to a broker, before much has been loaded. It affects the whole process, so `createHub` leaves it out. */
export function tuneRuntime(): void {
  // The fast path is many small methods, and V8's usual budget stops inlining them halfway.
  setFlagsFromString('--max-inlined-bytecode-size=1000')
  setFlagsFromString('--max-inlined-bytecode-size-cumulative=1800')
  // Left to grow, the young generation takes 32 MB in the first storm of connections, and keeps it.
  setFlagsFromString('--semi-space-growth-factor=1')
  setFlagsFromString('--heap-growing-percent=50')
  whenHeapIsLarge(() => {
    // Every collection costs more in a large heap, even one of the young generation, so now they must be fewer.
    setFlagsFromString('--semi-space-growth-factor=2')
    setFlagsFromString('--heap-growing-percent=100')
  })
}

function whenHeapIsLarge(then: () => void): void {
  const observer = new PerformanceObserver(() => {
    if (getHeapStatistics().used_heap_size < LARGE_HEAP_BYTES) return
    observer.disconnect()
    then()
  })
  observer.observe({ type: 'gc' })
}
