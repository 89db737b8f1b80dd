import type { StoredLine } from '../source/line-source.js'
import type { Facts, Gap, Stamp } from '../trace/lines.js'
import { sizeOf } from '../trace/writer.js'

const MAX_BYTES = 32 * 1024 * 1024
const BATCH_LINES = 256

/** The latest lines, for a source that records nothing. */
export class RecentLines {
  private readonly batches: { lines: StoredLine[]; bytes: number }[] = []
  private bytes = 0
  private forgotten: Gap | undefined

  add(line: Facts & Stamp): void {
    let last = this.batches.at(-1)
    const startsTree = line.type !== 'message' || line.parent === undefined
    if (last === undefined || (startsTree && (last.lines.length >= BATCH_LINES || last.bytes > MAX_BYTES / 16))) {
      last = { lines: [], bytes: 0 }
      this.batches.push(last)
    }
    last.lines.push(line)
    last.bytes += sizeOf(line)
    this.bytes += sizeOf(line)
    while (this.bytes > MAX_BYTES && this.batches.length > 1) this.forgetOldest()
  }

  read(): StoredLine[][] {
    return [this.forgotten ? [this.forgotten] : [], ...this.batches.map(({ lines }) => lines)]
  }

  private forgetOldest(): void {
    const [{ lines, bytes }] = this.batches.splice(0, 1)
    const { time, node } = this.forgotten ?? lines[0]
    this.bytes -= bytes
    this.forgotten = { type: 'gap', reason: 'overwritten', time, until: this.batches[0].lines[0].time, node }
  }
}
