import { copyBytes } from '../../../mqtt/bytes.js'

/** Only the part that is written to takes memory. */
const USUAL_BYTES = 4 * 2 ** 20
/** Less than this is copied out, so that many small parts cannot hold a buffer each. */
const COPIED_BYTES = 32 * 1024
const MAX_VARINT_BYTES = 8

/** Appends to a buffer that grows as needed. Numbers are varints of up to 53 bits. */
export class ByteWriter {
  length = 0
  private bytes: Buffer
  private spare: Buffer | undefined = undefined

  constructor() {
    // Not an initializer, for the same reason as in `Arena`.
    this.bytes = Buffer.allocUnsafeSlow(USUAL_BYTES)
  }

  number(value: number): void {
    this.reserve(MAX_VARINT_BYTES)
    if (value < 0x80) this.bytes[this.length++] = value
    else this.longNumber(value)
  }

  /** Zigzag: the sign is the lowest bit. */
  signed(value: number): void {
    this.number(value < 0 ? -2 * value - 1 : 2 * value)
  }

  /** Writes no length. */
  copy(source: Buffer, start: number, end: number): void {
    this.reserve(end - start)
    this.length = copyBytes(source, start, end, this.bytes, this.length)
  }

  /** Writes its length in bytes first. */
  text(text: string): void {
    const size = Buffer.byteLength(text)
    this.number(size)
    this.reserve(size)
    this.length += this.bytes.write(text, this.length)
  }

  /** Returns what was written, and starts again. */
  take(): Buffer {
    const taken = this.bytes.subarray(0, this.length)
    this.length = 0
    if (taken.length < COPIED_BYTES) return Buffer.from(taken)
    this.bytes = this.spare ?? Buffer.allocUnsafeSlow(USUAL_BYTES)
    this.spare = undefined
    return taken
  }

  /** Takes back a result of `take`. A broker seldom collects garbage, so megabytes of them would pile up. */
  reuse({ buffer }: Buffer): void {
    if (buffer.byteLength === USUAL_BYTES) this.spare = Buffer.from(buffer)
  }

  private longNumber(value: number): void {
    const { bytes } = this
    let rest = value
    for (; rest > 0x7f; rest = Math.floor(rest / 0x80)) bytes[this.length++] = (rest & 0x7f) | 0x80
    bytes[this.length++] = rest
  }

  private reserve(size: number): void {
    if (this.length + size > this.bytes.length) this.grow(this.length + size + USUAL_BYTES)
  }

  private grow(size: number): void {
    const grown = Buffer.allocUnsafeSlow(Math.max(size, 2 * this.length))
    this.bytes.copy(grown, 0, 0, this.length)
    this.bytes = grown
  }
}

/** Reads what a `ByteWriter` wrote. It throws rather than read past the end. */
export class ByteReader {
  at = 0

  constructor(readonly bytes: Buffer) {}

  get done(): boolean {
    return this.at >= this.bytes.length
  }

  number(): number {
    const first = this.bytes[this.at++]
    if (first < 0x80) return first
    let value = first & 0x7f
    for (let scale = 0x80; this.at < this.bytes.length; scale *= 0x80) {
      const byte = this.bytes[this.at++]
      value += (byte & 0x7f) * scale
      if (byte < 0x80) return value
    }
    throw new RangeError('A record is cut short')
  }

  signed(): number {
    const value = this.number()
    return (value & 1) === 1 ? -(value + 1) / 2 : value / 2
  }

  /** Returns where the skipped bytes start. */
  skip(size: number): number {
    const start = this.at
    this.at += size
    if (this.at > this.bytes.length) throw new RangeError('A record is cut short')
    return start
  }
}
