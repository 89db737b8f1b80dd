import { copyBytes, viewOf } from '../../mqtt/bytes.js'
import type { Message } from './message.js'

// A message as it is kept, in memory and on disk. docs/storage.md gives the layout.
const ID = 0
const RECEIVED_AT = 8
const LAYOUT_AND_ORIGIN_LENGTH = 16
const ORIGIN = 20

export function recordSize(message: Message): number {
  return ORIGIN + message.origin.encodedLength + message.end - message.start
}

export function writeRecord(message: Message, target: Buffer, at: number): void {
  const originLength = message.origin.encodedLength
  const view = viewOf(target)
  view.setFloat64(at + ID, message.id, true)
  view.setFloat64(at + RECEIVED_AT, message.receivedAt, true)
  view.setInt32(at + LAYOUT_AND_ORIGIN_LENGTH, (originLength << 8) | (message.v5 ? 5 : 4), true)
  message.origin.writeTo(view, at + ORIGIN)
  copyBytes(message.bytes, message.start, message.end, target, at + ORIGIN + originLength)
}

export function encodeRecord(message: Message): Buffer {
  const record = Buffer.allocUnsafe(recordSize(message))
  writeRecord(message, record, 0)
  return record
}

/** Makes `message` a view of the record. */
export function readRecord(bytes: Buffer, at: number, message: Message): Message {
  const view = viewOf(bytes)
  const layoutAndLength = view.getInt32(at + LAYOUT_AND_ORIGIN_LENGTH, true)
  const packet = at + ORIGIN + (layoutAndLength >>> 8)
  message.id = view.getFloat64(at + ID, true)
  message.receivedAt = view.getFloat64(at + RECEIVED_AT, true)
  message.openStored(bytes, at + ORIGIN, packet, (layoutAndLength & 0xff) === 5)
  return message
}
