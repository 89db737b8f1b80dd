import { readdir } from 'node:fs/promises'
import { availableParallelism, loadavg } from 'node:os'
import { PerformanceObserver } from 'node:perf_hooks'
import { getHeapStatistics } from 'node:v8'
import { Signal } from '../../broker/ports/signal.js'
import { descriptorLimit } from '../../transport/descriptors.js'
import { type MetricDefinition, metric, stat } from './metrics.js'
import type { Samples } from './samples.js'

const LONG_GC_MS = 100
/** How far back "the worst lag" looks. */
const LAG_SAMPLES = 60
/** Listing file descriptors is slow, so a count is cached for this long per descriptor. */
const CACHE_MS_PER_DESCRIPTOR = 0.1

/** The state of the process. Sizes are in bytes. */
export interface RuntimeReport {
  node: string
  pid: number
  cpu: { percent: number; userSeconds: number; systemSeconds: number; cores: number; load: number[] }
  memory: { rss: number; heapUsed: number; heapTotal: number; heapLimit: number; external: number }
  gc: { count: number; totalMs: number; longestMs: number }
  /** The worst lag of the last second, and of the last minute. */
  eventLoop: { lagMs: number; worstLagMs: number }
  /** Either is missing if the system does not report it. */
  descriptors: { open?: number; limit?: number }
}

/** Measures the process and its JavaScript engine. */
export class ProcessMonitor {
  readonly longGc = new Signal<[ms: number]>()
  private readonly gc = { count: 0, totalMs: 0, longestMs: 0 }
  private readonly observer = new PerformanceObserver((list) => {
    for (const { duration } of list.getEntries()) this.noteGc(duration)
  })
  private descriptors: RuntimeReport['descriptors'] = {}
  private recountAt = 0

  constructor(private readonly samples: Samples) {}

  get worstLagMs(): number {
    return Math.max(0, ...this.samples.all.slice(-LAG_SAMPLES).map(({ lagMs }) => lagMs))
  }

  /** The share of the heap limit that is in use, from 0 to 1. */
  get heapFullness(): number {
    const heap = getHeapStatistics()
    return heap.used_heap_size / heap.heap_size_limit
  }

  start(): void {
    this.observer.observe({ type: 'gc' })
  }

  stop(): void {
    this.observer.disconnect()
  }

  async report(): Promise<RuntimeReport> {
    const { user, system } = process.cpuUsage()
    const { rss, heapUsed, heapTotal, external } = process.memoryUsage()
    const { cpuPercent, lagMs } = this.samples.latest
    const { count, totalMs, longestMs } = this.gc
    return {
      node: process.version,
      pid: process.pid,
      cpu: {
        percent: cpuPercent,
        userSeconds: user / 1e6,
        systemSeconds: system / 1e6,
        cores: availableParallelism(),
        load: loadavg(),
      },
      memory: { rss, heapUsed, heapTotal, heapLimit: getHeapStatistics().heap_size_limit, external },
      gc: { count, totalMs: Math.round(totalMs), longestMs: Math.round(longestMs) },
      eventLoop: { lagMs, worstLagMs: this.worstLagMs },
      descriptors: await this.countDescriptors(),
    }
  }

  definitions(): MetricDefinition[] {
    return [
      stat('memory/rss/bytes', 'Resident memory of the process', process.memoryUsage.rss),
      stat('memory/heap/bytes', 'JavaScript heap in use', () => getHeapStatistics().used_heap_size),
      stat('loop/lag/ms', 'The worst event-loop lag of the last minute', () => this.worstLagMs),
      metric('cpu/ms', 'Processor time of the process', () => {
        const { user, system } = process.cpuUsage()
        return Math.round((user + system) / 1000)
      }),
      metric('gc/runs', 'Garbage collections', () => this.gc.count),
      metric('gc/ms', 'Time spent in garbage collection', () => Math.round(this.gc.totalMs)),
    ]
  }

  private noteGc(ms: number): void {
    const { gc } = this
    gc.count++
    gc.totalMs += ms
    gc.longestMs = Math.max(gc.longestMs, ms)
    if (ms >= LONG_GC_MS) this.longGc.emit(Math.round(ms))
  }

  private async countDescriptors(): Promise<RuntimeReport['descriptors']> {
    if (performance.now() < this.recountAt) return this.descriptors
    const names = await readdir('/dev/fd').catch(() => undefined)
    // The listing takes a descriptor itself.
    this.descriptors = { open: names && names.length - 1, limit: descriptorLimit() }
    this.recountAt = performance.now() + CACHE_MS_PER_DESCRIPTOR * (names?.length ?? 0)
    return this.descriptors
  }
}
