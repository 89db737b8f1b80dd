import { parseRequestedFilter } from '../../topics/filter.js'
import type { Topic } from '../../topics/topic.js'
import { Trie } from '../../topics/trie.js'
import { type WatchedConnection, WatchedSession, type WatchedSubscription } from './watched.js'

/** Past this, the session that has been offline longest is forgotten. */
const MAX_OFFLINE = 20_000
/** Further subscriptions are not kept, so their deliveries are seen but not expected. */
const MAX_SUBSCRIPTIONS = 200_000

/** The sessions and subscriptions that the proxy has seen the broker accept. */
export class WatchedSessions {
  private readonly byId = new Map<string, WatchedSession>()
  private readonly offline = new Set<WatchedSession>()
  private readonly trie = new Trie<Set<WatchedSubscription>>()
  private subscriptionCount = 0

  constructor(private readonly onEnded: (session: WatchedSession) => void) {}

  get(clientId: string): WatchedSession | undefined {
    return this.byId.get(clientId)
  }

  open(connection: WatchedConnection, clientId: string, resumed: boolean): WatchedSession {
    const former = this.byId.get(clientId)
    if (former !== undefined && !resumed) this.end(former)
    const session = this.byId.get(clientId) ?? new WatchedSession(clientId)
    this.byId.set(clientId, session)
    this.offline.delete(session)
    session.connection = connection
    return session
  }

  close(session: WatchedSession, persistent: boolean): void {
    session.connection = undefined
    if (!persistent) return this.end(session)
    if (this.offline.add(session).size <= MAX_OFFLINE) return
    // Several go at once, because each new iterator has to skip the deleted entries.
    for (const oldest of this.offline) {
      if (this.offline.size <= 0.9 * MAX_OFFLINE) return
      this.end(oldest)
    }
  }

  subscribe(options: Omit<WatchedSubscription, 'filter' | 'shared'>): void {
    const { session, requested } = options
    const parsed = parseRequestedFilter(requested)
    this.unsubscribe(session, requested)
    if (typeof parsed === 'string' || this.subscriptionCount >= MAX_SUBSCRIPTIONS) return
    const subscription = { ...options, filter: parsed.filter, shared: parsed.group !== undefined }
    session.subscriptions.set(requested, subscription)
    this.trie.ensure(parsed.filter, () => new Set()).add(subscription)
    this.subscriptionCount++
  }

  unsubscribe(session: WatchedSession, requested: string): void {
    const subscription = session.subscriptions.get(requested)
    if (subscription === undefined) return
    const others = this.trie.get(subscription.filter)
    others?.delete(subscription)
    if (others?.size === 0) this.trie.delete(subscription.filter)
    session.subscriptions.delete(requested)
    this.subscriptionCount--
  }

  matching(topic: Topic): Set<WatchedSubscription>[] {
    return this.trie.matching(topic)
  }

  private end(session: WatchedSession): void {
    for (const requested of session.subscriptions.keys()) this.unsubscribe(session, requested)
    this.byId.delete(session.clientId)
    this.offline.delete(session)
    this.onEnded(session)
  }
}
