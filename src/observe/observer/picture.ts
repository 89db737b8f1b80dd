import type { Present, RetainedState } from '../doctor/present.js'
import { Coverage } from '../source/coverage.js'
import type { SummaryLine } from '../source/event-source.js'
import { isExpected } from '../source/line-filter.js'
import type { DeliveryFacts, DeliveryView, MessageFacts } from '../trace/lines.js'
import { ObservedClients } from './observed-clients.js'
import { ObservedTopics } from './observed-topics.js'
import { Traffic } from './traffic.js'

/** The clients, subscriptions, topics and traffic that a stream of events has shown, in bounded memory. */
export class Picture {
  readonly clients = new ObservedClients()
  readonly topics = new ObservedTopics()
  readonly traffic = new Traffic()
  readonly coverage = new Coverage()
  /** The times of the first and the latest event, or 0. */
  firstAt = 0
  lastAt = 0
  private lastTime = ''
  private at = 0

  take(line: SummaryLine): void {
    if (!('time' in line)) return
    if (line.type === 'gap') return this.coverage.add(line)
    const at = this.timeOf(line.time)
    const { clients } = this
    const { online } = clients
    if (line.type === 'message') this.takeMessage(line, at, line.count)
    else if (line.type === 'delivery') this.takeLaterFate(line, at)
    else if (line.type === 'connected') clients.connected(line, at)
    else if (line.type === 'disconnected') clients.disconnected(line, at)
    else if (line.type === 'subscribed') clients.subscribe(clients.active(line, at), line.filter, line.qos ?? 0)
    else if (line.type === 'unsubscribed') clients.unsubscribe(clients.ensure(line.clientId ?? '', at), line.filter)
    else if (line.type === 'session-ended') clients.sessionEnded(line.clientId ?? '')
    else if (line.type === 'broker-started' || line.type === 'broker-stopped') clients.closeAll()
    if (clients.online !== online) this.traffic.setClients(clients.online, at)
  }

  /** For doctor. */
  present(now: number): Present {
    const { clients, topics } = this
    return {
      now,
      clients: clients.online,
      filters: clients.trie,
      connectionOf: (clientId) => clients.byId.get(clientId)?.connection,
      sessionOf: (clientId) => clients.sessionOf(clientId),
      losesQos0: (clientId) => clients.byId.get(clientId)?.hasSession !== false,
      topics: () => topics.byName.values(),
      topicNamed: (name) => topics.byName.get(name),
      retained: () => this.retained(),
    }
  }

  private *retained(): Generator<RetainedState | undefined> {
    for (const { name, retained } of this.topics.byName.values()) {
      const { payload, preview, encoding } = retained?.content ?? {}
      const bytes = (): Buffer => Buffer.from(payload ?? preview ?? '', encoding)
      yield retained && { topic: name, payload: bytes(), origin: retained.from, receivedAt: retained.at }
    }
  }

  /** Neighbouring lines mostly have the same time, and parsing it is not cheap. */
  private timeOf(time: string): number {
    if (time === this.lastTime) return this.at
    this.lastTime = time
    this.at = Date.parse(time)
    this.firstAt ||= this.at
    this.lastAt = Math.max(this.lastAt, this.at)
    return this.at
  }

  private takeMessage(line: MessageFacts, at: number, count = 1): void {
    const { from, outcome, size } = line
    const { traffic } = this
    if (line.parent === undefined && from.kind !== 'system') {
      traffic.count('received', at, size, count)
      if (from.kind === 'client' && from.clientId !== undefined) this.clients.active(from, at).published.add(at, count)
    }
    if (outcome === 'denied' || outcome === 'dropped') return traffic.count('dropped', at, 0, count)
    if (outcome === 'no-subscribers') traffic.totals.unmatched += count
    this.topics.take(line, at, count)
    for (const delivery of line.deliveries) this.takeFate(delivery, at, size)
  }

  private takeFate({ clientId, outcome, code, qos }: DeliveryView, at: number, size: number): void {
    if (outcome === 'queued') this.clients.ensure(clientId, at).queued++
    else if (outcome !== 'sent') this.countDrop(clientId, code, at)
    else {
      const client = this.clients.ensure(clientId, at)
      if (!client.online) this.clients.active({ clientId }, at)
      client.delivered++
      if (qos !== 0) client.inflight++
      this.traffic.count('sent', at, size)
    }
  }

  private takeLaterFate({ clientId, outcome, code, count }: DeliveryFacts, at: number): void {
    const client = this.clients.ensure(clientId, at)
    if (outcome === 'acknowledged') {
      client.inflight = Math.max(0, client.inflight - 1)
      client.lastActiveAt = at
    } else if (outcome === 'queued') client.queued++
    else {
      client.queued = Math.max(0, client.queued - (count ?? 1))
      if (outcome !== 'sent') return this.countDrop(clientId, code, at, count)
      client.delivered++
      this.traffic.count('sent', at)
    }
  }

  private countDrop(clientId: string, code: DeliveryView['code'], at: number, count = 1): void {
    if (isExpected(code)) return
    this.clients.ensure(clientId, at).dropped += count
    this.traffic.count('dropped', at, 0, count)
  }
}
