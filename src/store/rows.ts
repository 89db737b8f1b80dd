import { crc32 } from 'node:zlib'
import { TABLES } from '../broker/ports/store.js'
import type { KeyFormat } from './pages/layout.js'

export const FORMAT_VERSION = 2
export const CHECKSUM_SIZE = 4
/** What a row takes in its page besides its value. */
export const ROW_OVERHEAD = 18

/** The broker's tables, and one that holds the format version and the id of the redo log. */
export const STORED_TABLES = [...TABLES, 'format'] as const
export type StoredTable = (typeof STORED_TABLES)[number]

export interface StoredWrite {
  table: StoredTable
  key: number
  value?: Buffer
}

export const FORMAT_ROW: StoredWrite = { table: 'format', key: 0, value: Buffer.from(String(FORMAT_VERSION)) }
export const LOG_ID_KEY = 1

export function checkRow(table: StoredTable, key: number): void {
  if (!STORED_TABLES.includes(table) || !Number.isSafeInteger(key) || key < 0)
    throw new RangeError(`No row ${key} in ${table}`)
}

/** Keys are big-endian, so that LMDB's byte order is their order. */
export const ROW_KEYS: KeyFormat = {
  size: 8,
  read: (page, at) => page.readUInt32BE(at) * 2 ** 32 + page.readUInt32BE(at + 4),
}

export function writeKey(key: number, target: Buffer, at: number): number {
  target.writeUInt32BE(Math.floor(key / 2 ** 32), at)
  return target.writeUInt32BE(key >>> 0, at + 4)
}

/** Mixed with the key, so that a valid value under a damaged key fails too. */
const checksum = (key: number, value: Buffer): number =>
  ((value.length === 0 ? 0 : crc32(value)) ^ key ^ (key / 2 ** 32)) >>> 0

/** Writes the value and its checksum into `target`, and returns that part of it. */
export function seal(key: number, value: Buffer, target: Buffer, at: number): Buffer {
  target.set(value, at)
  return target.subarray(at, target.writeUInt32LE(checksum(key, value), at + value.length))
}

/** The value in `size` stored bytes, unless its checksum is wrong. */
export function unseal(key: number, stored: Buffer, at: number, size: number): Buffer | undefined {
  if (size < CHECKSUM_SIZE) return undefined
  const end = at + size - CHECKSUM_SIZE
  const value = stored.subarray(at, end)
  return checksum(key, value) === stored.readUInt32LE(end) ? value : undefined
}

export function sealedSize(writes: StoredWrite[]): number {
  return writes.reduce((sum, { value }) => (value ? sum + value.length + CHECKSUM_SIZE : sum), 0)
}
