import type { LineSink } from '../../api/operation.js'
import type { Facts, Stamp, TraceLine } from './lines.js'

/** Roughly what may wait beyond the sink's own limit, so that a burst reaches a good reader whole. */
const BURST_BYTES = 12 * 1024 * 1024
const LINE_BYTES = 320
const DELIVERY_BYTES = 80
const SKIPS_TOLD_MS = 250

export type TraceSink = LineSink<TraceLine>

/** Stands between a trace and its reader, and counts what a slow reader misses. */
export class TraceOutlet {
  private skipped = 0
  /** Written since the reader fell behind. */
  private burst = 0
  /** Written since the timer last fired. */
  private lately = 0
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
    this.timer = setInterval(() => {
      this.lately = 0
      if (!this.sink.congested) this.tellSkipped()
    }, SKIPS_TOLD_MS).unref()
  }

  close(): void {
    clearInterval(this.timer)
  }

  /** Ask before describing an event. If there is no room, it counts as skipped. */
  admits(): boolean {
    if (this.held === undefined && !this.sink.congested) this.burst = 0
    const room = this.burst <= BURST_BYTES && this.lately < (this.maxRate * SKIPS_TOLD_MS) / 1000
    if (!room) this.skipped++
    return room
  }

  skip(): void {
    this.skipped++
  }

  send(line: Facts & Stamp): void {
    // Never between the lines of one tree.
    if (line.type !== 'message' || line.parent === undefined) this.tellSkipped()
    this.lately++
    this.burst += LINE_BYTES + ('topic' in line ? (line.topic?.length ?? 0) : 0)
    if (line.type === 'packet') this.burst += line.size
    if (line.type === 'message') this.burst += line.size + DELIVERY_BYTES * line.deliveries.length
    this.write(line)
  }

  private tellSkipped(): void {
    if (this.skipped > 0) this.write({ type: 'skipped', node: this.node, count: this.skipped })
    this.skipped = 0
  }

  private write(line: TraceLine): void {
    if (this.held === undefined) this.sink.write(line)
    else this.held.push(line)
  }
}
