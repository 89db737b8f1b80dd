import { NO_BYTES } from '../../mqtt/bytes.js'
import { Frame } from '../../mqtt/frame.js'

/** Enough for any topic, and for the whole of any usual packet. */
const HEAD_BYTES = 128 * 1024

export interface CutterListener {
  /** A packet begins. `frame.bytes` is a copy of it or, if it is large, of its start. */
  packet(frame: Frame): void
  /** A copy of more bytes of that packet. */
  more(bytes: Buffer): void
  /** A copy of bytes that cannot be told apart as packets. */
  unreadable(bytes: Buffer): void
}

/** Cuts a stream at its packets' borders. Unlike `PacketSplitter`, it hands on every byte, also of what is not MQTT. */
export class PacketCutter {
  private held = NO_BYTES
  private bytesToCome = 0
  private readable = true

  constructor(private readonly listener: CutterListener) {}

  add(chunk: Buffer): void {
    let bytes: Buffer = Buffer.concat([this.held, chunk])
    this.held = NO_BYTES
    while (bytes.length > 0) {
      const frame = new Frame()
      const opened = this.readable && this.bytesToCome === 0 && this.open(frame, bytes)
      if (!this.readable) return this.listener.unreadable(bytes)
      if (this.bytesToCome === 0 && (!opened || bytes.length < Math.min(frame.end, HEAD_BYTES))) {
        this.held = bytes
        return
      }
      const part = bytes.subarray(0, opened ? frame.end : this.bytesToCome)
      this.bytesToCome = (opened ? frame.end : this.bytesToCome) - part.length
      bytes = bytes.subarray(part.length)
      if (opened) this.listener.packet(Object.assign(frame, { bytes: part }))
      else this.listener.more(part)
    }
  }

  /** From now on, bytes are handed on as they come. */
  giveUp(): void {
    const { held } = this
    this.readable = false
    this.held = NO_BYTES
    if (held.length > 0) this.listener.unreadable(held)
  }

  private open(frame: Frame, bytes: Buffer): boolean {
    try {
      return frame.open(bytes, 0, bytes.length)
    } catch {
      this.readable = false
      return false
    }
  }
}
