import { crc32 } from 'node:zlib'
import { TABLES, type Write } from '../../broker/ports/store.js'
import { PAGE_SIZE } from '../pages/page-file.js'
import { checkRow } from '../rows.js'

/** Random, and new after each checkpoint, so that neither an old record nor a client's payload passes for a record. */
export const LOG_ID_BYTES = 8
const CHECKSUM_AT = LOG_ID_BYTES
const SIZE_AT = CHECKSUM_AT + 4
const HEADER_BYTES = SIZE_AT + 4
/** A table's number, a key and a length. */
const WRITE_HEADER_BYTES = 1 + 8 + 4
const DELETED = -1

/** Each record starts a page, so that a write torn by a power cut cannot harm an earlier one. */
export const paddedSize = (record: Buffer): number => PAGE_SIZE * Math.ceil(record.length / PAGE_SIZE)

/** One commit, to be written at `position` of the log. It is put at the start of `space`, if it fits. */
export function encodeRecord(id: Buffer, position: number, writes: Write[], space: Buffer): Buffer | undefined {
  let size = HEADER_BYTES
  for (const { value } of writes) size += WRITE_HEADER_BYTES + (value?.length ?? 0)
  if (size > space.length) return undefined
  const record = space.subarray(0, size)
  const view = new DataView(record.buffer, record.byteOffset, size)
  let at = HEADER_BYTES
  for (const { table, key, value } of writes) {
    checkRow(table, key)
    record[at] = TABLES.indexOf(table)
    view.setFloat64(at + 1, key, true)
    view.setInt32(at + 9, value?.length ?? DELETED, true)
    at += WRITE_HEADER_BYTES
    if (value === undefined) continue
    record.set(value, at)
    at += value.length
  }
  record.set(id)
  view.setUint32(SIZE_AT, size, true)
  view.setUint32(CHECKSUM_AT, crc32(record.subarray(SIZE_AT), position), true)
  return record
}

/** The record at `position`, if it is whole and belongs to the log with this id. */
export function recordAt(log: Buffer, id: Buffer, position: number): Buffer | undefined {
  const rest = log.subarray(position)
  if (rest.length < HEADER_BYTES || !id.equals(rest.subarray(0, LOG_ID_BYTES))) return undefined
  const size = rest.readUInt32LE(SIZE_AT)
  if (size < HEADER_BYTES || size > rest.length) return undefined
  return crc32(rest.subarray(SIZE_AT, size), position) === rest.readUInt32LE(CHECKSUM_AT)
    ? rest.subarray(0, size)
    : undefined
}

/** The values are views of the record. */
export function decodeRecord(record: Buffer, visit: (write: Write) => void): void {
  const view = new DataView(record.buffer, record.byteOffset, record.length)
  for (let at = HEADER_BYTES; at < record.length; ) {
    const table = TABLES[record[at]]
    const key = view.getFloat64(at + 1, true)
    const length = view.getInt32(at + 9, true)
    at += WRITE_HEADER_BYTES
    const value = length === DELETED ? undefined : record.subarray(at, at + length)
    at += value?.length ?? 0
    visit({ table, key, value })
  }
}
