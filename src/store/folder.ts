import { existsSync, statSync, utimesSync } from 'node:fs'
import { mkdir, open, rename, rm, statfs } from 'node:fs/promises'
import { dirname, join } from 'node:path'
import { UserError } from '../text/user-error.js'
import { lockFileOf } from './environment.js'
import { diskFull, START_EMPTY } from './faults.js'
import { FORMAT_ROW, type StoredWrite } from './rows.js'
import { MAX_FILE_BYTES, mapSizeFor } from './space/map-limit.js'
import { Writer } from './writer.js'

/** Enough disk space for the locks and an empty store. */
const STARTING_BYTES = 256 * 1024

/** The files of a data folder. */
export class Folder {
  readonly store: string
  readonly log: string
  /** The first start builds the store here and then renames it, so that a crash leaves a complete store or none. */
  readonly newStore: string
  /** A backup is built here, for the same reason. */
  readonly partialBackup: string
  /** An empty file that is there from the start of a backup until it has succeeded. */
  readonly unfinishedBackup: string
  readonly reserve: string
  readonly locks: string
  readonly brokerLock: string
  readonly readersLock: string

  constructor(readonly dir: string) {
    this.store = join(dir, 'store.mdb')
    this.log = join(dir, 'store.log')
    this.newStore = `${this.store}.new`
    this.partialBackup = `${this.store}.partial`
    this.unfinishedBackup = join(dir, 'backup-unfinished')
    this.reserve = join(dir, 'reserve')
    this.locks = join(dir, 'locks')
    this.brokerLock = join(this.locks, 'broker')
    this.readersLock = join(this.locks, 'readers')
  }

  /** Returns false only for a folder that has never had a store. Throws if its store is missing. */
  hasStore(): boolean {
    if (existsSync(this.store)) return true
    if (existsSync(lockFileOf(this.store))) {
      throw new UserError(
        `The store ${this.store} is missing, though a broker has used this folder`,
        `Put the file back, or restore a backup. ${START_EMPTY}`,
      )
    }
    if (existsSync(this.partialBackup) || existsSync(this.unfinishedBackup)) {
      throw new UserError(`${this.dir} holds a backup that did not finish`, `Use another backup. ${START_EMPTY}`)
    }
    return false
  }

  /** Tells readers that the broker protects their pages only from now on, as after a restart. */
  markNewHold(): void {
    const now = new Date()
    utimesSync(this.readersLock, now, now)
  }

  /** Changes with each `markNewHold`. */
  lastHold(): number | undefined {
    return statSync(this.readersLock, { throwIfNoEntry: false })?.mtimeMs
  }

  async disk(): Promise<{ available: number; total: number }> {
    const { bavail, blocks, bsize } = await statfs(this.dir)
    // Some network and virtual file systems report no size at all.
    return blocks === 0
      ? { available: Infinity, total: Infinity }
      : { available: bavail * bsize, total: blocks * bsize }
  }

  /** LMDB reports a full disk badly on its first writes, so check before creating its files. */
  async requireSpace(bytes = 0): Promise<void> {
    if ((await this.disk()).available < STARTING_BYTES + bytes) throw diskFull(this.dir)
  }

  /** Writes a store of about `bytes` under the name `draft`, and renames it once it is complete and flushed. */
  async build(draft: string, batches: AsyncIterable<StoredWrite[]> | StoredWrite[][], bytes = 0): Promise<void> {
    const mapSize = mapSizeFor(bytes, MAX_FILE_BYTES)
    try {
      const writer = new Writer(draft, { noSync: true, ...(mapSize && { mapSize }) })
      try {
        await writer.commit([FORMAT_ROW])
        for await (const writes of batches) await writer.commit(writes)
      } finally {
        await writer.close()
      }
      await flush(draft)
      await rename(draft, this.store)
    } finally {
      await Promise.all([draft, lockFileOf(draft)].map((file) => rm(file, { force: true })))
    }
    await flush(this.dir)
  }
}

/** Makes a private folder that survives a power cut. One that exists keeps its mode. */
export async function makeFolder(dir: string): Promise<void> {
  const isFolder = (): boolean | undefined => statSync(dir, { throwIfNoEntry: false })?.isDirectory()
  if (isFolder()) return
  // Not `recursive`: each new entry needs a flush, and Node then reports a read-only or full disk as ENOENT.
  await makeFolder(dirname(dir))
  await mkdir(dir, 0o700).catch((error) => {
    if (!isFolder()) throw error
  })
  await flush(dirname(dir))
}

export async function flush(path: string): Promise<void> {
  const handle = await open(path, 'r')
  await handle.sync().finally(() => handle.close())
}
