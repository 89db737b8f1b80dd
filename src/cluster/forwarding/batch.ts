import { Message } from '../../broker/model/message.js'
import { readRecord, recordSize, writeRecord } from '../../broker/model/record.js'
import type { DeliveryOptions } from '../../broker/model/subscription-options.js'
import { NO_BYTES } from '../../mqtt/bytes.js'

// Each entry begins with its type.
const MESSAGE = 1
const DELIVERY = 2
const SETTLEMENT = 3
const NOTE = 4
const FIRST_CAPACITY = 64 * 1024

export interface BatchReader {
  /** Sets the message for the deliveries that follow. The message is a view of the batch's bytes. */
  message(message: Message): void
  /** `header` is the first byte of a PUBLISH. */
  delivery(handle: number, header: number, packetId: number, options: DeliveryOptions | undefined): void
  /** Called after the last delivery of a message. */
  messageEnd?(): void
  settlement?(handle: number, packetId: number): void
  note?(note: unknown, bytes: Buffer): void
}

/** Encodes what one member sends to another in a turn. A message is written once, however many sessions get it. */
export class BatchWriter {
  size = 0
  private bytes: Buffer = NO_BYTES
  private lastId = -1

  delivery(
    message: Message,
    handle: number,
    header: number,
    packetId: number,
    options: DeliveryOptions | undefined,
  ): void {
    if (message.id !== this.lastId) {
      const size = recordSize(message)
      const at = this.reserve(MESSAGE, 4 + size)
      writeRecord(message, this.bytes, this.bytes.writeUInt32LE(size, at))
      this.lastId = message.id
    }
    const text = options === undefined ? '' : JSON.stringify(options)
    const length = options === undefined ? 0 : Buffer.byteLength(text)
    const at = this.reserve(DELIVERY, 11 + length)
    const { bytes } = this
    bytes.writeInt32LE(handle, at)
    bytes.writeUInt16LE(packetId, at + 4)
    bytes[at + 6] = header
    bytes.writeInt32LE(length, at + 7)
    if (length > 0) bytes.write(text, at + 11)
  }

  settlement(handle: number, packetId: number): void {
    const at = this.reserve(SETTLEMENT, 6)
    this.bytes.writeInt32LE(handle, at)
    this.bytes.writeUInt16LE(packetId, at + 4)
  }

  note(note: unknown, attached: Buffer = NO_BYTES): void {
    const text = Buffer.from(JSON.stringify(note))
    const at = this.reserve(NOTE, 8 + text.length + attached.length)
    this.bytes.writeUInt32LE(text.length, at)
    this.bytes.writeUInt32LE(attached.length, at + 4)
    attached.copy(this.bytes, at + 8 + text.copy(this.bytes, at + 8))
  }

  /** Returns the batch, and starts the next. */
  take(): Buffer {
    const batch = Buffer.from(this.bytes.subarray(0, this.size))
    if (this.bytes.length > 32 * FIRST_CAPACITY) this.bytes = NO_BYTES
    this.size = 0
    this.lastId = -1
    return batch
  }

  private reserve(type: number, length: number): number {
    const at = this.size
    this.size += 1 + length
    if (this.size > this.bytes.length) {
      const grown = Buffer.allocUnsafeSlow(Math.max(2 * this.size, FIRST_CAPACITY))
      this.bytes.copy(grown, 0, 0, at)
      this.bytes = grown
    }
    this.bytes[at] = type
    return at + 1
  }
}

const message = new Message()

export function readBatch(batch: Buffer, reader: BatchReader): void {
  for (let at = 0; at < batch.length; ) {
    const type = batch[at++]
    const first = batch.readInt32LE(at)
    if (type === MESSAGE) {
      reader.message(readRecord(batch, at + 4, message))
      at += 4 + first
    } else if (type === DELIVERY) {
      const end = at + 11 + batch.readInt32LE(at + 7)
      const options = end === at + 11 ? undefined : JSON.parse(batch.toString('utf8', at + 11, end))
      reader.delivery(first, batch[at + 6], batch.readUInt16LE(at + 4), options)
      if (end === batch.length || batch[end] !== DELIVERY) reader.messageEnd?.()
      at = end
    } else if (type === SETTLEMENT) {
      reader.settlement?.(first, batch.readUInt16LE(at + 4))
      at += 6
    } else {
      const textEnd = at + 8 + first
      const end = textEnd + batch.readUInt32LE(at + 4)
      reader.note?.(JSON.parse(batch.toString('utf8', at + 8, textEnd)), batch.subarray(textEnd, end))
      at = end
    }
  }
}
