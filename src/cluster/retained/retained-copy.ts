import { crc32 } from 'node:zlib'
import { Message } from '../../broker/model/message.js'
import { readRecord } from '../../broker/model/record.js'
import type { Store, Write } from '../../broker/ports/store.js'
import type { StreamMessage } from '../nats/nats.js'
import { isDeletion, KEPT_DELETIONS, type RetainedEntry, wholeRecord } from './retained-format.js'

/** A row is the time (a double), whether it is a deletion (1 byte), and then the topic or the record. */
const DELETED = 8
const BODY = 9

interface IndexEntry {
  key: number
  /** The row's checksum, to detect a change. */
  checksum: number
  /** Its sequence number in the stream, or 0 if it has not been read there since `rewind`. */
  seq: number
  time: number
}

export const rowOf = ({ topic, record, time }: RetainedEntry): Buffer => {
  const header = Buffer.alloc(BODY)
  header.writeDoubleLE(time)
  header[DELETED] = record === undefined ? 1 : 0
  return Buffer.concat([header, record ?? Buffer.from(topic)])
}

/** This node's own copy of the cluster's retained messages, from which it can repair their stream. */
export class RetainedCopy {
  /** The size of the rows that `takeWrites` would give. */
  pendingBytes = 0
  /** On the wall clock. A topic that this copy lacks may have been deleted up to then, but not later. */
  forgottenThrough = 0
  private readonly known = new Map<string, IndexEntry>()
  /** Topics, the oldest first. */
  private readonly deletions = new Set<string>()
  private readonly pending = new Map<number, Buffer | undefined>()
  private lastKey = 0

  constructor(private readonly store: Store) {}

  async load(forgottenThrough: number): Promise<void> {
    this.forgottenThrough = forgottenThrough
    const deletions: RetainedEntry[] = []
    for await (const page of this.pages()) {
      for (const entry of page) {
        this.known.set(entry.topic, { key: entry.key, checksum: entry.checksum, seq: 0, time: entry.time })
        this.lastKey = entry.key
        if (entry.record === undefined) deletions.push(entry)
      }
    }
    for (const { topic } of deletions.sort((one, other) => one.time - other.time)) this.deletions.add(topic)
    this.limitDeletions()
  }

  /** The time of the latest change. */
  get latest(): number {
    let latest = 0
    for (const { time } of this.known.values()) latest = Math.max(latest, time)
    return latest
  }

  /** The entries that are on disk. */
  async *pages(): AsyncGenerator<(RetainedEntry & { key: number; checksum: number })[]> {
    const message = new Message()
    for await (const rows of this.store.read('retained')) {
      yield rows.map(({ key, value }) => {
        const body = value.subarray(BODY)
        const record = value[DELETED] === 1 ? undefined : body
        const topic = String(record === undefined ? body : readRecord(record, 0, message).topic)
        return { key, checksum: crc32(value), topic, record, time: value.readDoubleLE() }
      })
    }
  }

  /** Call before reading the stream from its start. */
  rewind(): void {
    for (const known of this.known.values()) known.seq = 0
  }

  /** Whether `note` would replace an entry that has been in the stream by one with an earlier time. */
  wouldGoBack({ topic, time }: RetainedEntry, seq: number): boolean {
    const known = this.known.get(topic)
    return known !== undefined && known.seq !== 0 && known.seq < seq && known.time > time
  }

  /** Records that the stream has the entry at `seq`. */
  note(entry: RetainedEntry, seq: number): void {
    const { topic } = entry
    const old = this.known.get(topic)
    if (old !== undefined && old.seq >= seq) return
    const row = rowOf(entry)
    const known = { key: old?.key ?? ++this.lastKey, checksum: crc32(row), seq, time: entry.time }
    this.known.set(topic, known)
    if (known.checksum === old?.checksum) return
    this.pending.set(known.key, row)
    this.pendingBytes += row.length
    this.deletions.delete(topic)
    if (entry.record === undefined) this.deletions.add(topic)
    this.limitDeletions()
  }

  /** By topic. */
  sequenceNumbers(): Map<string, number> {
    return new Map([...this.known].map(([topic, { seq }]) => [topic, seq]))
  }

  /** Whether the stream's last message of the topic is the one that was noted at `seq`, or has replaced it. */
  agreesWith(topic: string, seq: number, last: StreamMessage | null): boolean {
    const known = this.known.get(topic)
    if (known?.seq !== seq) return true
    if (last === null) return this.deletions.has(topic)
    if (last.seq !== seq) return last.seq > seq
    const record = wholeRecord(last)
    if (record === undefined) return isDeletion(last) === this.deletions.has(topic)
    return crc32(rowOf({ topic, record, time: readRecord(record, 0, new Message()).receivedAt })) === known.checksum
  }

  /** Call after reading the whole stream: forgets the messages that were not in it. */
  prune(): void {
    for (const [topic, { seq, time }] of this.known) {
      if (seq !== 0 || this.deletions.has(topic)) continue
      this.forgottenThrough = Math.max(this.forgottenThrough, time)
      this.forget(topic)
    }
  }

  /** Forgets the topic, unless its entry is a deletion. */
  forgetMessage(topic: string): void {
    if (!this.deletions.has(topic)) this.forget(topic)
  }

  private limitDeletions(): void {
    if (this.deletions.size < KEPT_DELETIONS) return
    // With exactly that many, the stream may have dropped older ones before this copy read it.
    const [oldest] = this.deletions
    this.forgottenThrough = Math.max(this.forgottenThrough, this.known.get(oldest)?.time ?? 0)
    if (this.deletions.size > KEPT_DELETIONS) this.forget(oldest)
  }

  private forget(topic: string): void {
    const known = this.known.get(topic)
    if (known !== undefined) this.pending.set(known.key, undefined)
    this.known.delete(topic)
    this.deletions.delete(topic)
  }

  takeWrites(): Write[] {
    const writes = [...this.pending].map(([key, value]): Write => ({ table: 'retained', key, value }))
    this.pending.clear()
    this.pendingBytes = 0
    return writes
  }
}
