import { inParallel } from '../../pacing/in-parallel.js'
import type { Bus } from '../nats/bus.js'
import type { NodeState } from '../replication/node-state.js'

const WRITTEN_AT_ONCE = 64
/** The value of a tombstone that was written only to prove that there is none. */
const NONE = -1

/**
 * Records each store whose takeover has finished, and how many commits it covered. If NATS has neither a store nor its
 * tombstone, the store has been lost. Every node also saves the tombstones that it reads.
 */
export class Tombstones {
  constructor(
    private readonly bus: Bus,
    private readonly state: NodeState,
    private readonly signal: AbortSignal,
  ) {}

  /** Whether the store's takeover covered at least `commits`. A stale read may wrongly give false. */
  async cover(store: string, commits: number): Promise<boolean> {
    const known = (): boolean => this.state.history.ended[store] >= commits
    if (!known()) await this.read(store)
    return known()
  }

  /** Like `cover`, but a false result is verified by a write. */
  async coverVerified(store: string, commits: number): Promise<boolean> {
    while (!(await this.cover(store, commits))) {
      const found = await this.read(store)
      if (found.commits < commits && (await this.append(store, found.commits, found.seq))) return false
    }
    return true
  }

  async write(store: string, commits: number): Promise<void> {
    for (;;) {
      const found = await this.read(store)
      if (found.commits >= commits || (await this.append(store, commits, found.seq))) break
    }
    this.state.noteEnded(store, commits)
  }

  /** Writes every tombstone that this node has saved. */
  restore(): Promise<void> {
    const { ended } = this.state.history
    return inParallel(Object.entries(ended), WRITTEN_AT_ONCE, ([store, commits]) => this.write(store, commits))
  }

  private async read(store: string): Promise<{ seq: number; commits: number }> {
    const last = await this.bus.last('claims', `ended.${store}`, this.signal)
    const commits = last === null ? NONE : Number(last.data.toString())
    if (commits !== NONE) this.state.noteEnded(store, commits)
    return { seq: last?.seq ?? 0, commits }
  }

  private async append(store: string, commits: number, expected: number): Promise<boolean> {
    const data = Buffer.from(String(commits))
    return (await this.bus.appendIf('claims', `ended.${store}`, data, expected, this.signal)) !== undefined
  }
}
