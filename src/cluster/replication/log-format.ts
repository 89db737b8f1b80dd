import { TABLES, type Write } from '../../broker/ports/store.js'
import type { StreamMessage } from '../nats/nats.js'

// The messages of the `stores` stream. docs/cluster.md gives the layout.
const FORMAT = 2
const FIRST = 1
const LAST = 2
const PREVIOUS = 2
const BASE = 8
const COMMITS = 14
const HEADER = 20
const WRITE_HEADER = 13
const DELETED = -1

/** The `base` of a log that is known to be incomplete. */
export const NO_BASE = 2 ** 48 - 1

/** The state of a log after one of its messages. */
export interface LogState {
  /** The messages after this sequence number hold the whole store. */
  base: number
  /** How many commits the store has had. */
  commits: number
}

/** One message: a commit, or a part of one. */
export interface LogEntry {
  first: boolean
  last: boolean
  body: Buffer
  /** The sequence number of the previous message. Undefined in the fence that a format 1 takeover wrote. */
  previous: number | undefined
  /** Undefined in format 1. */
  state: LogState | undefined
}

export function encodeEntry(first: boolean, last: boolean, previous: number, state: LogState, body: Buffer): Buffer {
  const header = Buffer.alloc(HEADER)
  header[0] = FORMAT
  header[1] = (first ? FIRST : 0) | (last ? LAST : 0)
  header.writeUIntLE(previous, PREVIOUS, 6)
  header.writeUIntLE(state.base, BASE, 6)
  header.writeUIntLE(state.commits, COMMITS, 6)
  return Buffer.concat([header, body])
}

export function decodeEntry({ data, expected }: StreamMessage): LogEntry {
  const flags = { first: (data[1] & FIRST) !== 0, last: (data[1] & LAST) !== 0 }
  if (data[0] === 1) return { ...flags, body: data.subarray(2), previous: expected, state: undefined }
  if (data[0] !== FORMAT) throw new Error(`its store has format ${data[0]}, which needs a newer hubctl`)
  const state = { base: data.readUIntLE(BASE, 6), commits: data.readUIntLE(COMMITS, 6) }
  return { ...flags, body: data.subarray(HEADER), previous: data.readUIntLE(PREVIOUS, 6), state }
}

export function encodeWrites(writes: Write[]): Buffer {
  const bytes = Buffer.allocUnsafe(writes.reduce((sum, { value }) => sum + WRITE_HEADER + (value?.length ?? 0), 0))
  let at = 0
  for (const { table, key, value } of writes) {
    at = bytes.writeUInt8(TABLES.indexOf(table), at)
    at = bytes.writeDoubleLE(key, at)
    at = bytes.writeInt32LE(value?.length ?? DELETED, at)
    at += value?.copy(bytes, at) ?? 0
  }
  return bytes
}

export function decodeWrites(bytes: Buffer): Write[] {
  const writes: Write[] = []
  for (let at = 0; at < bytes.length; ) {
    const length = bytes.readInt32LE(at + 9)
    const end = at + WRITE_HEADER + Math.max(0, length)
    const value = length === DELETED ? undefined : bytes.subarray(at + WRITE_HEADER, end)
    writes.push({ table: TABLES[bytes[at]], key: bytes.readDoubleLE(at + 1), value })
    at = end
  }
  return writes
}
