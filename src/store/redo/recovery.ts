import { existsSync, readFileSync } from 'node:fs'
import { basename } from 'node:path'
import type { Row, Table } from '../../broker/ports/store.js'
import type { OnDamage } from '../faults.js'
import type { Folder } from '../folder.js'
import { PAGE_SIZE, type PageFile } from '../pages/page-file.js'
import { END_OF_KEYS, Snapshot } from '../pages/snapshot.js'
import { LoggedRows } from './logged-rows.js'
import { paddedSize, recordAt } from './records.js'

/** A store as its last commit left it: LMDB's pages, and the redo log on top of them. */
export interface StoreContents {
  format: number
  snapshot: Snapshot
  logged: LoggedRows
  rows(table: Table): AsyncGenerator<Row[], undefined>
}

/** Safe while a broker writes. */
export async function readContents(folder: Folder, file: PageFile, onDamage: OnDamage): Promise<StoreContents> {
  // The log is read first: if a checkpoint comes in between, the snapshot holds all that the log did.
  const log = existsSync(folder.log) ? readFileSync(folder.log) : undefined
  const snapshot = await Snapshot.take(file, onDamage)
  const format = await snapshot.checkFormat()
  const logged = new LoggedRows(await snapshot.logId())
  const report = (detail: string): void => onDamage(file.damage(`its log ${basename(folder.log)} ${detail}`))
  if (log !== undefined) replay(folder, log, logged, report)
  else if (logged.id !== undefined) report('is missing')
  const rows = (table: Table) => logged.over(snapshot.rows(table, { onDamage }), table, 0, END_OF_KEYS)
  return { format, snapshot, logged, rows }
}

/** A crash may tear the last record, which was never acknowledged. An unreadable one that others follow is damage. */
function replay(folder: Folder, log: Buffer, logged: LoggedRows, report: (detail: string) => void): void {
  if (logged.id === undefined) return
  for (let expected = 0, position = 0; position < log.length; position = Math.max(position + PAGE_SIZE, expected)) {
    const record = recordAt(log, logged.id, position)
    if (record === undefined) continue
    if (position > expected) {
      // A broker wrote both records while the file was being read.
      if (!readFileSync(folder.log).subarray(expected, position).equals(log.subarray(expected, position))) return
      report(`is unreadable from byte ${expected} to ${position}`)
    }
    logged.add(record)
    expected = position + paddedSize(record)
  }
}
