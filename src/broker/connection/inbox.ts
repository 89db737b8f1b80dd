import { NO_BYTES } from '../../mqtt/bytes.js'
import { type Arena, LARGE_PACKET_BYTES } from '../runtime/arena.js'
import type { TransitMemory } from '../runtime/transit-memory.js'

/** Packets of middling size are mostly cut by a read. A new buffer for each would keep the garbage collector busy. */
const SPARE_BYTES = LARGE_PACKET_BYTES
const MAX_SPARES = 32
const spares: Buffer[] = []

/** One connection's bytes that have been read but not handled: the start of a packet, or all behind a wait. */
export class Inbox {
  private kept: Buffer = NO_BYTES
  length = 0
  /** The size of the packet that `kept` begins with, if known. */
  private wanted = 0
  /** What the transport holds, and has not handed over yet. */
  private assembling = 0

  constructor(
    private readonly total: Pick<TransitMemory, 'inputBytes' | 'ample'>,
    private readonly arena: Arena,
  ) {}

  /** What it keeps in memory. */
  get bytes(): number {
    return this.kept.length + this.assembling
  }

  noteAssembling(bytes: number): void {
    this.total.inputBytes += bytes - this.assembling
    this.assembling = bytes
  }

  /** Whether so many more bytes still would not complete the packet. */
  lacksAfter(length: number): boolean {
    return this.length + length < this.wanted
  }

  /** How many more bytes complete the packet, if it is a large one; else 0. */
  get lackOfLarge(): number {
    return this.wanted > LARGE_PACKET_BYTES ? Math.max(0, this.wanted - this.length) : 0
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
    if (this.wanted > LARGE_PACKET_BYTES) {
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
    // A spare is held whole from the packet's first byte, so it is taken only while there is room to spare.
    if (length > SPARE_BYTES / 8 && whole <= SPARE_BYTES && total.ample)
      return spares.pop() ?? Buffer.allocUnsafeSlow(SPARE_BYTES)
    const spare = wanted > LARGE_PACKET_BYTES && total.ample ? this.arena.large.takeSpare(whole) : undefined
    return spare ?? Buffer.allocUnsafe(Math.min(2 * length, whole))
  }

  /** The buffer of a large packet is lent to the turn, so it is not a spare. */
  private replace(bytes: Buffer): void {
    const { kept } = this
    if (kept.length === SPARE_BYTES && this.wanted <= LARGE_PACKET_BYTES && spares.length < MAX_SPARES)
      spares.push(kept)
    this.total.inputBytes += bytes.length - kept.length
    this.kept = bytes
  }
}

export interface Span {
  bytes: Buffer
  start: number
  end: number
}
