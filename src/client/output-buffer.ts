import type { Writable } from 'node:stream'
import { NO_BYTES, writeUint16 } from '../mqtt/bytes.js'
import { headerOf } from '../mqtt/packet.js'

const FIRST_SLAB = 512
const LARGEST_SLAB = 256 * 1024

/** A sink for an `OutputBuffer`. Returns whether the stream has already finished with the bytes. */
export function writeTo(stream: Writable, bytes: Buffer, onWritten?: () => void): boolean {
  if (stream.writable) stream.write(bytes, onWritten)
  return stream.writableLength === 0
}

/** Collects packets and writes them together: at `flush`, or else at the end of the event loop's turn. */
export class OutputBuffer {
  bytes: Buffer = NO_BYTES
  private start = 0
  private end = 0
  private scheduled = false

  /** The sink may keep the bytes that it gets. If it returns true it has finished with them, and they are reused. */
  constructor(private readonly sink: (bytes: Buffer) => boolean) {}

  /** Reserves `size` bytes, and returns their offset in `bytes`. */
  reserve(size: number): number {
    if (this.end + size > this.bytes.length) this.grow(size)
    if (!this.scheduled) {
      this.scheduled = true
      setImmediate(this.flushScheduled)
    }
    this.end += size
    return this.end - size
  }

  add(packet: Buffer): void {
    const at = this.reserve(packet.length)
    packet.copy(this.bytes, at)
  }

  /** PUBACK, PUBREC, PUBREL or PUBCOMP. Only 5.0 takes a reason. */
  ack(type: number, packetId: number, reason = 0): void {
    const length = reason === 0 ? 2 : 3
    const at = this.reserve(2 + length)
    const { bytes } = this
    bytes[at] = headerOf(type)
    bytes[at + 1] = length
    writeUint16(bytes, at + 2, packetId)
    if (reason !== 0) bytes[at + 4] = reason
  }

  get size(): number {
    return this.end - this.start
  }

  flush(): void {
    const { start, end } = this
    if (start === end) return
    this.start = end
    const { bytes } = this
    const consumed = this.sink(bytes.subarray(start, end))
    // The sink may have caused more packets to be added.
    if (consumed && this.bytes === bytes && this.end === end) this.start = this.end = start
  }

  /** Buffers start small, because with many connections most of them send little. */
  private grow(size: number): void {
    const slab = Math.min(Math.max(2 * this.bytes.length, FIRST_SLAB), LARGEST_SLAB)
    const bytes = Buffer.allocUnsafe(Math.max(slab, 2 * this.size + size))
    this.end = this.bytes.copy(bytes, 0, this.start, this.end)
    this.start = 0
    this.bytes = bytes
  }

  private readonly flushScheduled = (): void => {
    this.scheduled = false
    this.flush()
  }
}
