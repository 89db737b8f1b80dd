import { accessSync, constants, rmSync } from 'node:fs'
import type { RootDatabase, Transaction } from 'lmdb'
import { lockFileOf, openEnvironment } from './environment.js'
import { stop } from './faults.js'
import { META_PAGES } from './layout.js'
import { PageFile } from './page-file.js'
import { readMetas } from './snapshot.js'

/**
 * A lock that processes hold, alone or together, and that lists its holders. Node has no file locks, so this uses the
 * reader table of an empty LMDB environment, where each entry is backed by one. The system releases an entry when its
 * process dies, even if the pid is reused.
 */
export class Roll {
  private entry: Transaction | undefined

  private constructor(private readonly environment: RootDatabase) {}

  /** Creates the lock's file if it is missing or damaged. */
  static async open(path: string): Promise<Roll> {
    if (!(await isBlankEnvironment(path))) rmSync(path, { force: true })
    return new Roll(openEnvironment(path))
  }

  /** Never creates or repairs the file. Returns undefined if the lock cannot be used as it is. */
  static async openExisting(path: string): Promise<Roll | undefined> {
    try {
      for (const file of [path, lockFileOf(path)]) accessSync(file, constants.W_OK)
    } catch {
      return undefined
    }
    return (await isBlankEnvironment(path)) ? new Roll(openEnvironment(path)) : undefined
  }

  pids(): number[] {
    this.environment.readerCheck()
    const lines = this.environment.readerList().match(/^ *\d+(?= )/gm) ?? []
    return lines.map(Number)
  }

  join(): void {
    this.entry = this.environment.useReadTransaction()
  }

  /** Takes the lock if no process holds it. Otherwise returns the holder's pid. */
  joinAlone(): number | undefined {
    // The transaction writes nothing. It only makes the check and the acquisition atomic.
    return this.environment.transactionSync(() => {
      const [holder] = this.pids()
      if (holder === undefined) this.join()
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
    const metas = await readMetas(file, stop)
    return metas.every(({ txn, lastPage }) => txn === 0 && lastPage < META_PAGES)
  } catch {
    return false
  } finally {
    file?.close()
  }
}
