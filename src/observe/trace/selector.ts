import type { Session } from '../../broker/index.js'
import { UserError } from '../../text/user-error.js'
import { filterFault, overlaps } from '../../topics/filter.js'
import { hashLevel, levelKey, type Topic } from '../../topics/topic.js'
import { Trie } from '../../topics/trie.js'
import { type ClientRef, type Facts, isProblem, type TraceOptions } from './lines.js'

/** A session with more subscriptions than this counts as concerned by every filter. */
const MAX_LISTED_FILTERS = 32

/** A subscriber, and its filters unless they are too many. */
export type Concerns = ClientRef & { filters?: string[] }

export function concernsOf({ clientId, identity, connection, subscriptions }: Session): Concerns {
  const listed = subscriptions.size <= MAX_LISTED_FILTERS
  const filters = listed ? [...subscriptions.values()].map(({ filter }) => filter) : undefined
  return { clientId, username: identity.username ?? connection?.username, filters }
}

/** What one trace wants to see. Throws a UserError for a bad filter. */
export class TraceSelector {
  /** Whether it follows one client or user. */
  readonly followsClient: boolean
  readonly problems: boolean
  readonly packets: boolean
  readonly filters: string[]
  private readonly trie = new Trie<true>()
  private readonly found: true[] = []
  /** The hashes of the filters' first levels, unless a filter begins with a wildcard. */
  private readonly firstLevels: number[] | undefined
  private routeCache: { routes: object; any: boolean } | undefined

  constructor(private readonly options: TraceOptions) {
    this.filters = options.filters ?? []
    for (const filter of this.filters) {
      const fault = filterFault(filter)
      if (fault !== undefined)
        throw new UserError(`The filter "${filter}" ${fault}`, "Write one such as 'plant/+/temp' or 'plant/#'.")
      this.trie.ensure(filter, () => true)
    }
    const firsts = this.filters.map((filter) => filter.split('/')[0])
    if (!firsts.includes('+') && !firsts.includes('#'))
      this.firstLevels = firsts.map((level) => hashLevel(levelKey(level)))
    this.followsClient = options.client !== undefined || options.user !== undefined
    this.problems = options.problems === true
    this.packets = options.packets === true
  }

  wantsTopic(topic: Topic): boolean {
    if (this.filters.length === 0) return true
    // Most topics are rejected by their first level alone.
    if (this.firstLevels !== undefined && !this.firstLevels.includes(topic.levelHash(0))) return false
    return this.trie.match(topic, this.found) > 0
  }

  wantsClient({ clientId, username }: ClientRef): boolean {
    const { client, user } = this.options
    return (client === undefined || client === clientId) && (user === undefined || user === username)
  }

  readonly wantsSession = ({ clientId, identity, connection }: Session): boolean =>
    this.wantsClient({ clientId, username: identity.username ?? connection?.username })

  /** Whether a wanted message could be copied by one of these routes. */
  mayFeed(routes: { source: string }[]): boolean {
    if (this.routeCache?.routes !== routes)
      this.routeCache = { routes, any: routes.some(({ source }) => this.overlapsFilters(source)) }
    return this.routeCache.any
  }

  /** For a drop whose topic is not known. */
  mayConcern(subscriber: Concerns | undefined): boolean {
    if (subscriber === undefined) return !this.followsClient
    if (!this.wantsClient(subscriber)) return false
    return this.filters.length === 0 || (subscriber.filters?.some((filter) => this.overlapsFilters(filter)) ?? true)
  }

  /** For every event except a live message. `who` is the client that the event is about. */
  wants(facts: Facts, who: ClientRef): boolean {
    if (!this.wantsClient(who) || (this.problems && !isProblem(facts))) return false
    if (this.options.connections && (facts.type === 'connected' || facts.type === 'disconnected')) return true
    const subject = 'topic' in facts ? facts.topic : 'filter' in facts ? facts.filter : undefined
    // Filters select messages, so with one, connects and disconnects show only for a named client.
    if (subject === undefined) return this.followsClient || this.filters.length === 0
    const bare = subject.replace(/^(\$local\/)?(\$queue\/|\$share\/[^/]+\/)?/, '')
    return this.overlapsFilters(bare)
  }

  overlapsFilters(other: string): boolean {
    return this.filters.length === 0 || this.filters.some((filter) => overlaps(filter, other))
  }
}
