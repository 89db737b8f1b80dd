import type { ServerResponse } from 'node:http'
import type { LineSink } from '../../pacing/line-sink.js'
import { JSON_LINES } from '../protocol.js'

/** The reader counts as congested while more than this is unsent. */
const CONGESTED_BYTES = 1024 * 1024

/**
 * Sends lines as an HTTP response. The headers go out with the first line, so an earlier failure can set the status.
 */
export class ResponseSink implements LineSink<unknown> {
  readonly closed: Promise<void>
  private buffered = ''
  private waiters: (() => void)[] = []

  constructor(
    private readonly response: ServerResponse,
    readonly signal: AbortSignal,
  ) {
    this.closed = new Promise((resolve) => signal.addEventListener('abort', () => resolve()))
    void this.closed.then(this.wake)
    response.setHeader('content-type', JSON_LINES)
  }

  get waiting(): number {
    return this.buffered.length + this.response.writableLength
  }

  get congested(): boolean {
    return this.waiting > CONGESTED_BYTES
  }

  write(line: unknown): void {
    if (this.signal.aborted) return
    if (this.buffered === '') setImmediate(() => this.flush())
    this.buffered += `${JSON.stringify(line)}\n`
  }

  async drained(): Promise<void> {
    while (this.congested && !this.signal.aborted) await new Promise<void>((resolve) => this.waiters.push(resolve))
  }

  flush(): void {
    if (this.buffered !== '' && !this.response.writableEnded) this.response.write(this.buffered, this.wake)
    this.buffered = ''
  }

  private readonly wake = (): void => {
    for (const resolve of this.waiters.splice(0)) resolve()
  }
}
