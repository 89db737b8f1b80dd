import { randomBytes } from 'node:crypto'
import { closeSync, constants, fstatSync, openSync, write } from 'node:fs'
import type { Table, Write } from '../../broker/ports/store.js'
import { FILE_MODE } from '../environment.js'
import { PAGE_SIZE } from '../pages/page-file.js'
import { FORMAT_ROW, LOG_ID_KEY, ROW_OVERHEAD, type StoredWrite } from '../rows.js'
import { LoggedRows } from './logged-rows.js'
import { encodeRecord, LOG_ID_BYTES, paddedSize } from './records.js'

/** A larger commit is worth an LMDB transaction of its own, and is then written only once. */
const MAX_COMMIT_COST = 128 * 1024
/** Each record takes at least a page of the file, so this bounds the file at five times the allowed cost. */
const MIN_COMMIT_COST = PAGE_SIZE / 4
/** For the records between two checkpoints. A buffer for each would make V8 collect its whole heap every few seconds. */
const MEMORY_BYTES = 512 * 1024
/** Rows whose keys are this close probably share a page. */
const NEAR_KEYS = 64

export interface Checkpoint {
  writes: StoredWrite[]
  /** Call once LMDB has committed the writes. */
  done(): void
}

/**
 * Makes a small commit durable with one write to one page, where LMDB needs about nine pages and two flushes.
 * A checkpoint moves the logged commits into LMDB and names a new log there, which then overwrites the file.
 */
export class RedoLog {
  private readonly fd: number
  /** Where the next record goes. Undefined until a checkpoint succeeds, if it is not known what the disk holds. */
  private end: number | undefined
  /** About how many bytes of pages the next checkpoint will write. */
  private cost = 0
  private memory = Buffer.allocUnsafeSlow(MEMORY_BYTES)
  private memoryUsed = 0
  /** A reader may keep rows that point into `memory`, so it cannot be used again. */
  private memoryLent = false
  private readonly lastKeys = new Map<Table, number>()

  constructor(
    path: string,
    private rows: LoggedRows,
  ) {
    this.fd = openSync(path, constants.O_WRONLY | constants.O_CREAT | constants.O_DSYNC, FILE_MODE)
  }

  /** Whether LMDB names a log, and so needs a last checkpoint to be whole by itself. */
  get inUse(): boolean {
    return this.rows.id !== undefined
  }

  /** The rows that are logged now. They stay valid after a checkpoint. */
  lendRows(): LoggedRows {
    this.memoryLent = true
    return this.rows
  }

  /** Resolves to false if the commit needs a checkpoint instead. The next checkpoint may cost up to `maxCost`. */
  async append(writes: Write[], maxCost: number): Promise<boolean> {
    const { rows, end } = this
    if (rows.id === undefined || end === undefined) return false
    const cost = this.costOf(writes)
    if (cost > MAX_COMMIT_COST || this.cost + cost > maxCost) return false
    const record = encodeRecord(rows.id, end, writes, this.memory.subarray(this.memoryUsed))
    if (record === undefined) return false
    const whole = await new Promise((resolve) =>
      write(this.fd, record, 0, record.length, end, (error, count) => resolve(!error && count === record.length)),
    )
    // LMDB may still have room in its file. If it fails too, its error names the cause.
    if (!whole || !this.linked) return false
    rows.add(record)
    this.memoryUsed += record.length
    this.end = end + paddedSize(record)
    this.cost += cost
    return true
  }

  /** Whether the file is still in the folder. Records in one that is not would be lost at the next start. */
  private get linked(): boolean {
    return fstatSync(this.fd).nlink > 0
  }

  /** The last checkpoint before closing names no new log, so that LMDB's file is whole by itself. */
  checkpoint(last: boolean): Checkpoint {
    const id = last || !this.linked ? undefined : randomBytes(LOG_ID_BYTES)
    this.end = undefined
    return {
      writes: [...this.rows.writes(), FORMAT_ROW, { table: 'format', key: LOG_ID_KEY, value: id }],
      done: () => {
        this.rows = new LoggedRows(id)
        if (this.memoryLent) this.memory = Buffer.allocUnsafeSlow(MEMORY_BYTES)
        this.memoryLent = false
        this.end = this.cost = this.memoryUsed = 0
      },
    }
  }

  close(): void {
    closeSync(this.fd)
  }

  private costOf(writes: Write[]): number {
    let cost = 0
    for (const { table, key, value } of writes) {
      const near = Math.abs(key - (this.lastKeys.get(table) ?? 0)) <= NEAR_KEYS
      this.lastKeys.set(table, key)
      cost += (near ? 0 : PAGE_SIZE) + ROW_OVERHEAD + (value?.length ?? 0)
    }
    return Math.max(cost, MIN_COMMIT_COST)
  }
}
