import { copyBytes, NO_BYTES } from '../../mqtt/bytes.js'
import { type Arena, LARGE_PACKET_BYTES } from '../runtime/arena.js'
import type { TransitMemory } from '../runtime/transit-memory.js'

/** Medium packets usually span two reads. Their buffers are pooled, to spare the garbage collector. */
const SPARE_BYTES = LARGE_PACKET_BYTES
const MAX_SPARES = 32
const spares: Buffer[] = []

/** One connection's unhandled input: an incomplete packet, or everything read while the connection is suspended. */
export class Inbox {
  private kept: Buffer = NO_BYTES
  length = 0
  /** The size of the packet that `kept` begins with, if known. */
  private packetSize = 0
  /** What the transport holds, and has not handed over yet. */
  private assembling = 0

  constructor(
    private readonly total: Pick<TransitMemory, 'inputBytes' | 'plentiful'>,
    private readonly arena: Arena,
  ) {}

  /** The memory that this input takes. */
  get bytes(): number {
    return this.kept.length + this.assembling
  }

  noteAssembling(bytes: number): void {
    this.total.inputBytes += bytes - this.assembling
    this.assembling = bytes
  }

  /** Whether the packet would still be incomplete after `length` more bytes. */
  isIncompleteAfter(length: number): boolean {
    return this.length + length < this.packetSize
  }

  /** How many more bytes complete the packet, if it is a large one; else 0. */
  get missingOfLargePacket(): number {
    return this.packetSize > LARGE_PACKET_BYTES ? Math.max(0, this.packetSize - this.length) : 0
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

  keep(bytes: Buffer, start: number, end: number, packetSize: number): void {
    this.packetSize = packetSize
    this.add(bytes, start, end)
  }

  /** Empties the inbox, and points `span` at its contents plus the new bytes: in the arena, unless the packet is large. */
  join(bytes: Buffer, length: number, span: Span): Span {
    const { arena } = this
    const size = this.length + length
    if (this.packetSize > LARGE_PACKET_BYTES) {
      this.add(bytes, 0, length)
      span.start = 0
      span.bytes = this.kept
      arena.large.lend(this.kept)
    } else {
      span.start = arena.reserve(size)
      span.bytes = arena.bytes
      if (this.length > 0) this.kept.copy(span.bytes, span.start, 0, this.length)
      copyBytes(bytes, 0, length, span.bytes, span.start + this.length)
    }
    span.end = span.start + size
    if (this.length > 0) this.clear()
    return span
  }

  clear(): void {
    this.replace(NO_BYTES)
    this.length = this.packetSize = 0
  }

  private allocate(length: number): Buffer {
    const { packetSize, total } = this
    const whole = Math.max(length, packetSize)
    // A pooled buffer takes its full size from the first byte, so use one only while memory is plentiful.
    if (length > SPARE_BYTES / 8 && whole <= SPARE_BYTES && total.plentiful)
      return spares.pop() ?? Buffer.allocUnsafeSlow(SPARE_BYTES)
    const spare = packetSize > LARGE_PACKET_BYTES && total.plentiful ? this.arena.large.takeSpare(whole) : undefined
    return spare ?? Buffer.allocUnsafe(Math.min(2 * length, whole))
  }

  /** Returns the old buffer to the pool, unless it held a large packet: that one is lent to the turn. */
  private replace(bytes: Buffer): void {
    const { kept } = this
    if (kept.length === SPARE_BYTES && this.packetSize <= LARGE_PACKET_BYTES && spares.length < MAX_SPARES)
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
