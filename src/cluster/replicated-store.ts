import { type Row, type Store, TABLES, type Table, type Write } from '../broker/store.js'
import { Serial } from '../pacing/serial.js'
import type { LocalCopies } from './local-copies.js'
import type { StoreLog } from './store-log.js'

/** The log is rewritten once it is twice the live rows, and this much more. */
const SLACK_BYTES = 16 * 1024 * 1024
/** A replay gathers about this many writes or bytes for one local commit. */
const REPLAY_WRITES = 20_000
const REPLAY_BYTES = 16 * 1024 * 1024

/** Retained messages belong to the whole cluster, not to one node's store. */
const NODE_TABLES: Table[] = TABLES.filter((table) => table !== 'retained')

/** A node's store: its log in JetStream is what counts, and a local copy serves reads. */
export class ReplicatedStore implements Store {
  private readonly steps = new Serial()
  private compacting = false
  private sizeAfterCompaction = 0

  private constructor(
    private readonly log: StoreLog,
    private readonly copy: Store,
    private readonly copies: LocalCopies,
    private readonly runner: string,
  ) {}

  static async create(log: StoreLog, copies: LocalCopies, runner: string): Promise<ReplicatedStore> {
    // So that the log is never empty, which is also how an erased one looks.
    await log.append([])
    return new ReplicatedStore(log, await copies.open(runner), copies, runner)
  }

  static async takeOver(log: StoreLog, copies: LocalCopies, runner: string): Promise<ReplicatedStore> {
    const store = new ReplicatedStore(log, await copies.open(runner), copies, runner)
    let gathered: Write[] = []
    let since = 0
    try {
      await log.takeOver(async (writes) => {
        for (const write of writes) gathered.push(write)
        if (gathered.length < REPLAY_WRITES && log.size - since < REPLAY_BYTES) return
        await store.copy.commit(gathered)
        gathered = []
        since = log.size
      })
      await store.copy.commit(gathered)
    } catch (error) {
      await store.close()
      throw error
    }
    return store
  }

  get shortage(): string | undefined {
    return this.copy.shortage
  }

  read(table: Table, from?: number, to?: number): AsyncIterable<Row[]> {
    return this.copy.read(table, from, to)
  }

  commit(all: Write[]): Promise<void> {
    const writes = all.filter(({ table }) => table !== 'retained')
    if (writes.length === 0) return Promise.resolve()
    return this.steps.run(async () => {
      const results = await Promise.allSettled([this.log.append(writes), this.copy.commit(writes)])
      for (const result of results) if (result.status === 'rejected') throw result.reason
    })
  }

  /** Writes every row again, between commits, so that the log's past can go. */
  async compact(liveBytes: number): Promise<void> {
    const { log } = this
    if (this.compacting || log.size < Math.max(2 * liveBytes, this.sizeAfterCompaction) + SLACK_BYTES) return
    this.compacting = true
    try {
      const { lastSeq, size } = await this.steps.run(async () => ({ lastSeq: log.lastSeq, size: log.size }))
      for (const table of NODE_TABLES) {
        let from: number | undefined = 0
        while (from !== undefined) from = await this.steps.run(() => this.rewritePage(table, from))
      }
      await this.steps.run(() => log.append([]))
      await log.trim(lastSeq, size)
      this.sizeAfterCompaction = log.size
    } finally {
      this.compacting = false
    }
  }

  async close(): Promise<void> {
    await this.steps.idle()
    await this.copy.close()
    await this.copies.remove(this.runner)
  }

  /** Returns the key to go on from. */
  private async rewritePage(table: Table, from: number | undefined): Promise<number | undefined> {
    for await (const rows of this.copy.read(table, from)) {
      await this.log.append(rows.map((row) => ({ table, ...row })))
      return rows.length === 0 ? undefined : rows[rows.length - 1].key + 1
    }
    return undefined
  }
}
