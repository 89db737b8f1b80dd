import { NO_BYTES } from '../mqtt/bytes.js'
import { type Arena, LARGE } from './arena.js'

/** One connection's bytes that have been read but not handled: the start of a packet, or all behind a wait. */
export class Inbox {
  private kept: Buffer = NO_BYTES
  length = 0
  /** The size of the packet that `kept` begins with, if known. */
  private wanted = 0

  /** `total` counts the bytes of all inboxes. */
  constructor(private readonly total: { bytes: number }) {}

  /** Whether so many more bytes still would not complete the packet. */
  lacksAfter(length: number): boolean {
    return this.length + length < this.wanted
  }

  /** Growth is geometric, so a packet in many pieces costs linear time, and no more is allocated than twice what came. */
  add(bytes: Buffer, start: number, end: number): void {
    const length = this.length + end - start
    if (length > this.kept.length) {
      const grown = Buffer.allocUnsafe(length < this.wanted ? Math.min(2 * length, this.wanted) : length)
      this.kept.copy(grown, 0, 0, this.length)
      this.total.bytes += grown.length - this.kept.length
      this.kept = grown
    }
    bytes.copy(this.kept, this.length, start, end)
    this.length = length
  }

  keep(bytes: Buffer, start: number, end: number, wanted: number): void {
    this.wanted = wanted
    this.add(bytes, start, end)
  }

  /** Empties the inbox. What it held, followed by the new bytes, is in `span`: in the arena, unless it is large. */
  join(bytes: Buffer, length: number, arena: Arena, span: Span): Span {
    const size = this.length + length
    if (this.wanted > LARGE) {
      this.add(bytes, 0, length)
      span.start = 0
      span.bytes = this.kept
    } else {
      span.start = arena.reserve(size)
      span.bytes = arena.bytes
      if (this.length > 0) this.kept.copy(span.bytes, span.start, 0, this.length)
      bytes.copy(span.bytes, span.start + this.length, 0, length)
    }
    span.end = span.start + size
    if (this.length > 0) this.clear()
    return span
  }

  clear(): void {
    this.total.bytes -= this.kept.length
    this.kept = NO_BYTES
    this.length = this.wanted = 0
  }
}

export interface Span {
  bytes: Buffer
  start: number
  end: number
}
