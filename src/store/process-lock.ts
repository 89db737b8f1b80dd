import { accessSync, constants, rmSync } from 'node:fs'
import type { RootDatabase, Transaction } from 'lmdb'
import { lockFileOf, openEnvironment } from './environment.js'
import { throwDamage } from './faults.js'
import { META_PAGES } from './pages/layout.js'
import { PageFile } from './pages/page-file.js'
import { readMetas } from './pages/snapshot.js'

/**
 * A lock that processes hold, alone or together, and that lists its holders. Node has no file locks, so this uses the
 * reader table of an empty LMDB environment, where each entry is backed by one. The system releases an entry when its
 * process dies, even if the pid is reused.
 */
export class ProcessLock {
  private entry: Transaction | undefined

  private constructor(private readonly environment: RootDatabase) {}

  /** Creates the lock's file if it is missing or damaged. */
  static async open(path: string): Promise<ProcessLock> {
    if (!(await isBlankEnvironment(path))) rmSync(path, { force: true })
    return new ProcessLock(openEnvironment(path))
  }

  /** Never creates or repairs the file. Returns undefined if the lock cannot be used as it is. */
  static async openExisting(path: string): Promise<ProcessLock | undefined> {
    try {
      for (const file of [path, lockFileOf(path)]) accessSync(file, constants.W_OK)
    } catch {
      return undefined
    }
    return (await isBlankEnvironment(path)) ? new ProcessLock(openEnvironment(path)) : undefined
  }

  pids(): number[] {
    this.environment.readerCheck()
    const lines = this.environment.readerList().match(/^ *\d+(?= )/gm) ?? []
    return lines.map(Number)
  }

  acquireShared(): void {
    this.entry = this.environment.useReadTransaction()
  }

  /** Takes the lock if no process holds it. Otherwise returns the holder's pid. */
  acquireExclusive(): number | undefined {
    // The transaction writes nothing. It only makes the check and the acquisition atomic.
    return this.environment.transactionSync(() => {
      const [holder] = this.pids()
      if (holder === undefined) this.acquireShared()
      return holder
    })
  }

  close(): Promise<void> {
    this.entry?.done()
    return this.environment.close()
  }
}

async function isBlankEnvironment(path: string): Promise<boolean> {
  let file: PageFile | undefined
  try {
    file = new PageFile(path, 'blocking')
    const metas = await readMetas(file, throwDamage)
    return metas.every(({ txn, lastPage }) => txn === 0 && lastPage < META_PAGES)
  } catch {
    return false
  } finally {
    file?.close()
  }
}
