import { messageOf, UserError } from '../../text/user-error.js'
import { NoRoom, type Store, TABLES, type Table, type Write } from '../ports/store.js'
import type { Turn } from '../runtime/turn.js'
import { type CommitBatch, DeferredCommit } from './deferred-commit.js'

/** Encoded when its commit starts, so that many changes make one write. */
export interface Saved {
  encode(): Buffer
}

/** Something that adds writes of its own to each commit. */
export interface Contributor {
  collect(writes: Write[]): void
}

/** Makes a commit that did not fit smaller. */
export interface Recovery {
  /** `batches` are the deliveries in the failed commit. Returns the writes that are still needed. */
  shrink(failed: Write[], batches: ReadonlySet<CommitBatch>): Write[]
}

/** Something that waits for a commit. */
export interface Waiter {
  committed(): void
  commitFailed(why: string): void
}

/**
 * Gathers changes into numbered commits, one in flight at a time.
 * Changes that nobody waits for go with the next commit, which `requestCommit` triggers at every tick.
 */
export class Journal {
  /** The last commit that is on disk, or had nothing left to write. */
  committed = 0
  /** The last commit that has gone to the store. */
  started = 0
  readonly deferredCommit: DeferredCommit
  /** Why the last attempt failed. It is tried again at each `requestCommit`. */
  failure: string | undefined
  /** Bytes of messages and deliveries since the last commit was started or skipped. */
  pendingBytes = 0
  readonly contributors: Contributor[] = []
  /** Without one, a commit that did not fit is tried again unchanged. */
  recovery: Recovery | undefined = undefined
  private gathering = 1
  private urgent = false
  private wantedIfPending = false
  private busy = false
  private reportedFailure: string | undefined = undefined
  private failedWrites: Write[] | undefined
  /** The failed writes have been shrunk, and the changes made since may cancel more of them. */
  private shrunk = false
  /** The deliveries that have gone to the store since the last commit that succeeded. */
  private batches: CommitBatch[] = []
  private waiters: { commit: number; waiter: Waiter }[] = []
  private readonly rows = Object.fromEntries(TABLES.map((table) => [table, new Map()])) as Record<
    Table,
    Map<number, Saved | undefined>
  >

  constructor(
    private readonly store: Store,
    private readonly turn: Turn,
    private readonly onChange: (failure: string | undefined) => void,
  ) {
    this.deferredCommit = new DeferredCommit(turn)
  }

  /** Why no new messages should be taken, counting those that have been taken and await their commit. */
  get shortage(): string | undefined {
    return this.store.shortageAfter?.(this.pendingBytes) ?? this.store.shortage
  }

  /** Whether the next commit will put or remove the row. */
  hasChanged(table: Table, key: number): boolean {
    return this.rows[table].has(key)
  }

  put(table: Table, key: number, row: Saved): void {
    this.rows[table].set(key, row)
  }

  remove(table: Table, key: number): void {
    this.rows[table].set(key, undefined)
  }

  /** The number of the commit that will hold every change made so far. It starts at the end of the turn. */
  need(): number {
    this.turn.requestEnd()
    this.urgent = true
    return this.gathering
  }

  /** `need`, for a publisher's acknowledgement: the commit is skipped if its deliveries are acknowledged first. */
  needIfPending(): number {
    this.wantedIfPending = true
    return this.gathering
  }

  requestCommit(): void {
    // Leave a deferred commit alone: it is short, and ends in a commit if anything else has changed.
    this.urgent ||= !this.wantedIfPending && !this.deferredCommit.waiting
    if (this.failedWrites === undefined || this.busy) return
    if (this.shrunk) this.start()
    else this.write(this.failedWrites)
  }

  /** Abandons a commit that keeps failing, and fails its waiters. Used when the store is to be replaced. */
  abandon(why: string): void {
    this.failedWrites = this.failure = undefined
    for (const { waiter } of this.waiters.splice(0)) waiter.commitFailed(why)
  }

  /** Resolves once every change made so far is on disk. */
  saved(): Promise<void> {
    return new Promise((resolve, reject) => {
      const commitFailed = (why: string): void => reject(new UserError(`The change could not be stored: ${why}`))
      this.wait(this.need(), { committed: resolve, commitFailed })
    })
  }

  wait(commit: number, waiter: Waiter): void {
    this.waiters.push({ commit, waiter })
  }

  /** Starts a commit, if one is wanted and none is in flight. */
  commit(): void {
    if (this.busy || this.failedWrites !== undefined) return
    if (this.wantedIfPending) this.deferredCommit.close(this.gathering++)
    this.wantedIfPending = false
    if (this.urgent || (this.deferredCommit.waiting && this.reviewDeferredCommit())) this.start()
  }

  private start(): void {
    this.urgent = false
    const taken = this.deferredCommit.reset()
    this.batches =
      this.failedWrites === undefined ? taken : this.batches.concat(taken.filter(({ pending }) => pending > 0))
    this.pendingBytes = 0
    this.started = this.gathering++
    const writes: Write[] = []
    for (const contributor of this.contributors) contributor.collect(writes)
    for (const table of TABLES) {
      const rows = this.rows[table]
      if (rows.size === 0) continue
      for (const [key, row] of rows) writes.push({ table, key, value: row?.encode() })
      rows.clear()
    }
    if (this.failedWrites !== undefined) this.write(lastOfEachRow(this.failedWrites.concat(writes)))
    else if (writes.length > 0) this.write(writes)
    else this.succeed(this.started)
  }

  /** Releases the waiters whose deliveries have been acknowledged. True if a commit must start now for the others. */
  private reviewDeferredCommit(): boolean {
    const { deferredCommit, rows } = this
    // A changed row may be what an acknowledgement promises, or the reason why a delivery is no longer pending.
    for (const table of TABLES) if (rows[table].size > 0) return true
    // The disk needs an update. Wait until nothing is pending: a delivery written now would soon need another commit.
    if (deferredCommit.outdated) return deferredCommit.allSettled || !deferredCommit.keepWaiting()
    const settled = deferredCommit.takeSettled()
    if (settled > 0) {
      this.pendingBytes = 0
      this.succeed(settled)
    }
    return deferredCommit.waiting && !deferredCommit.keepWaiting()
  }

  private write(writes: Write[]): void {
    const startedAt = this.turn.clock.monotonic()
    this.busy = true
    this.store.commit(writes).then(
      () => {
        this.busy = false
        this.failedWrites = undefined
        this.failure = undefined
        this.deferredCommit.noteCommitTime(this.turn.clock.monotonic() - startedAt)
        this.succeed(this.started)
        this.settled()
      },
      (error: unknown) => {
        this.busy = false
        this.failedWrites = writes
        this.failure = messageOf(error)
        for (const { waiter } of this.waiters.splice(0)) waiter.commitFailed(this.failure)
        this.shrunk = error instanceof NoRoom && this.recovery !== undefined
        if (this.shrunk) this.failedWrites = this.recovery?.shrink(writes, new Set(this.batches))
        this.settled()
      },
    )
  }

  /** The next commit starts at the end of a turn. */
  private settled(): void {
    this.turn.requestEnd()
    if (this.failure === this.reportedFailure) return
    this.reportedFailure = this.failure
    this.onChange(this.failure)
  }

  private succeed(commit: number): void {
    this.committed = commit
    const { waiters } = this
    this.waiters = []
    for (const entry of waiters) {
      if (entry.commit > this.committed) this.waiters.push(entry)
      else entry.waiter.committed()
    }
  }
}

function lastOfEachRow(writes: Write[]): Write[] {
  return [...new Map(writes.map((write) => [`${write.table} ${write.key}`, write])).values()]
}
