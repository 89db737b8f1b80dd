import { mkdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { type Database, open, type RootDatabase } from 'lmdb'
import { type Row, type Store, TABLES, type Table, type Write } from '../broker/store.js'

const PAGE_BYTES = 1 << 20
const PAGE_ROWS = 4096

export async function openStore(dir: string): Promise<LmdbStore> {
  mkdirSync(dir, { recursive: true, mode: 0o700 })
  return new LmdbStore(join(dir, 'store.mdb'))
}

export class LmdbStore implements Store {
  readonly shortage: string | undefined
  private readonly root: RootDatabase
  private readonly tables = {} as Record<Table, Database<Buffer, number>>

  constructor(private readonly file: string) {
    this.root = open(file, { overlappingSync: false })
    for (const table of TABLES) this.tables[table] = this.root.openDB(table, { encoding: 'binary' })
  }

  get fileBytes(): number {
    return statSync(this.file).size
  }

  async *read(table: Table, from = 0, to = 2 ** 53): AsyncIterable<Row[]> {
    for (let start = from; ; ) {
      const rows: Row[] = []
      let bytes = 0
      for (const row of this.tables[table].getRange({ start, end: to, limit: PAGE_ROWS })) {
        rows.push(row)
        start = row.key + 1
        bytes += row.value.length
        if (bytes >= PAGE_BYTES) break
      }
      if (rows.length === 0) return
      yield rows
    }
  }

  async commit(writes: Write[]): Promise<void> {
    await this.root.batch(() => {
      for (const { table, key, value } of writes) {
        if (value) this.tables[table].put(key, value)
        else this.tables[table].remove(key)
      }
    })
  }

  close(): Promise<void> {
    return this.root.close()
  }
}
