import { accessSync, constants, rmSync } from 'node:fs'
import type { RootDatabase, Transaction } from 'lmdb'
import { lockFileOf, openEnvironment } from './environment.js'
import { stop } from './faults.js'
import { META_PAGES } from './layout.js'
import { PageFile } from './page-file.js'
import { readMetas } from './snapshot.js'

/**
 * A list of living processes: the readers of an LMDB environment that holds no data. LMDB backs each entry with a file
 * lock, which Node lacks. The system drops it when the process dies, whoever gets the pid next.
 */
export class Roll {
  private entry: Transaction | undefined

  private constructor(private readonly environment: RootDatabase) {}

  /** Makes the roll if it is missing or damaged. */
  static async open(path: string): Promise<Roll> {
    if (!(await isBlankEnvironment(path))) rmSync(path, { force: true })
    return new Roll(openEnvironment(path))
  }

  /** Makes and repairs nothing. Undefined if the roll cannot be used as it is. */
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

  /** Joins if nobody else has. Otherwise returns who did. */
  joinAlone(): number | undefined {
    // The transaction writes nothing. It keeps rivals out between the look and the entry.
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
