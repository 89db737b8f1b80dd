import {
  closeSync,
  createReadStream,
  createWriteStream,
  existsSync,
  fstatSync,
  mkdirSync,
  openSync,
  renameSync,
  writeFileSync,
} from 'node:fs'
import { readdir, rm } from 'node:fs/promises'
import { dirname, join, parse } from 'node:path'
import { pipeline } from 'node:stream/promises'
import type { LoggerConfig } from '../../config/config.js'
import { messageOf, UserError } from '../../text/user-error.js'

const CLEANUP_INTERVAL_MS = 60 * 60 * 1000
const FILE_MODE = 0o640
const STAMP = /^(\d{4}-\d\d-\d\dT\d\d)-(\d\d)-(\d\d\.\d{3})$/

type Rotation = Pick<LoggerConfig, 'maxAge' | 'maxSize' | 'maxBackups'>

/**
 * The file at `logger.path`. A full file is rotated to `NAME-TIME.EXT.gz`, and kept within the age and count limits.
 */
export class LogFile {
  private fd: number | undefined
  private size = 0
  private rotates = true
  private lastRotation = 0
  private cleanup: Promise<void>
  private readonly timer: NodeJS.Timeout

  constructor(
    private readonly path: string,
    private readonly rotation: Rotation,
    private readonly onCleanupError: (error: unknown) => void,
    previous?: LogFile,
  ) {
    // After a reload, the old and the new instance must not compress the same backup at once.
    this.cleanup = previous?.cleanup ?? Promise.resolve()
    try {
      this.open()
    } catch (error) {
      throw new UserError(
        `Cannot write the log file ${path}: ${messageOf(error)}`,
        'Set logger.path to a file that this user may write.',
      )
    }
    this.cleanUp()
    this.timer = setInterval(() => this.cleanUp(), CLEANUP_INTERVAL_MS).unref()
  }

  /** Throws if the line was not written. The next call tries again. */
  write(line: string): void {
    const length = Buffer.byteLength(line)
    if (this.rotates && this.size > 0 && this.size + length > this.rotation.maxSize) this.rotate()
    writeFileSync(this.fd ?? this.open(), line)
    this.size += length
  }

  async close(): Promise<void> {
    clearInterval(this.timer)
    this.closeFile()
    await this.cleanup
  }

  private open(): number {
    mkdirSync(dirname(this.path), { recursive: true })
    this.fd = openSync(this.path, 'a', FILE_MODE)
    // After a plain stat of a pipe, Node 20's module loader stops following symlinks, which breaks a pnpm install.
    const stats = fstatSync(this.fd, { bigint: true })
    this.size = Number(stats.size)
    // A path such as /dev/stdout must not be renamed.
    this.rotates = stats.isFile() && !this.path.startsWith('/dev/std')
    return this.fd
  }

  private closeFile(): void {
    const { fd } = this
    this.fd = undefined
    if (fd !== undefined) closeSync(fd)
  }

  private rotate(): void {
    this.closeFile()
    this.lastRotation = Math.max(Date.now(), this.lastRotation + 1)
    const stamp = new Date(this.lastRotation).toISOString().slice(0, -1).replaceAll(':', '-')
    const { dir, name, ext } = parse(this.path)
    if (existsSync(this.path)) renameSync(this.path, join(dir, `${name}-${stamp}${ext}`))
    this.cleanUp()
  }

  private cleanUp(): void {
    this.cleanup = this.cleanup.then(() => this.pruneAndCompress()).catch(this.onCleanupError)
  }

  private async pruneAndCompress(): Promise<void> {
    const backups = await this.backups()
    const oldest = Date.now() - this.rotation.maxAge
    const kept = backups.filter(({ time }, index) => index < this.rotation.maxBackups && time >= oldest)
    for (const { file } of backups.slice(kept.length)) {
      await Promise.all([rm(file, { force: true }), rm(`${file}.gz`, { force: true })])
    }
    for (const { file } of kept) if (existsSync(file)) await compress(file)
  }

  /** Newest first, each named without its `.gz`. */
  private async backups(): Promise<{ file: string; time: number }[]> {
    const { dir, name, ext } = parse(this.path)
    const entries = new Set((await readdir(dir)).map((entry) => entry.replace(/\.gz$/, '')))
    return [...entries]
      .flatMap((entry) => {
        const stamp = entry.slice(name.length + 1, entry.length - ext.length)
        if (entry !== `${name}-${stamp}${ext}` || !STAMP.test(stamp)) return []
        return { file: join(dir, entry), time: Date.parse(stamp.replace(STAMP, '$1:$2:$3Z')) }
      })
      .sort((a, b) => b.time - a.time)
  }
}

async function compress(file: string): Promise<void> {
  const { createGzip } = await import('node:zlib')
  await pipeline(createReadStream(file), createGzip(), createWriteStream(`${file}.gz`, { mode: FILE_MODE }))
  await rm(file)
}
