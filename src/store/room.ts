import { diskFull } from './faults.js'
import type { Folder } from './folder.js'

const MIB = 1024 * 1024
/** Kept for the deletes and acknowledgements that drain a backlog, and for messages already taken. */
const RESERVE = 64 * MIB
const RESERVE_SHARE_OF_SMALL_DISK = 1 / 4
const MEASURE_EVERY_MS = 1000

/** Watches how much more the store can take: what the disk has left, and what is free inside the file. */
export class Room {
  shortage: string | undefined
  /** What may be written before the reserve could be touched. */
  private spare = 0
  private readonly timer: NodeJS.Timeout

  constructor(
    private readonly folder: Folder,
    private readonly reusableBytes: () => Promise<number>,
  ) {
    // Other programs fill and free the disk too. If a look fails, the next commit says why.
    this.timer = setInterval(() => this.measure().catch(() => {}), MEASURE_EVERY_MS).unref()
  }

  /** Refuses a write that cannot fit. Returns nothing to wait for while there is plenty of room. */
  take(bytes: number): Promise<void> | undefined {
    this.spare -= bytes
    if (this.spare >= 0) return undefined
    return this.measure(bytes).then((room) => {
      if (room < bytes) throw diskFull(this.folder.dir)
    })
  }

  /** Returns the room there is, and counts `coming` bytes as gone. */
  async measure(coming = 0): Promise<number> {
    const { available, total } = await this.folder.disk()
    const reserve = Math.min(RESERVE, total * RESERVE_SHARE_OF_SMALL_DISK)
    const reusable = available - coming < reserve ? await this.reusableBytes() : 0
    // Free pages are scattered, and a large row needs a run of them.
    this.spare = available + reusable / 2 - coming - reserve
    this.shortage =
      this.spare < 0
        ? `the disk that holds ${this.folder.dir} is nearly full (${Math.floor(available / MIB)} MiB left)`
        : undefined
    return available + reusable
  }

  close(): void {
    clearInterval(this.timer)
  }
}
