import type { ApiClient } from '../../api/client.js'
import type { ResultOf } from '../../api/operations.js'
import { BrokerGone } from '../../api/protocol.js'
import { UserError } from '../../text/user-error.js'

const PATIENCE_MS = 5000

type Status = ResultOf<'status'>
/** Looks for the broker that was last seen like this. A restarted one has another socket. */
export type Finder = (last: Status) => Promise<ApiClient | undefined>

/** The way to the broker on show. Every view gets its client from here. */
export class Link {
  /** Why the broker cannot be reached, while it cannot. */
  trouble: string | undefined

  /** The node of the broker's cluster that is on show in its place, if any. */
  private node: string | undefined
  /** The broker's own last status. */
  private home: Status

  private constructor(
    private entry: ApiClient,
    public status: Status,
    /** The whole cluster is on show. */
    public cluster: boolean,
    private readonly find?: Finder,
  ) {
    this.home = status
  }

  static async open(api: ApiClient, find?: Finder, cluster = false): Promise<Link> {
    return new Link(api, await statusOf(api, cluster), cluster, find)
  }

  get api(): ApiClient {
    return this.node === undefined ? this.entry : this.entry.at(this.node)
  }

  /** Renews the status, and looks for the broker again if it has gone. */
  async check(): Promise<void> {
    const { node, cluster } = this
    try {
      this.entry = (this.trouble !== undefined && (await this.find?.(this.home))) || this.entry
      const status = await statusOf(this.api, cluster)
      if (node !== this.node || cluster !== this.cluster) return
      this.status = status
      if (node === undefined) this.home = status
      this.trouble = undefined
    } catch (error) {
      if (!(error instanceof UserError)) throw error
      this.trouble = error.message
    }
  }

  /** To the next node by name and, after the last, to the whole cluster. */
  async moveOn(): Promise<void> {
    const { nodes } = await this.entry.call('cluster.status', {})
    const shown = this.cluster ? '' : (this.node ?? this.home.name)
    this.node = nodes.find(({ name, state }) => state === 'running' && name.localeCompare(shown) > 0)?.name
    this.cluster = this.node === undefined
    await this.check()
  }
}

function statusOf(api: ApiClient, cluster: boolean): Promise<Status> {
  const patience = AbortSignal.timeout(PATIENCE_MS)
  return api.call('status', { cluster }, patience).catch((error) => {
    throw patience.aborted ? new BrokerGone('The broker does not answer') : error
  })
}
