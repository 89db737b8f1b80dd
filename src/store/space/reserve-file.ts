import { appendFileSync, existsSync, statSync, truncateSync } from 'node:fs'
import { FILE_MODE } from '../environment.js'
import type { Folder } from '../folder.js'

const STEP = Buffer.alloc(256 * 1024)
const SHARE_OF_STORE = 1 / 64
const MAX_BYTES = 16 * 1024 * 1024

/**
 * Holds disk space that no other program can take. LMDB needs new pages even to delete, so a backlog needs this space
 * to drain from a full disk.
 */
export class ReserveFile {
  constructor(private readonly folder: Folder) {}

  private get bytes(): number {
    return statSync(this.folder.reserve, { throwIfNoEntry: false })?.size ?? 0
  }

  /** Grows the reserve by one step, if it is too small for a store of that size. */
  topUp(storeBytes: number): void {
    if (this.bytes >= Math.min(storeBytes * SHARE_OF_STORE, MAX_BYTES)) return
    appendFileSync(this.folder.reserve, STEP, { mode: FILE_MODE })
  }

  /**
   * Moves the reserved space to the end of the store file, where LMDB will write its next pages. If the space were only
   * freed, the program that filled the disk would take it. No commit may be running.
   */
  spend(): void {
    if (!existsSync(this.folder.store)) return
    try {
      for (let left = this.bytes; left > 0; left -= STEP.length) {
        truncateSync(this.folder.reserve, Math.max(0, left - STEP.length))
        appendFileSync(this.folder.store, STEP)
      }
    } catch {
      // Another program took the freed space first. The next failed commit tries again with what is left.
    }
  }
}
