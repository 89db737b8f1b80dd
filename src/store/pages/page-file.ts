import { closeSync, fstatSync, openSync, read, readSync, type Stats } from 'node:fs'
import { UserError } from '../../text/user-error.js'
import { Damage } from '../faults.js'

export const PAGE_SIZE = 4096

/** A broker may have reused the pages being read. That looks like damage, but the read only has to start again. */
export class SnapshotLost extends UserError {
  constructor(file: string) {
    super(`A broker kept restarting while ${file} was read`, 'Try again once it stays up, or stop it first.')
  }
}

/**
 * The store file, read with system calls. LMDB reads through a memory map and trusts what it finds, so a damaged or
 * short file would kill the process, a slow disk would stall it, and a backlog would count as its memory.
 */
export class PageFile {
  private readonly fd: number
  private readonly modified: number

  /** `blocking` reads cost less, and suit a process that has nothing else to do. */
  constructor(
    readonly path: string,
    private readonly pace: 'blocking' | 'background',
    private readonly mayBeReused = (): boolean => false,
  ) {
    this.fd = openSync(path, 'r')
    this.modified = this.stat().mtimeMs
  }

  stat(): Stats {
    return fstatSync(this.fd)
  }

  damage(detail: string): Damage {
    if (this.mayBeReused()) throw new SnapshotLost(this.path)
    // A broker that does not know of this reader may have reused a valid page.
    const changed = this.pace === 'blocking' && this.stat().mtimeMs !== this.modified
    return new Damage(this.path, changed ? `${detail} (a broker is writing to it: confirm with a second run)` : detail)
  }

  /** `length` bytes from the start of a page. */
  async read(page: number, length: number): Promise<Buffer> {
    const bytes = Buffer.allocUnsafe(length)
    if ((await this.fill(bytes, page)) < length) throw this.cutShort(page)
    return bytes
  }

  /** Reads the pages, consecutive ones in one system call. A page past the end of the file is undefined. */
  async readEach(pages: number[]): Promise<(Buffer | undefined)[]> {
    const bytes = Buffer.allocUnsafe(pages.length * PAGE_SIZE)
    const slice = (from: number, to: number): Buffer => bytes.subarray(from * PAGE_SIZE, to * PAGE_SIZE)
    const found = new Array<Buffer | undefined>(pages.length)
    const readRun = async (from: number, to: number): Promise<void> => {
      const whole = Math.floor((await this.fill(slice(from, to), pages[from])) / PAGE_SIZE)
      for (let index = from; index < from + whole; index++) found[index] = slice(index, index + 1)
    }
    const runs: Promise<void>[] = []
    for (let from = 0, to = 1; to <= pages.length; to++) {
      if (pages[to] === pages[to - 1] + 1) continue
      runs.push(readRun(from, to))
      from = to
    }
    await Promise.all(runs)
    return found
  }

  cutShort(page: number): Damage {
    return this.damage(`it was cut short, and page ${page} does not fit in its ${this.stat().size} bytes`)
  }

  close(): void {
    closeSync(this.fd)
  }

  private fill(bytes: Buffer, page: number): number | Promise<number> {
    const position = page * PAGE_SIZE
    if (this.pace === 'blocking') return readSync(this.fd, bytes, 0, bytes.length, position)
    return new Promise((resolve, reject) =>
      read(this.fd, bytes, 0, bytes.length, position, (error, count) => (error ? reject(error) : resolve(count))),
    )
  }
}
