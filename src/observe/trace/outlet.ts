import type { LineSink } from '../../pacing/line-sink.js'
import type { Facts, Stamp, TraceLine } from './lines.js'

/** What may wait for the reader: more than the sink's own limit, so that a burst reaches a good reader whole. */
const BURST_BYTES = 12 * 1024 * 1024
const LINE_BYTES = 320
const DELIVERY_BYTES = 80
const SKIPS_TOLD_MS = 250

export type TraceSink = LineSink<TraceLine>

/** Stands between a trace and its reader, and counts what a slow reader misses. */
export class TraceOutlet {
  private skipped = 0
  /** An estimate for the lines in `held`. */
  private heldBytes = 0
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
    this.heldBytes = 0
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
    const room =
      this.sink.waiting + this.heldBytes <= BURST_BYTES && this.lately < (this.maxRate * SKIPS_TOLD_MS) / 1000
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
    if (this.held !== undefined) this.heldBytes += sizeOf(line)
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

function sizeOf(line: Facts): number {
  const content = ('size' in line ? line.size : 0) + ('topic' in line ? (line.topic?.length ?? 0) : 0)
  return LINE_BYTES + content + (line.type === 'message' ? DELIVERY_BYTES * line.deliveries.length : 0)
}
