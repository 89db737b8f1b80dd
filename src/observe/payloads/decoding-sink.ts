import type { LineSink } from '../../pacing/line-sink.js'
import { Slices } from '../../pacing/slices.js'
import type { TraceLine } from '../trace/lines.js'
import type { PayloadStage } from './payload-stage.js'

const LINE_BYTES = 400
const BATCH_BYTES = 32 * 1024
const CONGESTED_BYTES = 1024 * 1024

const sizeOf = (line: TraceLine): number => LINE_BYTES + ('payload' in line ? (line.payload?.length ?? 0) : 0)

/**
 * Puts a stage before a sink, for a client of the API that does not decode by itself. `write` only queues, as it is
 * called on a message's way; the decoding happens later, in slices.
 */
export class DecodingSink implements LineSink<TraceLine> {
  readonly signal: AbortSignal
  readonly closed: Promise<void>
  private queue: TraceLine[] = []
  private queuedBytes = 0
  private working: Promise<void> | undefined
  /** The live lines of the current second. */
  private rate = { second: 0, lines: 0, skipping: false }

  constructor(
    private readonly sink: LineSink<TraceLine>,
    private readonly stage: PayloadStage,
    private readonly maxRate = Number.POSITIVE_INFINITY,
  ) {
    this.signal = sink.signal
    this.closed = sink.closed
  }

  get waiting(): number {
    return this.queuedBytes + this.sink.waiting
  }

  get congested(): boolean {
    return this.queuedBytes > CONGESTED_BYTES || this.sink.congested
  }

  write(line: TraceLine): void {
    this.queue.push(line)
    this.queuedBytes += sizeOf(line)
    this.working ??= this.work()
  }

  async drained(): Promise<void> {
    await this.working
    await this.sink.drained()
  }

  private async work(): Promise<void> {
    const slices = new Slices()
    await slices.pause()
    while (this.queue.length > 0 && !this.signal.aborted) {
      const lines = this.queue
      this.queue = []
      for (let start = 0, end = 0; start < lines.length && !this.signal.aborted; start = end) {
        let bytes = 0
        while (end < lines.length && bytes < BATCH_BYTES) bytes += sizeOf(lines[end++])
        this.send(await this.stage.take(lines.slice(start, end)))
        this.queuedBytes -= bytes
        if (slices.due()) await slices.pause()
      }
    }
    this.working = undefined
  }

  /** The limit on the rate comes after the condition, so that a rare match is not sampled away. */
  private send(lines: TraceLine[]): void {
    const second = Math.floor(performance.now() / 1000)
    if (second !== this.rate.second) Object.assign(this.rate, { second, lines: 0 })
    const { rate } = this
    let skipped: Extract<TraceLine, { type: 'skipped' }> | undefined
    for (const line of lines) {
      const live = 'time' in line && !line.past
      const inTree = line.type === 'message' && line.parent !== undefined
      if (!inTree) rate.skipping = live && ++rate.lines > this.maxRate
      if (!rate.skipping) this.sink.write(line)
      else if (live && !inTree) skipped = { type: 'skipped', node: line.node, count: (skipped?.count ?? 0) + 1 }
    }
    if (skipped) this.sink.write(skipped)
  }
}
