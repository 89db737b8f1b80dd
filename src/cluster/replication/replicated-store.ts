import { CLIENT_TABLES, type Row, type Store, type Table, type Write } from '../../broker/ports/store.js'
import { Serial } from '../../pacing/serial.js'
import type { MemberRecord } from '../membership/membership.js'
import { NO_BASE } from './log-format.js'
import { labelWrite } from './store-copy.js'
import type { StoreLog } from './store-log.js'

/** The log is rewritten once it exceeds twice the size of the live rows by this much. */
const SLACK_BYTES = 16 * 1024 * 1024
/** A replay gathers about this many writes or bytes for one local commit. */
const REPLAY_WRITES = 20_000
const REPLAY_BYTES = 16 * 1024 * 1024

/** Retained messages belong to the whole cluster, not to one node's store. */
const NODE_TABLES: Table[] = CLIENT_TABLES.filter((table) => table !== 'retained')

/** A node's store: a log in JetStream, for other nodes to take over, and a local copy that serves reads and can repair the log. */
export class ReplicatedStore implements Store {
  private readonly steps = new Serial()
  private rewriting = false
  /** The last commit may be in the log, but is not in the copy. */
  private copyIsBehind = false
  private sizeAfterRewrite = 0

  constructor(
    readonly log: StoreLog,
    private readonly copy: Store,
    private readonly record: MemberRecord,
  ) {}

  get shortage(): string | undefined {
    return this.copy.shortage
  }

  shortageAfter(bytes: number): string | undefined {
    return this.copy.shortageAfter?.(bytes)
  }

  /** Fills an empty copy from the fenced log. */
  async loadFromLog(): Promise<void> {
    const { log, copy } = this
    let gathered: Write[] = []
    let since = 0
    await log.replay(async (writes) => {
      for (const write of writes) gathered.push(write)
      if (gathered.length < REPLAY_WRITES && log.size - since < REPLAY_BYTES) return
      await copy.commit(gathered)
      gathered = []
      since = log.size
    })
    await log.succeed(log.commits)
    await this.writeCopy(gathered, log.commits)
  }

  /** Rewrites the fenced log from the local copy, whose commit count is `commits`. */
  async loadFromCopy(commits: number): Promise<void> {
    const { log } = this
    // Mark the log incomplete first: the copy's rows on top of a different log are a state that the store never had.
    if (log.commits !== commits) await log.append([], { base: NO_BASE })
    const base = log.lastSeq
    await this.appendAllRows()
    await log.succeed(commits, base)
    await this.writeCopy([], log.commits)
    // If this fails, the old messages are removed when the log is erased.
    log.trim(0).catch(() => {})
  }

  async *read(table: Table, from?: number, to?: number): AsyncIterable<Row[]> {
    if (table !== 'retained') yield* this.copy.read(table, from, to)
  }

  commit(all: Write[]): Promise<void> {
    const writes = all.filter(({ table }) => table !== 'retained')
    if (writes.length === 0) return Promise.resolve()
    return this.steps.run(async () => {
      const commits = this.log.commits + 1
      // The broker retries for as long as the disk fails, and the log must not grow with each try.
      if (this.copyIsBehind) await this.writeCopy(writes, commits)
      // Not both at once: after a crash, a commit that NATS has lost would look like one that it never got.
      await this.log.append(writes, { commits })
      this.copyIsBehind = true
      await this.writeCopy(writes, commits)
      this.copyIsBehind = false
    })
  }

  /** Gives a new store's copy its label. */
  begin(): Promise<void> {
    return this.steps.run(() => this.writeCopy([], this.log.commits))
  }

  async compact(liveBytes: number): Promise<void> {
    if (this.log.size >= Math.max(2 * liveBytes, this.sizeAfterRewrite) + SLACK_BYTES) await this.rewrite()
  }

  /** Writes every row again, between commits, so that the log's earlier messages are no longer needed. */
  async rewrite(): Promise<void> {
    const { log } = this
    if (this.rewriting) return
    this.rewriting = true
    try {
      const { base, size } = await this.steps.run(async () => ({ base: log.lastSeq, size: log.size }))
      await this.appendAllRows()
      await this.steps.run(() => log.append([], { base }))
      this.sizeAfterRewrite = log.size - size
      await log.trim(size)
    } finally {
      this.rewriting = false
    }
  }

  /** Rewrites the log if NATS has lost its start, and then returns true. */
  async repairLog(): Promise<boolean> {
    const { base } = this.log
    if (this.rewriting || (await this.log.hasStart())) return false
    // The read may have been stale. After a successful write, the leader is known to be up to date.
    await this.steps.run(() => this.log.append([]))
    if ((await this.log.hasStart()) || this.rewriting || this.log.base !== base) return false
    await this.rewrite()
    return true
  }

  /** The copy stays on disk. */
  async close(): Promise<void> {
    await this.steps.idle()
    await this.copy.close()
  }

  private async writeCopy(writes: Write[], commits: number): Promise<void> {
    const { store, runner, name, generation = 0 } = this.record
    const { commits: confirmed, lastSeq: seq, bus } = this.log
    const { members, claims } = bus.written
    const label = { store, runner, name, generation, commits, confirmed, seq, members, claims }
    await this.copy.commit([...writes, labelWrite(label)])
  }

  private async appendAllRows(): Promise<void> {
    for (const table of NODE_TABLES) {
      let from: number | undefined = 0
      while (from !== undefined) from = await this.steps.run(() => this.appendPage(table, from))
    }
  }

  /** Returns the key to continue from, or undefined at the end. */
  private async appendPage(table: Table, from: number | undefined): Promise<number | undefined> {
    if (this.copyIsBehind) throw new Error('the local copy lacks the last commit')
    for await (const rows of this.copy.read(table, from)) {
      await this.log.append(rows.map((row) => ({ table, ...row })))
      return rows.length === 0 ? undefined : rows[rows.length - 1].key + 1
    }
    return undefined
  }
}
