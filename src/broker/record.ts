import { copyBytes } from '../mqtt/bytes.js'
import type { Message } from './message.js'
import { Origin } from './origin.js'

// A message as it is kept, in memory and on disk. docs/storage.md gives the layout.
const ID = 0
const RECEIVED_AT = 8
const LAYOUT = 16
const ORIGIN_LENGTH = 17
const ORIGIN = 20

export function recordSize(message: Message): number {
  return ORIGIN + message.origin.encoded.length + message.end - message.start
}

export function writeRecord(message: Message, target: Buffer, at: number): void {
  const origin = message.origin.encoded
  target.writeDoubleLE(message.id, at + ID)
  target.writeDoubleLE(message.receivedAt, at + RECEIVED_AT)
  target[at + LAYOUT] = message.v5 ? 5 : 4
  target.writeUIntLE(origin.length, at + ORIGIN_LENGTH, 3)
  target.set(origin, at + ORIGIN)
  copyBytes(message.bytes, message.start, message.end, target, at + ORIGIN + origin.length)
}

export function encodeRecord(message: Message): Buffer {
  const record = Buffer.allocUnsafe(recordSize(message))
  writeRecord(message, record, 0)
  return record
}

/** Makes `message` a view of the record. */
export function readRecord(bytes: Buffer, at: number, message: Message): Message {
  const packet = at + ORIGIN + bytes.readUIntLE(at + ORIGIN_LENGTH, 3)
  message.id = bytes.readDoubleLE(at + ID)
  message.receivedAt = bytes.readDoubleLE(at + RECEIVED_AT)
  message.origin = originAt(bytes, at + ORIGIN, packet, message.origin)
  message.open(bytes, packet, bytes[at + LAYOUT] === 5)
  return message
}

/** Neighbouring records mostly share their publisher, whose name then need not be decoded again. */
function originAt(bytes: Buffer, start: number, end: number, previous: Origin): Origin {
  const { encoded } = previous
  let same = encoded.length === end - start
  for (let index = 0; same && index < encoded.length; index++) same = encoded[index] === bytes[start + index]
  return same ? previous : Origin.decode(bytes, start, end)
}
