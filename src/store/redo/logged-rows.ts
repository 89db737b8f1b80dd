import type { Row, Table, Write } from '../../broker/ports/store.js'
import { decodeRecord } from './records.js'

/** The commits that are in the redo log and not yet in LMDB. They are decoded only for a read or a checkpoint. */
export class LoggedRows {
  private readonly undecoded: Buffer[] = []
  /** The last write to each row. */
  private readonly tables = new Map<Table, Map<number, Write>>()

  /** `id` names the log. A store that was closed has none. */
  constructor(readonly id: Buffer | undefined) {}

  add(record: Buffer): void {
    this.undecoded.push(record)
  }

  writes(): Write[] {
    return [...this.decoded().values()].flatMap((rows) => [...rows.values()])
  }

  /** Applies the logged writes to LMDB's rows of the same range. */
  async *over(stored: AsyncIterable<Row[]>, table: Table, from: number, to: number): AsyncGenerator<Row[], undefined> {
    let start = from
    for await (const rows of stored) {
      if (rows.length === 0) continue
      const end = rows[rows.length - 1].key + 1
      const merged = this.merge(rows, table, start, end)
      start = end
      if (merged.length > 0) yield merged
    }
    const rest = this.merge([], table, start, to)
    if (rest.length > 0) yield rest
  }

  private merge(stored: Row[], table: Table, from: number, to: number): Row[] {
    const logged = this.decoded().get(table)
    if (logged === undefined) return stored
    const rows = stored.filter(({ key }) => !logged.has(key))
    for (const { key, value } of logged.values()) if (value && key >= from && key < to) rows.push({ key, value })
    return rows.sort((one, other) => one.key - other.key)
  }

  private decoded(): Map<Table, Map<number, Write>> {
    const { tables } = this
    const keep = (write: Write): void => {
      if (!tables.has(write.table)) tables.set(write.table, new Map())
      tables.get(write.table)?.set(write.key, write)
    }
    for (const record of this.undecoded.splice(0)) decodeRecord(record, keep)
    return tables
  }
}
