import type { Access, Permits } from '../../auth/access.js'
import {
  type Broker,
  type FilterSubscribers,
  NO_PERMITS,
  type Session,
  type Subscription,
  whyRevoked,
} from '../../broker/index.js'
import type { Slices } from '../../pacing/slices.js'
import { Topic } from '../../topics/topic.js'

export interface Disconnect {
  clientId: string
  username?: string
  why: string
}

export interface SubscriptionImpact {
  clientId: string
  username?: string
  filter: string
  /** `quiet`: it would get nothing. `reduced`: it would get less. */
  effect: 'quiet' | 'reduced'
  why: string
  /** The new config's line that decides. */
  line?: number
  /** How many of the recorded messages it matches under the running config, and how many it would still get. */
  messages?: Tally
}

export interface Tally {
  before: number
  after: number
}

/** Holds the live sessions against new access rules, and counts the recorded messages that each subscription gets. */
export class SessionImpact {
  readonly disconnects: Disconnect[] = []
  private readonly permits = new Map<Session, Permits>()
  /** Subscribers whose messages need no check share their filter's tally. The others each have their own. */
  private readonly byFilter = new Map<string, Tally>()
  private readonly checked = new Map<string, Map<Subscription, Tally>>()

  constructor(
    private readonly broker: Broker,
    private readonly next: Access,
    private readonly slices: Slices,
  ) {}

  async reviewSessions(): Promise<void> {
    const { broker, next, slices } = this
    for (const session of broker.sessions.owned()) {
      const { identity, clientId, connection } = session
      if (session.deadLetters || session.bridge !== undefined) continue
      const permits = next.permitsOf(identity, clientId)
      const why = connection && whyRevoked(next, broker.access, session, connection.peer)
      if (why !== undefined) this.disconnects.push({ clientId, username: identity.username, why })
      this.permits.set(session, permits ?? NO_PERMITS)
      await slices.each(session.subscriptions.values(), (subscription) => this.review(subscription))
      if (slices.due()) await slices.pause()
    }
  }

  /** The tallies that a message on this topic counts in, under one of the two configs. */
  talliesOf(name: string, side: keyof Tally): Tally[] {
    const topic = Topic.of(name)
    return this.broker.subscriptions.trie.matching(topic).flatMap((subscribers) => {
      const own = [...(this.checked.get(subscribers.filter) ?? [])]
        .filter(([{ session }]) => (side === 'before' ? session.permits : this.permits.get(session))?.mayReceive(topic))
        .map(([, tally]) => tally)
      return [this.tallyOf(subscribers), ...own]
    })
  }

  /** Call it once the tallies are counted. */
  async subscriptions(): Promise<SubscriptionImpact[]> {
    const found: SubscriptionImpact[] = []
    for (const { subscriptions } of this.permits.keys())
      await this.slices.each(subscriptions.values(), (subscription) => {
        const impact = this.impactOn(subscription)
        if (impact) found.push(impact)
      })
    return [...found.filter(({ effect }) => effect === 'quiet'), ...found.filter(({ effect }) => effect !== 'quiet')]
  }

  private tallyOf({ filter }: FilterSubscribers): Tally {
    const tally = this.byFilter.get(filter) ?? { before: 0, after: 0 }
    this.byFilter.set(filter, tally)
    return tally
  }

  private verdictOn({ session, filter, trusted }: Subscription): ReturnType<Permits['judgeFilter']> | undefined {
    return trusted ? undefined : this.permits.get(session)?.judgeFilter(filter)
  }

  private review(subscription: Subscription): void {
    const verdict = this.verdictOn(subscription)
    if (!verdict || (verdict.allowed && !verdict.partly && !subscription.guarded)) return
    const own = this.checked.get(subscription.filter) ?? new Map()
    this.checked.set(subscription.filter, own.set(subscription, { before: 0, after: 0 }))
  }

  private impactOn(subscription: Subscription): SubscriptionImpact | undefined {
    const { session, filter, requested, guarded, revoked } = subscription
    const verdict = this.verdictOn(subscription)
    const shared = this.byFilter.get(filter)
    const tally = this.checked.get(filter)?.get(subscription) ?? shared
    const messages = tally && tally.before > 0 ? tally : undefined
    const lostRecorded = messages !== undefined && messages.after < messages.before
    const refused = verdict?.allowed === false && !revoked
    const narrowed = verdict?.partly === true && !guarded
    if (!refused && !narrowed && !lostRecorded) return undefined
    const byPermits = verdict && (refused || narrowed || (shared && shared.after >= shared.before))
    return {
      clientId: session.clientId,
      username: session.identity.username,
      filter: requested,
      effect: (messages ? messages.after === 0 : refused) ? 'quiet' : 'reduced',
      why: byPermits ? verdict.why : 'publishes that it matches would be denied, or no longer copied',
      line: byPermits ? (verdict.rule ?? verdict.nearest)?.line : undefined,
      messages,
    }
  }
}
