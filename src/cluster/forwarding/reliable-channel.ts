import type { Bus } from '../nats/bus.js'

// A frame's header: its number (0 for a bare ack), the last number received in order, and whether it ends a batch.
const NUMBER = 0
const ACK = 6
const ENDS_BATCH = 12
const HEADER = 13
/** Well below the size at which NATS disconnects a slow consumer, even with several senders. */
const WINDOW_BYTES = 4 * 1024 * 1024
const MIN_RETRANSMIT_MS = 300
const MAX_RETRANSMIT_MS = 2000

/**
 * Sends batches of any size to one other member, exactly once and in order.
 * Plain NATS may drop messages, so frames are acknowledged and retransmitted.
 */
export class ReliableChannel {
  /** Bytes that the other end has not acknowledged. */
  size = 0
  private readonly frames: Buffer[] = []
  /** The count and total size of the `frames` that are in flight. */
  private sentCount = 0
  private sentBytes = 0
  private lastNumber = 0
  private acknowledged = 0
  private received = 0
  private ackPending = false
  private parts: Buffer[] = []
  private progressAt = 0
  private retransmitMs = MIN_RETRANSMIT_MS

  constructor(
    private readonly bus: Bus,
    private readonly subject: string,
    private readonly onBatch: (batch: Buffer) => void,
  ) {}

  send(batch: Buffer): void {
    const { partBytes } = this.bus
    for (let at = 0; at < batch.length; at += partBytes) {
      const end = Math.min(at + partBytes, batch.length)
      const frame = Buffer.allocUnsafe(HEADER + end - at)
      frame.writeUIntLE(++this.lastNumber, NUMBER, 6)
      frame[ENDS_BATCH] = end === batch.length ? 1 : 0
      batch.copy(frame, HEADER, at, end)
      this.frames.push(frame)
      this.size += frame.length
    }
  }

  /** Sends the frames that fit in the window, or else a pending ack. */
  flush(): void {
    if (this.sentCount === 0) this.progressAt = this.bus.clock.monotonic()
    while (this.sentCount < this.frames.length && this.sentBytes < WINDOW_BYTES) {
      const frame = this.frames[this.sentCount++]
      this.sentBytes += frame.length
      this.transmit(frame)
    }
    if (this.ackPending) this.transmit(Buffer.alloc(HEADER))
  }

  /** Call `flush` afterwards. */
  receive(frame: Buffer): void {
    const count = frame.readUIntLE(ACK, 6) - this.acknowledged
    if (count > 0) this.release(count)
    const number = frame.readUIntLE(NUMBER, 6)
    this.ackPending ||= number !== 0
    if (number !== this.received + 1) return
    this.received = number
    this.parts.push(frame.subarray(HEADER))
    if (frame[ENDS_BATCH] === 0) return
    const { parts } = this
    this.parts = []
    this.onBatch(parts.length === 1 ? parts[0] : Buffer.concat(parts))
  }

  /** Retransmits the frames in flight if no ack has come in time. */
  checkProgress(): void {
    if (this.sentCount === 0 || this.bus.clock.monotonic() - this.progressAt < this.retransmitMs) return
    this.retransmitMs = Math.min(2 * this.retransmitMs, MAX_RETRANSMIT_MS)
    this.sentCount = this.sentBytes = 0
    this.flush()
  }

  private release(count: number): void {
    this.acknowledged += count
    for (const [index, { length }] of this.frames.splice(0, count).entries()) {
      this.size -= length
      if (index < this.sentCount) this.sentBytes -= length
    }
    this.sentCount = Math.max(0, this.sentCount - count)
    this.progressAt = this.bus.clock.monotonic()
    this.retransmitMs = MIN_RETRANSMIT_MS
  }

  private transmit(frame: Buffer): void {
    frame.writeUIntLE(this.received, ACK, 6)
    this.ackPending = false
    this.bus.nats.publish(this.subject, frame)
  }
}
