import { crc32 } from 'node:zlib'
import { inParallel } from '../../pacing/in-parallel.js'
import { type Bus, tokenOf } from '../nats/bus.js'
import { removeAll } from '../nats/scan.js'
import { coalesced } from '../pacing.js'
import { type RetainedCopy, rowOf } from '../retained/retained-copy.js'
import {
  noteKey,
  packDeletion,
  packNote,
  packRetained,
  RetainedCursor,
  type RetainedEntry,
  type StreamEntry,
  unpackNote,
} from '../retained/retained-format.js'
import type { Generation } from './generation.js'

const KEY = noteKey('repaired')
const WRITES_AT_ONCE = 128
/** The two minutes for which NATS may leave a write unflushed, plus any difference of the nodes' clocks. */
const MARGIN_MS = 180_000

/** Written once a node has finished repairing the stream in that generation. */
interface Progress {
  generation: number
  /** The copies that have been restored had forgotten deletions up to this time. */
  through: number
}

/** Brings the `retained` stream into a new generation. For each topic, the latest change that any copy has wins. */
export class RetainedRepair {
  private readonly inStream = new Map<string, { seq: number; time: number; checksum: number }>()
  private readonly cursor: RetainedCursor
  private readonly catchUp = coalesced(() => this.cursor.read((entry) => void this.note(entry)))

  constructor(
    private readonly bus: Bus,
    private readonly generation: Generation,
    private readonly signal: AbortSignal,
  ) {
    this.cursor = new RetainedCursor(bus, signal)
  }

  /** `copy` is given if this node comes from an earlier generation. */
  async run(copy: RetainedCopy | undefined, replicated: boolean): Promise<void> {
    const { bus, signal } = this
    const before = await this.progress()
    if (before.through !== undefined && copy === undefined) return
    if (before.through === undefined && replicated) await this.rewriteAll()
    if (copy !== undefined) await this.catchUp()
    const through = copy?.forgottenThrough ?? 0
    // An old message that the stream lacks had been deleted. But no other node may have seen this copy's last ones.
    const since = Math.min(before.through ?? 0, copy?.latest ?? 0) - MARGIN_MS
    for await (const page of copy?.pages() ?? []) {
      const wanted = page.filter(({ topic, time }) => time >= since || this.inStream.has(topic))
      await inParallel(wanted, WRITES_AT_ONCE, (entry) => this.restore(entry, entry.checksum))
    }
    for (let written: number | undefined; written === undefined; ) {
      const now = await this.progress()
      const note: Progress = { generation: this.generation.id, through: Math.max(through, now.through ?? 0) }
      written = await bus.appendIf('retained', KEY, packNote(note), now.seq, signal)
    }
    bus.announceChange('retained')
  }

  private async progress(): Promise<{ seq: number; through?: number }> {
    const message = await this.bus.last('retained', KEY, this.signal)
    const note = message && unpackNote<Progress>(message)
    return { seq: message?.seq ?? 0, through: note?.generation === this.generation.id ? note.through : undefined }
  }

  private note(entry: StreamEntry): void {
    const { topic, seq, time } = entry
    this.inStream.set(topic, { seq, time, checksum: crc32(rowOf(entry)) })
  }

  /**
   * Writes the messages from before the generation's note again after it. Format 1 purged this stream, and a replica
   * before NATS 2.9.18 that replays a purge drops everything older.
   */
  private async rewriteAll(): Promise<void> {
    const old: StreamEntry[] = []
    const rewriteOld = (): Promise<void> => inParallel(old.splice(0), WRITES_AT_ONCE, (entry) => this.rewrite(entry))
    await this.cursor.read((entry) => {
      this.note(entry)
      if (entry.record !== undefined && entry.seq < this.generation.seq) old.push(entry)
      return old.length >= WRITES_AT_ONCE ? rewriteOld() : undefined
    })
    await rewriteOld()
  }

  private async rewrite(entry: StreamEntry): Promise<void> {
    const { bus, signal } = this
    if ((await this.write(entry, entry.seq)) && entry.partsId !== undefined)
      await removeAll(bus, 'retained', `parts.${entry.partsId}.*`, signal)
  }

  private async restore(entry: RetainedEntry, checksum: number): Promise<void> {
    for (;;) {
      const found = this.inStream.get(entry.topic)
      // A deletion is written even if the topic is absent, because another copy may still have the message.
      const same = found?.checksum === checksum
      if (same || (found !== undefined && found.time > entry.time)) return
      if (await this.write(entry, found?.seq ?? 0)) return
      const last = await this.bus.last('retained', tokenOf(entry.topic), this.signal)
      await this.catchUp()
      // The topic's message has been removed, or cannot be read because its parts are missing.
      if (last === null || last.seq > (this.inStream.get(entry.topic)?.seq ?? 0))
        this.inStream.set(entry.topic, { seq: last?.seq ?? 0, time: 0, checksum: 0 })
    }
  }

  /** False if the topic's sequence number is no longer `expected`. */
  private async write({ topic, record, time }: RetainedEntry, expected: number): Promise<boolean> {
    const { bus, signal } = this
    const data = await (record ? packRetained(bus, record, signal) : packDeletion(bus, topic, signal, time))
    return (await bus.appendIf('retained', tokenOf(topic), data, expected, signal)) !== undefined
  }
}
