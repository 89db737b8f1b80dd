import type { Session } from '../../broker/session.js'
import { UserError } from '../../text/user-error.js'
import { filterFault, overlaps } from '../../topics/filter.js'
import { hashLevel, levelKey, type Topic } from '../../topics/topic.js'
import { Trie } from '../../topics/trie.js'
import { type Facts, isProblem, type TraceOptions, type Who } from './lines.js'
import { parseWhere } from './where.js'

/** What one trace wants to see. Throws a UserError for a bad filter or condition. */
export class Selector {
  /** Whether it follows one client or user. */
  readonly personal: boolean
  readonly problems: boolean
  readonly packets: boolean
  readonly where: ((payload: string) => boolean) | undefined
  readonly filters: string[]
  private readonly trie = new Trie<true>()
  private readonly found: true[] = []
  /** Their hashes, unless a filter begins with a wildcard. */
  private readonly firstLevels: number[] | undefined
  private fed: { routes: object; any: boolean } | undefined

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
    this.personal = options.client !== undefined || options.user !== undefined
    this.problems = options.problems === true
    this.packets = options.packets === true
    this.where = options.where === undefined ? undefined : parseWhere(options.where)
  }

  wantsTopic(topic: Topic): boolean {
    if (this.filters.length === 0) return true
    // Most topics are turned away by their first level alone.
    if (this.firstLevels !== undefined && !this.firstLevels.includes(topic.levelHash(0))) return false
    return this.trie.match(topic, this.found) > 0
  }

  wantsClient({ clientId, username }: Who): boolean {
    const { client, user } = this.options
    return (client === undefined || client === clientId) && (user === undefined || user === username)
  }

  readonly wantsSession = ({ clientId, identity, connection }: Session): boolean =>
    this.wantsClient({ clientId, username: identity.username ?? connection?.username })

  /** Whether a wanted message could be copied by one of these routes. */
  mayFeed(routes: { source: string }[]): boolean {
    if (this.fed?.routes !== routes) this.fed = { routes, any: routes.some(({ source }) => this.touches(source)) }
    return this.fed.any
  }

  /** For a drop whose topic is not known. */
  mayConcern(session: Session | undefined): boolean {
    if (session === undefined) return !this.personal
    if (!this.wantsSession(session)) return false
    return this.filters.length === 0 || [...session.subscriptions.values()].some(({ filter }) => this.touches(filter))
  }

  /** For all that is not a live message. `who` is the client that it is about. */
  wants(facts: Facts, who: Who): boolean {
    if (!this.wantsClient(who) || (this.problems && !isProblem(facts))) return false
    const subject = 'topic' in facts ? facts.topic : 'filter' in facts ? facts.filter : undefined
    // Filters and conditions ask about messages, so comings and goings show only for a client that was named.
    if (subject === undefined) return this.personal || (this.filters.length === 0 && this.where === undefined)
    if (this.where !== undefined && !(facts.type === 'message' ? this.passes(facts) : this.personal)) return false
    const bare = subject.replace(/^(\$local\/)?(\$queue\/|\$share\/[^/]+\/)?/, '')
    return this.touches(bare)
  }

  private touches(other: string): boolean {
    return this.filters.length === 0 || this.filters.some((filter) => overlaps(filter, other))
  }

  private passes({ payload, encoding }: { payload?: string; encoding?: string }): boolean {
    return payload !== undefined && encoding === undefined && this.where?.(payload) === true
  }
}
