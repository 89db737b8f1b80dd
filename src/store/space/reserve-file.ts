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
  /** The file's size when it was last looked at. */
  bytes = 0

  constructor(private readonly folder: Folder) {}

  /** Grows the reserve by one step, if it is below `extra` plus its share of a store of that size. */
  topUp(storeBytes: number, extra: number): void {
    if (this.measure() >= Math.min(storeBytes * SHARE_OF_STORE + extra, MAX_BYTES)) return
    appendFileSync(this.folder.reserve, STEP, { mode: FILE_MODE })
    this.measure()
  }

  /**
   * Moves the reserved space to the end of the store file, where LMDB will write its next pages. If the space were only
   * freed, the program that filled the disk would take it. No commit may be running.
   */
  spend(): void {
    if (!existsSync(this.folder.store)) return
    try {
      for (let left = this.measure(); left > 0; left -= STEP.length) {
        truncateSync(this.folder.reserve, Math.max(0, left - STEP.length))
        appendFileSync(this.folder.store, STEP)
      }
    } catch {
      // Another program took the freed space first. The next failed commit tries again with what is left.
    }
    this.measure()
  }

  private measure(): number {
    this.bytes = statSync(this.folder.reserve, { throwIfNoEntry: false })?.size ?? 0
    return this.bytes
  }
}
