import { mkdir, readdir, rm } from 'node:fs/promises'
import { join } from 'node:path'
import type { Store } from '../../broker/ports/store.js'
import { openStore } from '../../store/lmdb-store.js'

/** Where a node keeps its copy of each store that it runs, by runner. */
export interface LocalCopies {
  list(): Promise<string[]>
  /** Creates the copy if it does not exist. */
  open(runner: string): Promise<Store>
  remove(runner: string): Promise<void>
}

export function copiesIn(folder: string): LocalCopies {
  return {
    async list() {
      await mkdir(folder, { recursive: true, mode: 0o700 })
      return readdir(folder)
    },
    open: (runner) => openStore(join(folder, runner)),
    remove: (runner) => rm(join(folder, runner), { recursive: true, force: true }),
  }
}
