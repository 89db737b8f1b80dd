import type { Database, RootDatabase, RootDatabaseOptions, Transaction } from 'lmdb'
import { openEnvironment } from './environment.js'
import {
  CHECKSUM_SIZE,
  checkRow,
  ROW_KEYS,
  STORED_TABLES,
  type StoredTable,
  type StoredWrite,
  seal,
  sealedSize,
  writeKey,
} from './rows.js'

const SCRATCH_BYTES = 2 * 1024 * 1024
const TABLE_OPTIONS = { encoding: 'binary', keyEncoder: { writeKey, readKey: ROW_KEYS.read } } as const

/**
 * Writes to a store file through LMDB. Only one process may have the file open in LMDB: an open by another resets the
 * shared transaction counter to the value that it last read, and the writer would then undo a commit.
 */
export class Writer {
  private readonly root: RootDatabase
  private readonly tables = {} as Record<StoredTable, Database<Buffer, number>>
  private readonly scratch = Buffer.allocUnsafeSlow(SCRATCH_BYTES)
  private held: Transaction | undefined

  constructor(file: string, options?: RootDatabaseOptions) {
    this.root = openEnvironment(file, options)
    try {
      for (const table of STORED_TABLES) this.tables[table] = this.root.openDB(table, TABLE_OPTIONS)
    } catch (error) {
      this.root.close()
      throw error
    }
  }

  /** One transaction, applied and flushed on a thread of the pool. */
  async commit(writes: StoredWrite[]): Promise<void> {
    // If the batch throws, LMDB still commits the writes made so far. So everything that can throw is done first.
    const values = this.sealAll(writes)
    try {
      await this.root.batch(() => {
        for (let index = 0; index < writes.length; index++) {
          const { table, key } = writes[index]
          const value = values[index]
          if (value) this.tables[table].put(key, value)
          else this.tables[table].remove(key)
        }
      })
    } catch (error) {
      // lmdb reports the actual cause through a second promise.
      await (error as { commitError?: Promise<never> }).commitError
      throw error
    }
  }

  get holdsPages(): boolean {
    return this.held !== undefined
  }

  /** While `hold` is set, no page that is now in use is reused. */
  holdPages(hold: boolean): void {
    if (hold) this.held ??= this.root.useReadTransaction()
    else if (this.held) {
      this.held.done()
      this.held = undefined
      this.root.resetReadTxn()
    }
  }

  close(): Promise<void> {
    this.holdPages(false)
    return this.root.close()
  }

  private sealAll(writes: StoredWrite[]): (Buffer | undefined)[] {
    const size = sealedSize(writes)
    const target = size <= SCRATCH_BYTES ? this.scratch : Buffer.allocUnsafeSlow(size)
    let end = 0
    return writes.map(({ table, key, value }) => {
      checkRow(table, key)
      if (!value) return undefined
      const at = end
      end += value.length + CHECKSUM_SIZE
      return seal(key, value, target, at)
    })
  }
}
