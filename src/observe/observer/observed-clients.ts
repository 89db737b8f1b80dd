import type { QoS } from '../../mqtt/packet.js'
import { parseRequestedFilter } from '../../topics/filter.js'
import { Trie } from '../../topics/trie.js'
import type { FilterView, Subscriber } from '../subscribers.js'
import type { Connected, Disconnected, Stamp } from '../trace/lines.js'
import { Rate } from './rate.js'

/** Past this, the client that has been away longest is forgotten. */
const MAX_AWAY = 50_000

export interface ObservedSubscription extends Subscriber {
  session: ObservedClient
  requested: string
  filter: string
}

interface ObservedFilter extends FilterView {
  subscriptions: ObservedSubscription[]
}

/** What the events have shown of one client id. */
export class ObservedClient {
  username: string | undefined
  /** Its last connect. Missing if it connected before the events begin. */
  connect: Connected | undefined
  connection: { openedAt: number; address?: string } | undefined
  /** False once it has left and its session has ended. It is then kept only for `lastDisconnect`. */
  hasSession = true
  lastDisconnect: (Disconnected & Stamp) | undefined
  lastActiveAt: number
  readonly subscriptions = new Map<string, ObservedSubscription>()
  readonly published = new Rate()
  delivered = 0
  dropped = 0
  queued = 0
  inflight = 0

  constructor(
    readonly clientId: string,
    readonly createdAt: number,
  ) {
    this.lastActiveAt = createdAt
  }

  get online(): boolean {
    return this.connection !== undefined
  }

  get persistent(): boolean {
    return this.connect !== undefined && this.connect.expiry !== 0
  }
}

/** The clients and subscriptions that events have shown. */
export class ObservedClients {
  readonly byId = new Map<string, ObservedClient>()
  readonly trie = new Trie<ObservedFilter>()
  online = 0
  subscriptionCount = 0
  private readonly away = new Set<ObservedClient>()

  sessionOf(clientId: string): ObservedClient | undefined {
    const client = this.byId.get(clientId)
    return client?.hasSession ? client : undefined
  }

  *sessions(): Generator<ObservedClient> {
    for (const client of this.byId.values()) if (client.hasSession) yield client
  }

  /** The client, which is taken to be offline if it is new. */
  ensure(clientId: string, at: number): ObservedClient {
    const known = this.byId.get(clientId)
    if (known !== undefined) return known
    const client = new ObservedClient(clientId, at)
    this.byId.set(clientId, client)
    this.goAway(client)
    return client
  }

  /** For an event that only a connected client causes. Its connect may be older than the events. */
  active(who: { clientId?: string; username?: string; address?: string }, at: number): ObservedClient {
    const client = this.ensure(who.clientId ?? '', at)
    client.lastActiveAt = at
    client.username ??= who.username
    if (!client.online && client.lastDisconnect === undefined) this.open(client, who.address, at)
    return client
  }

  connected(facts: Connected, at: number): ObservedClient {
    const client = this.ensure(facts.clientId ?? '', at)
    if (!facts.resumed) this.clearSession(client)
    Object.assign(client, { connect: facts, username: facts.username, lastActiveAt: at })
    this.open(client, facts.address, at)
    return client
  }

  disconnected(line: Disconnected & Stamp, at: number): void {
    const client = this.ensure(line.clientId ?? '', at)
    client.lastDisconnect = line
    // A proxy may see the old connection of a client close after its new one has opened.
    const { address } = client.connection ?? line
    if (address !== undefined && line.address !== undefined && address !== line.address) return
    client.queued = line.waiting
    this.close(client)
  }

  /** No connection outlives its broker. */
  closeAll(): void {
    for (const client of this.byId.values()) if (client.online) this.close(client)
  }

  sessionEnded(clientId: string): void {
    const client = this.byId.get(clientId)
    if (client === undefined) return
    this.clearSession(client)
    client.hasSession = client.online
  }

  subscribe(session: ObservedClient, requested: string, qos: QoS): void {
    const parsed = parseRequestedFilter(requested)
    if (typeof parsed === 'string') return
    const { filter, group } = parsed
    const subscription = { session, requested, filter, qos, group }
    this.unsubscribe(session, requested)
    session.subscriptions.set(requested, subscription)
    this.trie.ensure(filter, () => ({ filter, subscriptions: [] })).subscriptions.push(subscription)
    this.subscriptionCount++
  }

  unsubscribe(session: ObservedClient, requested: string): void {
    const subscription = session.subscriptions.get(requested)
    if (subscription === undefined) return
    const { subscriptions } = this.trie.get(subscription.filter) as ObservedFilter
    subscriptions.splice(subscriptions.indexOf(subscription), 1)
    if (subscriptions.length === 0) this.trie.delete(subscription.filter)
    session.subscriptions.delete(requested)
    this.subscriptionCount--
  }

  private open(client: ObservedClient, address: string | undefined, at: number): void {
    if (!client.online) this.online++
    client.connection = { openedAt: at, address }
    client.hasSession = true
    this.away.delete(client)
  }

  private close(client: ObservedClient): void {
    if (client.online) this.online--
    client.connection = undefined
    client.inflight = 0
    if (!client.persistent && (client.connect !== undefined || client.queued === 0)) this.sessionEnded(client.clientId)
    this.goAway(client)
  }

  private goAway(client: ObservedClient): void {
    if (this.away.add(client).size <= MAX_AWAY) return
    // Several go at once, because each new iterator has to skip the deleted entries.
    for (const oldest of this.away) {
      if (this.away.size <= 0.9 * MAX_AWAY) return
      this.clearSession(oldest)
      this.away.delete(oldest)
      this.byId.delete(oldest.clientId)
    }
  }

  private clearSession(client: ObservedClient): void {
    for (const requested of client.subscriptions.keys()) this.unsubscribe(client, requested)
    client.queued = 0
  }
}
