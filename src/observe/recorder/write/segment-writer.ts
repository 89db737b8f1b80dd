import { type FileHandle, mkdir, open, readFile, rename, rm, stat, statfs, writeFile } from 'node:fs/promises'
import { dirname } from 'node:path'
import type { RecorderConfig } from '../../../config/config.js'
import { Serial } from '../../../pacing/serial.js'
import { LONGEST_TIMER_MS } from '../../../pacing/within.js'
import { encodeFrame, MAGIC, readFrames } from '../format/frames.js'
import { listSegments, type Position, pathOf, runningMark, type SegmentFile } from '../format/segment-files.js'
import { Compressor } from './compressor.js'
import type { Chunk, OpenSegment } from './segment-encoder.js'

/** Left free on the disk: three times the store's own reserve, or twice on a small disk, so that the store never lacks it. */
const FREE_BYTES = 192 * 2 ** 20
const FREE_SHARE_OF_SMALL_DISK = 1 / 2
const BLOCK_BYTES = 4096
/** The compression ratio is that of about this many of the latest bytes. */
const RATIO_BYTES = 256 * 1024

const onDisk = (bytes: number): number => BLOCK_BYTES * Math.ceil(bytes / BLOCK_BYTES)

export class DiskShort extends Error {}

export interface WriterHost {
  settings(): RecorderConfig
  wall(): number
  /** The chunk was not written, and no later one of its segment will be. */
  lost(chunk: Chunk, error: unknown): void
  /** The chunk's bytes are no longer needed. */
  done(chunk: Chunk): void
  /** Something else failed, and nothing is lost by it. */
  failed(error: unknown): void
}

interface StoredSegment extends SegmentFile {
  bytes: number
}

interface CurrentSegment {
  segment: OpenSegment
  stored: StoredSegment
  handle: FileHandle
  last: number
  index: Compressor
  traffic: Compressor
}

/** Compresses chunks, appends them to segment files and deletes old ones, one step at a time and off the event loop. */
export class SegmentWriter {
  /** The bytes of chunks that are not written yet. */
  backlog = 0
  /** The bytes written for each byte of a chunk, lately. */
  ratio = 1
  private readonly steps = new Serial()
  /** Oldest first, the current one included. */
  private segments: StoredSegment[] = []
  private current: CurrentSegment | undefined
  private broken: OpenSegment | undefined
  private lastNumber = 0
  private expiry: NodeJS.Timeout | undefined

  constructor(
    private readonly folder: string,
    private readonly host: WriterHost,
  ) {}

  /** Closes what a crash left open. Returns whether the last run stopped in order, and up to when its recording is complete. */
  async start(): Promise<{ clean: boolean; last: number | undefined }> {
    let last: number | undefined
    const mark = runningMark(this.folder)
    const clean = await stat(mark).then(
      () => false,
      () => true,
    )
    await this.attempt(async () => {
      for (const file of await listSegments(this.folder)) last = await this.adopt(file)
      await mkdir(this.folder, { recursive: true, mode: 0o700 })
      await writeFile(mark, '', { mode: 0o600 })
    })
    return { clean, last }
  }

  append(chunk: Chunk): void {
    this.backlog += sizeOf(chunk)
    void this.steps.run(() => this.writeOrLose(chunk))
  }

  /** Resolves once the chunks so far are written or lost. */
  position(): Promise<Position> {
    return this.steps.run(async () => ({ number: this.lastNumber, bytes: this.segments.at(-1)?.bytes ?? 0 }))
  }

  /** Deletes what is too old or too much. */
  trim(): Promise<void> {
    return this.attempt(async () => void (await this.makeRoom(0)))
  }

  async stop(): Promise<void> {
    await this.attempt(() => this.closeCurrent())
    await this.attempt(() => rm(runningMark(this.folder), { force: true }))
    this.clearExpiry()
  }

  private attempt(step: () => Promise<void>): Promise<void> {
    return this.steps.run(step).catch((error) => this.host.failed(error))
  }

  /** Returns up to when the segment is complete. */
  private async adopt(file: SegmentFile): Promise<number> {
    const path = pathOf(this.folder, file)
    const stored = { ...file, bytes: (await stat(path)).size }
    this.segments.push(stored)
    this.lastNumber = file.number
    if (file.last !== undefined) return file.last
    const { last, settled } = readFrames(await readFile(path))
    await this.close(stored, Math.max(file.first, last))
    return Math.max(file.first, settled)
  }

  private async writeOrLose(chunk: Chunk): Promise<void> {
    try {
      if (chunk.segment === this.broken) this.host.lost(chunk, undefined)
      else await this.write(chunk)
    } catch (error) {
      this.broken = chunk.segment
      this.host.lost(chunk, error)
      await this.closeCurrent().catch(() => {})
    }
    this.backlog -= sizeOf(chunk)
    this.host.done(chunk)
  }

  private async write(chunk: Chunk): Promise<void> {
    const { segment, last } = chunk
    const size = sizeOf(chunk)
    if (this.current?.segment !== segment) await this.closeCurrent()
    const { index = new Compressor(), traffic = new Compressor() } = this.current ?? {}
    const [indexPart, trafficPart] = await Promise.all([index.next(chunk.index), traffic.next(chunk.traffic)])
    const frame = encodeFrame(indexPart, trafficPart, chunk)
    this.ratio += (frame.length / size - this.ratio) * Math.max(1 / 8, Math.min(1, size / RATIO_BYTES))
    const bytes = this.current ? frame : Buffer.concat([MAGIC, frame])
    if (!(await this.makeRoom(bytes.length)) || segment === this.broken) throw new DiskShort()
    this.current ??= { ...(await this.create(segment)), segment, last, index, traffic }
    await this.current.handle.appendFile(bytes)
    this.current.stored.bytes += bytes.length
    this.current.last = last
    this.watchExpiry()
  }

  private async create({ first }: OpenSegment): Promise<Pick<CurrentSegment, 'stored' | 'handle'>> {
    const stored = { number: this.lastNumber + 1, first, bytes: 0 }
    await mkdir(this.folder, { recursive: true, mode: 0o700 })
    const handle = await open(pathOf(this.folder, stored), 'wx', 0o600)
    this.lastNumber++
    this.segments.push(stored)
    return { stored, handle }
  }

  private async closeCurrent(): Promise<void> {
    const { current } = this
    if (current === undefined) return
    this.current = undefined
    await current.handle.close()
    if (current.stored.bytes === 0) return this.discard(current.stored)
    await this.close(current.stored, current.last).catch((error) => this.host.failed(error))
  }

  /** For the newest segment, if its first write failed. */
  private async discard(stored: StoredSegment): Promise<void> {
    await rm(pathOf(this.folder, stored), { force: true })
    this.segments.pop()
    this.lastNumber--
  }

  private async close(stored: StoredSegment, last: number): Promise<void> {
    await rename(pathOf(this.folder, stored), pathOf(this.folder, { ...stored, last }))
    stored.last = last
  }

  /** Deletes the oldest segments until that many more bytes fit. False if they do not fit even then. */
  private async makeRoom(bytes: number): Promise<boolean> {
    const { max, keep } = this.host.settings()
    const used = this.segments.reduce((sum, each) => sum + onDisk(each.bytes), 0)
    let room = Math.min(max - used, await this.spareDisk()) - bytes
    while (this.segments.length > 0 && (room < 0 || this.oldestEnd() + keep <= this.host.wall())) {
      const [oldest] = this.segments
      if (oldest === this.current?.stored) {
        this.broken = this.current.segment
        await this.closeCurrent()
      }
      await rm(pathOf(this.folder, oldest), { force: true })
      this.segments.shift()
      room += onDisk(oldest.bytes)
    }
    this.watchExpiry()
    return room >= 0
  }

  private async spareDisk(): Promise<number> {
    const { bavail, blocks, bsize } = await statfs(dirname(this.folder))
    // Some network and virtual file systems report no size at all.
    if (blocks === 0) return Number.POSITIVE_INFINITY
    return bavail * bsize - Math.min(FREE_BYTES, blocks * bsize * FREE_SHARE_OF_SMALL_DISK)
  }

  private oldestEnd(): number {
    const [oldest] = this.segments
    return oldest.last ?? (oldest === this.current?.stored ? this.current.last : oldest.first)
  }

  /** The one timer of an idle recorder: what is older than `keep` goes even if nothing new is written. */
  private watchExpiry(): void {
    this.clearExpiry()
    if (this.segments.length === 0) return
    const delay = this.oldestEnd() + this.host.settings().keep - this.host.wall()
    this.expiry = setTimeout(() => void this.trim(), Math.min(delay, LONGEST_TIMER_MS)).unref()
  }

  /** Node keeps a list for each delay. If the timer is cleared while unref'd, its list stays until that delay is over: days, here. */
  private clearExpiry(): void {
    clearTimeout(this.expiry?.ref())
  }
}

const sizeOf = ({ index, traffic }: Chunk): number => index.length + traffic.length
