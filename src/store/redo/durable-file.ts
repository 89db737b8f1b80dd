import { closeSync, constants, fstatSync, openSync, write, writeSync } from 'node:fs'
import { FILE_MODE } from '../environment.js'

/** A disk is quick once this many writes in a row have each taken less than this. SD cards and hard disks never are. */
export const QUICK_WRITES = 16
const QUICK_MS = 1

/**
 * A file whose writes are on disk when they end. On a quick disk, the trip to the thread pool and back takes longer
 * than the write, so it is made on the event loop. One slow write sends the next ones to the pool again.
 */
export class DurableFile {
  private readonly fd: number
  private quickWrites = 0

  constructor(path: string) {
    this.fd = openSync(path, constants.O_WRONLY | constants.O_CREAT | constants.O_DSYNC, FILE_MODE)
  }

  /** Whether the file is still in its folder. What is written to one that is not is lost when it is closed. */
  get linked(): boolean {
    return fstatSync(this.fd).nlink > 0
  }

  /** Resolves to whether all of the bytes were written. */
  async write(bytes: Buffer, position: number): Promise<boolean> {
    const startedAt = performance.now()
    const written = await (this.quickWrites < QUICK_WRITES
      ? this.writeInPool(bytes, position)
      : this.writeOnEventLoop(bytes, position))
    this.quickWrites = performance.now() - startedAt < QUICK_MS ? this.quickWrites + 1 : 0
    return written === bytes.length
  }

  close(): void {
    closeSync(this.fd)
  }

  private writeInPool(bytes: Buffer, position: number): Promise<number> {
    return new Promise((resolve) =>
      write(this.fd, bytes, 0, bytes.length, position, (error, count) => resolve(error ? 0 : count)),
    )
  }

  /** It lets the caller finish first, so that output that needs no commit does not wait for this one. */
  private writeOnEventLoop(bytes: Buffer, position: number): Promise<number> {
    return Promise.resolve()
      .then(() => writeSync(this.fd, bytes, 0, bytes.length, position))
      .catch(() => 0)
  }
}
