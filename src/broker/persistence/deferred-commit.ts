import type { Turn } from '../runtime/turn.js'

/** The wait lasts as long as a commit takes, within these bounds. */
const MIN_WAIT_MS = 1
const MAX_WAIT_MS = 20
/** Under load one turn can outlast the wait, and acknowledgements are read only two turns later. */
const MIN_TURNS = 3
const MAX_BACKOFF = 256

/** The stored deliveries that were made between two commit numbers. */
export class CommitBatch {
  /** How many are not acknowledged yet. */
  pending = 0
  /** A commit has taken them. */
  written = false
  /** Set on closing: the commit number that its publishers wait for, since when, and for how many turns. */
  commit = 0
  closedAt = 0
  turns = 0
}

/**
 * A message that all its persistent recipients have acknowledged need not be written. So while recipients answer
 * about as quickly as the disk does, the publisher's acknowledgement waits for them instead of for a commit.
 */
export class DeferredCommit {
  /** A delivery was queued for an offline session and cannot be acknowledged soon, so the commit is not deferred. */
  hasOfflineRecipient = false
  /** The disk holds an acknowledged delivery. After a crash it would be resent, out of order with later unwritten ones. */
  outdated = false
  private open = new CommitBatch()
  /** The oldest first. */
  private readonly closed: CommitBatch[] = []
  private waitMs = MIN_WAIT_MS
  /** Back-off: after a wait times out, this many commits start at once. It doubles with each timeout. */
  private backoff = 0
  private nextBackoff = 1
  private timerSet = false

  constructor(private readonly turn: Turn) {}

  get waiting(): boolean {
    return this.closed.length > 0
  }

  get allSettled(): boolean {
    return this.closed.every(({ pending }) => pending === 0)
  }

  /** Counts a new stored delivery. */
  addPending(): CommitBatch {
    this.open.pending++
    return this.open
  }

  /** `batch` is what `addPending` returned; none for a delivery from before a restart. */
  settle(batch: CommitBatch | undefined): void {
    if (batch === undefined || batch.written) this.outdated = true
    else batch.pending--
  }

  close(commit: number): void {
    this.open.commit = commit
    this.open.closedAt = this.turn.clock.monotonic()
    this.closed.push(this.open)
    this.open = new CommitBatch()
  }

  /** Removes the oldest batches that are fully acknowledged, and returns their highest commit number, or 0. */
  takeSettled(): number {
    let commit = 0
    while (this.closed.length > 0 && this.closed[0].pending === 0) {
      commit = (this.closed.shift() as CommitBatch).commit
      this.nextBackoff = Math.max(1, this.nextBackoff >> 1)
    }
    return commit
  }

  /** False once the commit has to start after all. Call once a turn, unless `allSettled`. */
  keepWaiting(): boolean {
    const { closed, turn } = this
    if (this.hasOfflineRecipient || this.backoff > 0) return false
    for (const batch of closed) batch.turns++
    // While the disk holds a delivery that has since been acknowledged, no commit is skipped, so finished batches stay listed.
    const latest = closed[0].closedAt + MAX_WAIT_MS
    const oldest = turn.now < latest ? (closed.find(({ pending }) => pending > 0) as CommitBatch) : closed[0]
    const left = Math.min(oldest.closedAt + this.waitMs, latest) - turn.now
    if (left > 0) this.setTimer(left)
    else if (oldest.turns <= MIN_TURNS) turn.later(() => {})
    else {
      this.backoff = this.nextBackoff
      this.nextBackoff = Math.min(2 * this.nextBackoff, MAX_BACKOFF)
      return false
    }
    return true
  }

  /** Call when a commit takes all pending deliveries. Returns their batches. */
  reset(): CommitBatch[] {
    if (this.waiting && this.backoff > 0) this.backoff--
    const taken = [...this.closed.splice(0), this.open]
    for (const batch of taken) batch.written = true
    this.open = new CommitBatch()
    this.hasOfflineRecipient = this.outdated = false
    return taken
  }

  noteCommitTime(ms: number): void {
    this.waitMs = Math.min(Math.max(this.waitMs + (ms - this.waitMs) / 4, MIN_WAIT_MS), MAX_WAIT_MS)
  }

  private setTimer(ms: number): void {
    if (this.timerSet) return
    this.timerSet = true
    this.turn.clock.after(this.wake, Math.ceil(ms))
  }

  private readonly wake = (): void => {
    this.timerSet = false
    this.turn.requestEnd()
  }
}
