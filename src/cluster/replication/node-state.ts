import type { Store, Write } from '../../broker/ports/store.js'
import { UserError } from '../../text/user-error.js'
import type { StreamLayout } from '../nats/streams.js'
import { coalesced } from '../pacing.js'
import type { LocalCopies } from '../platform/local-copies.js'
import { RetainedCopy } from '../retained/retained-copy.js'
import type { RetainedEntry } from '../retained/retained-format.js'

/** The name of the node state's folder among the local copies. */
export const NODE_STATE = 'node'
/** This many of the latest tombstones are kept, to be written again if NATS loses them. */
const KEPT_TOMBSTONES = 1000
// The keys of the node state's rows in the table `sessions`.
const HISTORY = 0
const POSITIONS = 1

interface ClusterHistory {
  cluster: string
  node: string
  /** Tells this data folder from any other, also one with the same node name. */
  id?: string
  /** `RetainedCopy.forgottenThrough`. */
  forgottenThrough?: number
  /** The last generation that this node joined. */
  generation?: number
  /** The streams' layout at the last check. */
  layout?: StreamLayout
  /** The names of the members that it last knew of, by store. */
  peers: Record<string, string>
  /** The stores whose takeover has finished, each with the number of commits that it covered. */
  ended: Record<string, number>
}

/** The highest sequence numbers that this node has seen in that generation. */
export interface Positions {
  generation: number
  members: number
  retained: number
  /** That of its `RetainedMark`. */
  mark?: number
}

/** What a node stores about its cluster between starts, besides the copies of stores. */
export class NodeState {
  readonly retained: RetainedCopy
  positions: Positions = { generation: 0, members: 0, retained: 0 }
  private savedHistory = ''
  private unsaved: Write[] = []

  /** Resolves once all changes so far are flushed. The positions are saved only with another change, or by `close`. */
  readonly save = coalesced(() => this.write(false))

  private constructor(
    private readonly store: Store,
    public history: ClusterHistory,
  ) {
    this.retained = new RetainedCopy(store)
  }

  static async open(copies: LocalCopies, cluster: string, node: string): Promise<NodeState> {
    const state = new NodeState(await copies.open(NODE_STATE), { cluster, node, peers: {}, ended: {} })
    try {
      await state.load()
      const { history } = state
      if (history.cluster !== cluster && history.generation !== undefined) {
        throw new UserError(
          `This data folder belongs to the cluster "${history.cluster}", but cluster.name is "${cluster}"`,
          'Correct cluster.name, or run `hubctl cluster leave` first.',
        )
      }
      Object.assign(history, { cluster, node })
      return state
    } catch (error) {
      await state.store.close()
      throw error
    }
  }

  noteRetained(entry: RetainedEntry, seq: number): void {
    this.retained.note(entry, seq)
    this.positions.retained = Math.max(this.positions.retained, seq)
  }

  noteEnded(store: string, commits: number): void {
    const { ended } = this.history
    ended[store] = Math.max(commits, ended[store] ?? 0)
    for (const oldest of Object.keys(ended).slice(0, -KEPT_TOMBSTONES)) delete ended[oldest]
  }

  async close(): Promise<void> {
    await this.save()
      .then(() => this.write(true))
      .finally(() => this.store.close())
  }

  private async load(): Promise<void> {
    for await (const rows of this.store.read('sessions')) {
      for (const { key, value } of rows) {
        if (key === HISTORY) this.history = JSON.parse(value.toString())
        else this.positions = JSON.parse(value.toString())
      }
    }
    await this.retained.load(this.history.forgottenThrough ?? 0)
  }

  private async write(always: boolean): Promise<void> {
    const row = (key: number, text: string): Write => ({ table: 'sessions', key, value: Buffer.from(text) })
    this.history.forgottenThrough = this.retained.forgottenThrough
    const history = JSON.stringify(this.history)
    // Kept for the next attempt if the commit fails.
    this.unsaved = this.unsaved.concat(this.retained.takeWrites())
    const writes = history === this.savedHistory ? this.unsaved : [...this.unsaved, row(HISTORY, history)]
    if (writes.length === 0 && !always) return
    await this.store.commit([...writes, row(POSITIONS, JSON.stringify(this.positions))])
    this.unsaved = []
    this.savedHistory = history
  }
}
