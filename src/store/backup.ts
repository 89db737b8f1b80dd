import { readdir, rm, stat, writeFile } from 'node:fs/promises'
import { basename, dirname, resolve } from 'node:path'
import { TABLES, type Write } from '../broker/ports/store.js'
import { UserError } from '../text/user-error.js'
import { FILE_MODE } from './environment.js'
import { explaining, throwDamage } from './faults.js'
import { Folder, makeFolder } from './folder.js'
import { withReadOnlyStore } from './read-only.js'
import { readContents, type StoreContents } from './redo/recovery.js'
import { ScanCounter, type Summary } from './scan-counter.js'

export interface BackupReport extends Summary {
  from: string
  to: string
  fileBytes: number
}

/**
 * Copies the rows of one commit into a new data folder, checking each. With `salvage`, damaged rows are left out and
 * reported; otherwise they fail the backup.
 */
export function backUpStore(dir: string, destination: string, { salvage = false } = {}): Promise<BackupReport> {
  return withReadOnlyStore(dir, async (file, folder) => {
    const counter = new ScanCounter()
    const onDamage = salvage ? counter.onDamage : throwDamage
    const contents = await readContents(folder, file, onDamage)
    const bytes = Math.min(contents.snapshot.usedBytes, file.stat().size)
    const written = await writeBackup(destination, copies(contents, counter), bytes)
    return { from: dirname(file.path), ...written, ...counter.summary() }
  })
}

/**
 * Writes the rows, which take about `bytes`, into a new data folder. No broker starts on a backup that did not finish.
 */
export function writeBackup(
  destination: string,
  rows: AsyncIterable<Write[]>,
  bytes = 0,
): Promise<Pick<BackupReport, 'to' | 'fileBytes'>> {
  const target = new Folder(resolve(destination))
  return explaining(target.dir, async () => {
    await claim(target, bytes)
    await target.build(target.partialBackup, rows, bytes)
    await rm(target.unfinishedBackup)
    return { to: target.dir, fileBytes: (await stat(target.store)).size }
  })
}

async function claim(target: Folder, bytes: number): Promise<void> {
  await makeFolder(target.dir)
  // A new file system has lost+found in its root, and a failed backup leaves its marker file.
  const harmless = ['lost+found', basename(target.unfinishedBackup)]
  if ((await readdir(target.dir)).some((name) => !harmless.includes(name))) {
    throw new UserError(`${target.dir} is not empty, and a backup never overwrites`, 'Name a new or empty folder.')
  }
  await writeFile(target.unfinishedBackup, '', { mode: FILE_MODE })
  await target.requireSpace(bytes)
  await writeFile(target.partialBackup, '', { flag: 'wx', mode: FILE_MODE })
}

async function* copies(contents: StoreContents, counter: ScanCounter): AsyncIterable<Write[]> {
  for (const table of TABLES) {
    const batches = contents.rows(table)
    for (;;) {
      // Report a read error against the source folder, not the destination.
      const { value: rows } = await explaining(dirname(contents.snapshot.file.path), () => batches.next())
      if (!rows) break
      counter.count(table, rows)
      yield rows.map(({ key, value }) => ({ table, key, value }))
    }
  }
}
