import { NO_BYTES } from '../mqtt/bytes.js'
import { Frame } from '../mqtt/frame.js'

/** Cuts a stream of bytes into packets. A frame is valid only during the call that gets it. */
export class Input {
  private readonly frame = new Frame()
  /** Copies of the start of a packet, joined once all of it has come. */
  private pieces: Buffer[] = []
  private lacking = 0

  constructor(private readonly onPacket: (frame: Frame) => void) {}

  /** Throws a ProtocolFault if the bytes are not MQTT. */
  add(chunk: Buffer): void {
    let rest = chunk
    while (this.pieces.length > 0 && rest.length >= this.lacking) {
      const joined = Buffer.concat([...this.pieces, rest.subarray(0, this.lacking)])
      rest = rest.subarray(this.lacking)
      this.pieces = []
      this.cut(joined)
    }
    if (this.pieces.length === 0) return this.cut(rest)
    this.pieces.push(Buffer.from(rest))
    this.lacking -= rest.length
  }

  private cut(bytes: Buffer): void {
    const { frame } = this
    const { length } = bytes
    let at = 0
    while (at < length) {
      const opened = frame.open(bytes, at, length)
      if (!opened || frame.end > length) {
        this.pieces.push(Buffer.from(bytes.subarray(at)))
        this.lacking = opened ? frame.end - length : 1
        break
      }
      at = frame.end
      this.onPacket(frame)
    }
    frame.bytes = NO_BYTES
  }
}

/** The reason code of an ack whose packet id has been read. */
export const reasonOf = (ack: Frame): number => (ack.at < ack.end ? ack.bytes[ack.at] : 0)
