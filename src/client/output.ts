import type { Writable } from 'node:stream'
import { NO_BYTES, writeUint16 } from '../mqtt/bytes.js'
import { headerOf } from '../mqtt/packet.js'

const FIRST_SLAB = 512
const LARGEST_SLAB = 256 * 1024

/** For an Output's sink: whether the stream is done with the bytes already. */
export function writeTo(stream: Writable, bytes: Buffer, onWritten?: () => void): boolean {
  if (stream.writable) stream.write(bytes, onWritten)
  return stream.writableLength === 0
}

/** Gathers packets, which leave together at `flush`, or else once the reads that are ready have been handled. */
export class Output {
  bytes: Buffer = NO_BYTES
  private start = 0
  private end = 0
  private scheduled = false

  /** The sink may keep what it gets, unless it returns true: then those bytes are used again. */
  constructor(private readonly sink: (bytes: Buffer) => boolean) {}

  /** Returns where in `bytes` to write so many. */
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
    // The sink may have led to more being added.
    if (consumed && this.bytes === bytes && this.end === end) this.start = this.end = start
  }

  /** Slabs start small, because most of many connections send little. */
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
