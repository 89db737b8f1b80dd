import { NO_BYTES } from '../mqtt/bytes.js'
import { type Arena, LARGE } from './arena.js'

/** Packets of middling size are mostly cut by a read. A new buffer for each would keep the garbage collector busy. */
const SPARE_BYTES = LARGE
const MAX_SPARES = 32
const spares: Buffer[] = []

/** What all inboxes hold together, and what they may. */
export interface InboxTotal {
  bytes: number
  budget: number
}

/** One connection's bytes that have been read but not handled: the start of a packet, or all behind a wait. */
export class Inbox {
  private kept: Buffer = NO_BYTES
  length = 0
  /** The size of the packet that `kept` begins with, if known. */
  private wanted = 0

  constructor(
    private readonly total: InboxTotal,
    private readonly arena: Arena,
  ) {}

  /** Whether so many more bytes still would not complete the packet. */
  lacksAfter(length: number): boolean {
    return this.length + length < this.wanted
  }

  /** How many more bytes complete the packet, if it is a large one; else 0. */
  get lackOfLarge(): number {
    return this.wanted > LARGE ? Math.max(0, this.wanted - this.length) : 0
  }

  /** Growth is geometric, so a packet in many pieces costs linear time, and memory in proportion to what came. */
  add(bytes: Buffer, start: number, end: number): void {
    const length = this.length + end - start
    if (length > this.kept.length) {
      const grown = this.allocate(length)
      this.kept.copy(grown, 0, 0, this.length)
      this.replace(grown)
    }
    bytes.copy(this.kept, this.length, start, end)
    this.length = length
  }

  keep(bytes: Buffer, start: number, end: number, wanted: number): void {
    this.wanted = wanted
    this.add(bytes, start, end)
  }

  /** Empties the inbox. What it held, followed by the new bytes, is in `span`: in the arena, unless it is large. */
  join(bytes: Buffer, length: number, span: Span): Span {
    const { arena } = this
    const size = this.length + length
    if (this.wanted > LARGE) {
      this.add(bytes, 0, length)
      span.start = 0
      span.bytes = this.kept
      arena.large.lend(this.kept)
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
    this.replace(NO_BYTES)
    this.length = this.wanted = 0
  }

  private allocate(length: number): Buffer {
    const { wanted, total } = this
    const whole = Math.max(length, wanted)
    if (length > SPARE_BYTES / 8 && whole <= SPARE_BYTES) return spares.pop() ?? Buffer.allocUnsafeSlow(SPARE_BYTES)
    // A spare is held whole from the packet's first byte, so it is taken only while there is room to spare.
    const spare = wanted > LARGE && total.bytes < total.budget / 4 ? this.arena.large.takeSpare(whole) : undefined
    return spare ?? Buffer.allocUnsafe(Math.min(2 * length, whole))
  }

  /** The buffer of a large packet is lent to the turn, so it is not a spare. */
  private replace(bytes: Buffer): void {
    const { kept } = this
    if (kept.length === SPARE_BYTES && this.wanted <= LARGE && spares.length < MAX_SPARES) spares.push(kept)
    this.total.bytes += bytes.length - kept.length
    this.kept = bytes
  }
}

export interface Span {
  bytes: Buffer
  start: number
  end: number
}
