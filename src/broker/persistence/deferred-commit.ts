import type { Turn } from '../runtime/turn.js'

/** The wait lasts as long as a commit takes, within these bounds. */
const MIN_WAIT_MS = 1
const MAX_WAIT_MS = 20
/** Under load a turn can outlast the wait, and answers are read only in the turn after next. */
const MIN_TURNS = 3
const MAX_PAUSE = 256

/** The stored deliveries that were made between two commit numbers. */
export class CommitBatch {
  /** How many are not acknowledged yet. */
  owed = 0
  /** A commit has taken them. */
  written = false
  /** Once it is closed: the number that its publishers wait for, since when, and for how many turns. */
  commit = 0
  closedAt = 0
  turns = 0
}

/**
 * A message that its persistent recipients have all acknowledged is owed to nobody, and need not be written. So while
 * they answer about as quickly as the disk does, its publisher's acknowledgement waits for them instead.
 */
export class DeferredCommit {
  /** Some delivery cannot be acknowledged soon, so nothing waits. */
  futile = false
  /** The disk holds a delivery that is no longer owed. A crash would repeat it, but not the later ones that were left out. */
  outdated = false
  private open = new CommitBatch()
  /** The oldest first. */
  private readonly closed: CommitBatch[] = []
  private waitMs = MIN_WAIT_MS
  /** After a wait in vain, so many commits start at once. It doubles each time. */
  private pause = 0
  private nextPause = 1
  private alarmSet = false

  constructor(private readonly turn: Turn) {}

  get waiting(): boolean {
    return this.closed.length > 0
  }

  get allSettled(): boolean {
    return this.closed.every(({ owed }) => owed === 0)
  }

  /** Counts a new stored delivery. */
  owe(): CommitBatch {
    this.open.owed++
    return this.open
  }

  /** `batch` is what `owe` returned; none for a delivery from before a restart. */
  settle(batch: CommitBatch | undefined): void {
    if (batch === undefined || batch.written) this.outdated = true
    else batch.owed--
  }

  close(commit: number): void {
    this.open.commit = commit
    this.open.closedAt = this.turn.clock.monotonic()
    this.closed.push(this.open)
    this.open = new CommitBatch()
  }

  /** The highest commit number up to which nothing is owed any more, or 0. */
  takeSettled(): number {
    let commit = 0
    while (this.closed.length > 0 && this.closed[0].owed === 0) {
      commit = (this.closed.shift() as CommitBatch).commit
      this.nextPause = Math.max(1, this.nextPause >> 1)
    }
    return commit
  }

  /** False once the commit has to start after all. Call once a turn, unless `allSettled`. */
  keepWaiting(): boolean {
    const { closed, turn } = this
    if (this.futile || this.pause > 0) return false
    for (const batch of closed) batch.turns++
    // While the disk is outdated, batches stay after they have settled.
    const latest = closed[0].closedAt + MAX_WAIT_MS
    const oldest = turn.now < latest ? (closed.find(({ owed }) => owed > 0) as CommitBatch) : closed[0]
    const left = Math.min(oldest.closedAt + this.waitMs, latest) - turn.now
    if (left > 0) this.setAlarm(left)
    else if (oldest.turns <= MIN_TURNS) turn.later(() => {})
    else {
      this.pause = this.nextPause
      this.nextPause = Math.min(2 * this.nextPause, MAX_PAUSE)
      return false
    }
    return true
  }

  /** A commit has taken all that was owed. Returns the batches that it took. */
  reset(): CommitBatch[] {
    if (this.waiting && this.pause > 0) this.pause--
    const taken = [...this.closed.splice(0), this.open]
    for (const batch of taken) batch.written = true
    this.open = new CommitBatch()
    this.futile = this.outdated = false
    return taken
  }

  noteCommitTime(ms: number): void {
    this.waitMs = Math.min(Math.max(this.waitMs + (ms - this.waitMs) / 4, MIN_WAIT_MS), MAX_WAIT_MS)
  }

  private setAlarm(ms: number): void {
    if (this.alarmSet) return
    this.alarmSet = true
    this.turn.clock.after(this.wake, Math.ceil(ms))
  }

  private readonly wake = (): void => {
    this.alarmSet = false
    this.turn.requestEnd()
  }
}
