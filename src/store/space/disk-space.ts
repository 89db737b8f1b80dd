import { diskFull } from '../faults.js'
import type { Folder } from '../folder.js'
import { ReserveFile } from './reserve-file.js'

const MIB = 1024 * 1024
/** Kept for the deletes and acknowledgements that drain a backlog. */
const RESERVE = 64 * MIB
const RESERVE_SHARE_OF_SMALL_DISK = 1 / 4
/** The redo log is used only with this much spare space, which covers its file and its part of the reserve file. */
const SPARE_FOR_LOG = 4 * MIB
const RESERVE_FOR_LOG = MIB
const FULL_BELOW = 64 * 1024
const MEASURE_EVERY_MS = 1000
/** A row can take twice its size in pages, so the disk is measured again after writing this share of the spare space. */
const SHARE_BETWEEN_MEASUREMENTS = 1 / 4
/** A quota cannot be measured, so after a write exceeds one, new messages are refused for this many measurements. */
const MEASUREMENTS_AFTER_QUOTA = 10

export interface StoreFile {
  readonly fileBytes: number
  readonly maxFileBytes: number
  reusableBytes(): Promise<number>
}

/** Tracks how much more the store can hold: how much the file may still grow, and what is free inside it. */
export class DiskSpace {
  /** The bytes that may be written before the reserve is needed. */
  private spare = 0
  private measureBelow = 0
  private reserve = 0
  /** The size of the commit in flight, which a measurement may not see yet. */
  private writing = 0
  /** Describes the limit that will be reached first. */
  private limit = ''
  private quota: { why: string; measurements: number } | undefined
  private readonly reserveFile: ReserveFile
  private readonly timer: NodeJS.Timeout

  constructor(
    private readonly folder: Folder,
    private readonly file: StoreFile,
  ) {
    this.reserveFile = new ReserveFile(folder)
    this.timer = setInterval(() => {
      if (this.quota && --this.quota.measurements === 0) this.quota = undefined
      // Other programs fill and free the disk too. If a measurement fails, the next commit reports the cause.
      this.review().catch(() => {})
    }, MEASURE_EVERY_MS).unref()
  }

  /** Compaction frees more than it writes, so it may use half of the reserve. */
  get compactionBytes(): number {
    return this.spare + this.reserve / 2
  }

  /** How large a checkpoint may be left pending. It must fit in the reserve file, in case the disk fills up unseen. */
  get checkpointBytes(): number {
    return this.shortageAfter(SPARE_FOR_LOG) === undefined ? Math.min(this.reserveFile.bytes, RESERVE_FOR_LOG) / 2 : 0
  }

  shortageAfter(bytes: number): string | undefined {
    return bytes > this.spare ? this.limit : this.quota?.why
  }

  /**
   * Accounts for a write, and rejects if it cannot fit. Returns undefined, with no wait, while there is plenty of
   * space.
   */
  take(bytes: number): Promise<void> | undefined {
    this.writing = bytes
    this.spare -= bytes
    if (this.spare >= this.measureBelow) return undefined
    return this.measure().then(async (room) => {
      if (room >= bytes) return
      await this.recover()
      throw diskFull(this.folder.dir)
    })
  }

  /** Call when the write that was passed to `take` has ended. */
  settle(): void {
    this.writing = 0
  }

  /** Measures the free space, and grows the reserve file while there is enough. */
  async review(): Promise<void> {
    await this.measure()
    if (this.shortageAfter(MIB) !== undefined) return
    this.reserveFile.topUp(this.file.fileBytes, this.shortageAfter(SPARE_FOR_LOG) === undefined ? RESERVE_FOR_LOG : 0)
  }

  /**
   * Call after a failed commit. Returns whether the disk is full, in which case the reserve file is released to the
   * store.
   */
  async recover(): Promise<boolean> {
    this.settle()
    const full = (await this.folder.disk()).available < FULL_BELOW
    if (full) this.reserveFile.spend()
    await this.measure()
    return full
  }

  noteQuota(why: string): void {
    this.quota = { why, measurements: MEASUREMENTS_AFTER_QUOTA }
  }

  /** Returns the free bytes of the disk and the file together. */
  private async measure(): Promise<number> {
    const { folder, file, writing } = this
    const disk = await folder.disk()
    const belowMax = file.maxFileBytes - file.fileBytes
    const available = Math.min(disk.available, Math.max(0, belowMax))
    const reserve = Math.min(RESERVE, Math.min(disk.total, file.maxFileBytes) * RESERVE_SHARE_OF_SMALL_DISK)
    const reusable = available - writing < 2 * reserve ? await file.reusableBytes() : 0
    // Only half of the free pages count, because they are scattered and a large row needs consecutive ones.
    this.reserve = reserve
    this.spare = available + reusable / 2 - Math.max(writing, this.writing) - reserve
    this.measureBelow = Math.max(0, this.spare * (1 - SHARE_BETWEEN_MEASUREMENTS))
    this.limit =
      belowMax < disk.available
        ? `the store in ${folder.dir} is near ${file.maxFileBytes / MIB} MiB, the most that a 32-bit system can map`
        : `the disk that holds ${folder.dir} is nearly full (${Math.floor(available / MIB)} MiB left)`
    return disk.available + reusable
  }

  close(): void {
    clearInterval(this.timer)
  }
}
