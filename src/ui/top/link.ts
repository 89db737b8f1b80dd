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

  private constructor(
    public api: ApiClient,
    public status: Status,
    private readonly find?: Finder,
  ) {}

  static async open(api: ApiClient, find?: Finder): Promise<Link> {
    return new Link(api, await statusOf(api), find)
  }

  /** Renews the status, and looks for the broker again if it has gone. */
  async check(): Promise<void> {
    try {
      const api = (this.trouble !== undefined && (await this.find?.(this.status))) || this.api
      this.status = await statusOf(api)
      this.api = api
      this.trouble = undefined
    } catch (error) {
      if (!(error instanceof UserError)) throw error
      this.trouble = error.message
    }
  }
}

function statusOf(api: ApiClient): Promise<Status> {
  const patience = AbortSignal.timeout(PATIENCE_MS)
  return api.call('status', {}, patience).catch((error) => {
    throw patience.aborted ? new BrokerGone('The broker does not answer') : error
  })
}
