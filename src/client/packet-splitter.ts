import { NO_BYTES } from '../mqtt/bytes.js'
import { Frame } from '../mqtt/frame.js'

/** The largest possible size of a PUBLISH up to the end of its packet id. */
const HEAD_BYTES = 5 + 2 + 0xffff + 2

/** Splits a stream of bytes into packets. A frame is valid only during the call that receives it. */
export class PacketSplitter {
  private readonly frame = new Frame()
  /** Copies of the received parts of an incomplete packet, joined once all of it has arrived. */
  private pieces: Buffer[] = []
  private missingBytes = 0
  private bytesToSkip = 0

  /** A packet over `maxSize` may be passed on when only its start has arrived. Its frame then ends past its buffer. */
  constructor(
    private readonly onPacket: (frame: Frame) => void,
    private readonly maxSize: (frame: Frame) => number = () => Infinity,
    private readonly headBytes = HEAD_BYTES,
  ) {}

  /** Throws a ProtocolFault if the bytes are not MQTT. */
  add(chunk: Buffer): void {
    let rest = chunk
    while (this.pieces.length > 0 && rest.length >= this.missingBytes) {
      const joined = Buffer.concat([...this.pieces, rest.subarray(0, this.missingBytes)])
      rest = rest.subarray(this.missingBytes)
      this.pieces = []
      this.cut(joined)
    }
    if (this.pieces.length === 0) return this.cut(rest)
    this.pieces.push(Buffer.from(rest))
    this.missingBytes -= rest.length
  }

  private cut(bytes: Buffer): void {
    const { frame } = this
    const { length } = bytes
    let at = this.bytesToSkip
    while (at < length) {
      const opened = frame.open(bytes, at, length)
      let needed = opened ? frame.end : length + 1
      if (opened && needed > length && needed - at > this.maxSize(frame)) needed = Math.min(needed, at + this.headBytes)
      if (needed > length) {
        this.pieces.push(Buffer.from(bytes.subarray(at)))
        this.missingBytes = needed - length
        break
      }
      at = frame.end
      this.onPacket(frame)
    }
    this.bytesToSkip = Math.max(0, at - length)
    frame.bytes = NO_BYTES
  }
}

/** The reason code of an ack whose packet id has been read. */
export const reasonOf = (ack: Frame): number => (ack.at < ack.end ? ack.bytes[ack.at] : 0)
