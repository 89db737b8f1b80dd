import { statSync } from 'node:fs'
import { resolve } from 'node:path'
import { UserError } from '../text/user-error.js'
import { explaining } from './faults.js'
import { Folder } from './folder.js'
import { PageFile, SnapshotLost } from './pages/page-file.js'
import { ProcessLock } from './process-lock.js'

const MAX_ATTEMPTS = 5

/**
 * Reads a store that a broker may be writing, without opening it in LMDB. While we hold the readers' lock, the broker
 * reuses no page, so any snapshot taken in `read` stays valid. A broker that restarts does not know which pages we
 * need, so `read` may be called again.
 */
export function withReadOnlyStore<T>(dir: string, read: (file: PageFile, folder: Folder) => Promise<T>): Promise<T> {
  const folder = new Folder(resolve(dir))
  return explaining(folder.dir, async () => {
    if (!statSync(folder.store, { throwIfNoEntry: false }) && !folder.hasStore()) {
      throw new UserError(`There is no store in ${folder.dir}`, "Name the broker's data folder with --dir or --config.")
    }
    const lock = await ProcessLock.openExisting(folder.readersLock)
    try {
      lock?.acquireShared()
      for (let attempt = 1; ; attempt++) {
        const hold = folder.lastHold()
        const file = new PageFile(folder.store, 'blocking', () => folder.lastHold() !== hold)
        try {
          return await read(file, folder)
        } catch (error) {
          if (!(error instanceof SnapshotLost) || attempt === MAX_ATTEMPTS) throw error
        } finally {
          file.close()
        }
      }
    } finally {
      await lock?.close()
    }
  })
}
