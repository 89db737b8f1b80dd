import type { ApiClient } from '../../api/client/client.js'
import type { ResultOf } from '../../api/client/operation-types.js'
import { BrokerGone } from '../../api/protocol.js'
import { UserError } from '../../text/user-error.js'

const STATUS_TIMEOUT_MS = 5000

type StatusResult = ResultOf<'status'>
/** Finds the broker again from its last status, because a restarted broker has a new socket. */
export type BrokerFinder = (last: StatusResult) => Promise<ApiClient | undefined>

/** The connection to the broker being shown. Every view gets its API client from here. */
export class BrokerConnection {
  /** Set while the broker cannot be reached: the reason. */
  unreachable: string | undefined

  /** The cluster node that is shown instead of the broker itself, if any. */
  private node: string | undefined
  /** The broker's own last status. */
  private ownStatus: StatusResult

  private constructor(
    private entry: ApiClient,
    public status: StatusResult,
    /** Whether the whole cluster is shown. */
    public cluster: boolean,
    private readonly find?: BrokerFinder,
  ) {
    this.ownStatus = status
  }

  static async open(api: ApiClient, find?: BrokerFinder, cluster = false): Promise<BrokerConnection> {
    return new BrokerConnection(api, await statusOf(api, cluster), cluster, find)
  }

  get api(): ApiClient {
    return this.node === undefined ? this.entry : this.entry.at(this.node)
  }

  /** Refreshes the status, and looks for the broker again if it has gone. */
  async check(): Promise<void> {
    const { node, cluster } = this
    try {
      this.entry = (this.unreachable !== undefined && (await this.find?.(this.ownStatus))) || this.entry
      const status = await statusOf(this.api, cluster)
      if (node !== this.node || cluster !== this.cluster) return
      this.status = status
      if (node === undefined) this.ownStatus = status
      this.unreachable = undefined
    } catch (error) {
      if (!(error instanceof UserError)) throw error
      this.unreachable = error.message
    }
  }

  /** Switches to the next node by name and, after the last, to the whole cluster. */
  async nextNode(): Promise<void> {
    const { nodes } = await this.entry.call('cluster.status', {})
    const shown = this.cluster ? '' : (this.node ?? this.ownStatus.name)
    this.node = nodes.find(({ name, state }) => state === 'running' && name.localeCompare(shown) > 0)?.name
    this.cluster = this.node === undefined
    await this.check()
  }
}

function statusOf(api: ApiClient, cluster: boolean): Promise<StatusResult> {
  const timeout = AbortSignal.timeout(STATUS_TIMEOUT_MS)
  return api.call('status', { cluster }, timeout).catch((error) => {
    throw timeout.aborted ? new BrokerGone('The broker does not answer') : error
  })
}
