import type { LineSink } from '../../pacing/line-sink.js'
import type { Facts, Stamp, TraceLine } from './lines.js'

/** How much may wait for the reader. It exceeds the sink's own limit, so that a fast reader gets all of a burst. */
const BURST_BYTES = 12 * 1024 * 1024
const LINE_BYTES = 320
const DELIVERY_BYTES = 80
const SKIP_REPORT_MS = 250

export type TraceSink = LineSink<TraceLine>

/** Writes a trace's lines to its reader, and counts the events that a slow reader misses. */
export class TraceWriter {
  private skipped = 0
  /** An estimate for the lines in `held`. */
  private heldBytes = 0
  /** Lines written since the timer last fired. */
  private recentLines = 0
  /** Live lines wait here while the past is being sent. */
  private held: TraceLine[] | undefined = []
  private timer: NodeJS.Timeout | undefined

  constructor(
    private readonly sink: TraceSink,
    private readonly node: string,
    private readonly maxRate = Number.POSITIVE_INFINITY,
  ) {}

  open(): void {
    for (const line of this.held ?? []) this.sink.write(line)
    this.held = undefined
    this.heldBytes = 0
    this.timer = setInterval(() => {
      this.recentLines = 0
      if (!this.sink.congested) this.reportSkipped()
    }, SKIP_REPORT_MS).unref()
  }

  close(): void {
    clearInterval(this.timer)
  }

  /** Call before describing an event. If there is no room, the event counts as skipped. */
  admits(): boolean {
    const room =
      this.sink.waiting + this.heldBytes <= BURST_BYTES && this.recentLines < (this.maxRate * SKIP_REPORT_MS) / 1000
    if (!room) this.skipped++
    return room
  }

  skip(): void {
    this.skipped++
  }

  send(line: Facts & Stamp): void {
    // A `skipped` line must not split a tree.
    if (line.type !== 'message' || line.parent === undefined) this.reportSkipped()
    this.recentLines++
    if (this.held !== undefined) this.heldBytes += sizeOf(line)
    this.write(line)
  }

  private reportSkipped(): void {
    if (this.skipped > 0) this.write({ type: 'skipped', node: this.node, count: this.skipped })
    this.skipped = 0
  }

  private write(line: TraceLine): void {
    if (this.held === undefined) this.sink.write(line)
    else this.held.push(line)
  }
}

/** Roughly, in memory. */
export function sizeOf(line: Facts): number {
  const content = ('size' in line ? line.size : 0) + ('topic' in line ? (line.topic?.length ?? 0) : 0)
  return LINE_BYTES + content + (line.type === 'message' ? DELIVERY_BYTES * line.deliveries.length : 0)
}
