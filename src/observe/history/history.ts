import { type Broker, type Drop, VALUE_BYTES } from '../../broker/index.js'
import { describeReason } from '../../broker/model/dead-letter.js'
import { DROPS } from '../../broker/model/drops.js'
import type { Message } from '../../broker/model/message.js'
import { Signal } from '../../broker/ports/signal.js'
import type { TransportFault } from '../../transport/fault.js'
import { describePayload } from '../trace/content.js'
import { causeOf, describeMiss, idOf, outcomeOf } from '../trace/describe.js'
import {
  type BrokerFacts,
  type ClientFacts,
  type ClientRef,
  type Connected,
  type DeadLettered,
  type DeliveryFacts,
  type Disconnected,
  isOrdinaryEnding,
  type MessageFacts,
  type Refused,
  type SessionEnded,
  type SubscriptionFacts,
  type WillFacts,
} from '../trace/lines.js'
import { BoundedHistory, type HistoryEntry, MAX_ENTRIES_PER_CLIENT } from './bounded-history.js'
import {
  clientOfConnection,
  clientOfSession,
  connectFacts,
  disconnectFacts,
  hostOf,
  subscriptionFacts,
} from './facts.js'

/** Names and topics may be 64 KiB long. */
const MAX_TEXT = 512
/** Connections that break within this time probably share a cause. */
const OUTAGE_WINDOW_MS = 5000
const MAX_NAMES_PER_OUTAGE = 6
const REASON_NUMBERS = new Map(Object.keys(DROPS).map((reason, index) => [reason, index]))
const ANY_TOPIC = -1

export interface HistorySources {
  broker: Broker
  transportFaults: Signal<[fault: TransportFault]>
  monitor: { worstLagMs: number }
}

/** `username` is the subscriber's. */
export type DeliveryDrop = DeliveryFacts & ClientRef
export type PastFacts = ClientFacts | MessageFacts | DeliveryDrop

/** Recent events, always recorded. Each kind is bounded separately, so a flood of one kind cannot evict the others. */
export class EventHistory {
  /** Emits each client event as it is recorded. */
  readonly happened = new Signal<[facts: ClientFacts | BrokerFacts]>()
  readonly connects = new BoundedHistory<Connected>(4096)
  readonly departures = new BoundedHistory<Disconnected>(12_000)
  /** Connections that the broker ended. */
  readonly cuts = new BoundedHistory<Disconnected>(4096)
  readonly refusals = new BoundedHistory<Refused>(2048)
  readonly refusedFilters = new BoundedHistory<SubscriptionFacts>(2048)
  readonly ends = new BoundedHistory<WillFacts | SessionEnded | DeadLettered>(4096)
  /** Publishes that reached nobody, by publisher. */
  readonly failures = new BoundedHistory<MessageFacts>(4096)
  /** Drops on the way to one subscriber, by subscriber. */
  readonly misses = new BoundedHistory<DeliveryDrop>(4096)
  private outage = { startedAt: 0, affected: { count: 0, clientIds: [] as string[] } }

  constructor(private readonly sources: HistorySources) {}

  start(): void {
    const { broker, transportFaults } = this.sources
    const { events } = broker
    events.connected.on((connection, session, resumed) => {
      this.record(this.connects, connectFacts(connection, session, resumed), hostOf(connection.origin.address))
    })
    events.disconnected.on((connection, session, end) => {
      const facts = disconnectFacts(broker, connection, session, end)
      if (end.code === 'keepalive-timeout' || end.code === 'connection-lost') this.addToOutage(facts)
      const suspect = end.code === 'connection-lost' && facts.lastSent?.justBefore ? facts.lastSent.topic : ''
      const key = `${end.code} ${hostOf(facts.address)} ${suspect}`
      this.record(isOrdinaryEnding(end.code) ? this.departures : this.cuts, facts, key)
    })
    events.refused.on((connection, { code, why }) => {
      // A port check, or a load balancer's probe.
      if (code === 'shutdown' || (connection.bytesReceived === 0 && code === 'connection-lost')) return
      this.refused({
        type: 'refused',
        ...clientOfConnection(connection),
        code,
        reason: why,
        listener: connection.peer.listener,
      })
    })
    transportFaults.on(({ code, why, address, listener }) => {
      this.refused({ type: 'refused', address: address || undefined, code, reason: why, listener })
    })
    events.subscribed.on((subscription) => this.happened.emit(subscriptionFacts('subscribed', subscription)))
    events.unsubscribed.on((subscription) => {
      if (!subscription.session.ended) this.happened.emit(subscriptionFacts('unsubscribed', subscription))
    })
    events.subscribeRefused.on((session, filter, { why }) => {
      this.record(
        this.refusedFilters,
        { type: 'subscription-refused', ...clientOfSession(session), filter, reason: why },
        filter,
      )
    })
    events.willFired.on(({ origin: { clientId, username, address }, topic, retain }, reason) => {
      const facts: WillFacts = { type: 'will', clientId, username, address, topic: topic.toString(), retain, reason }
      this.record(this.ends, facts, topic.hash)
    })
    events.sessionEnded.on((session, code) => {
      if (session.stored) this.record(this.ends, { type: 'session-ended', ...clientOfSession(session), code }, code)
    })
    events.deadLettered.on((info, messages, message) => {
      const { clientId, reason: code } = info
      const topic = message?.topic.toString()
      this.record(
        this.ends,
        { type: 'dead-letter', clientId: clientId || undefined, code, reason: describeReason(info), messages, topic },
        `dead ${code}`,
      )
    })
    events.dropped.on((drop) => this.dropped(drop))
  }

  /** Every entry that was updated since that time, unordered. */
  since(at: number): HistoryEntry<PastFacts>[] {
    const { connects, departures, cuts, refusals, refusedFilters, ends, failures, misses } = this
    const stores = [connects, departures, cuts, refusals, refusedFilters, ends, failures, misses]
    return stores.flatMap((store): HistoryEntry<PastFacts>[] => store.since(at))
  }

  lastDisconnect(clientId: string): HistoryEntry<Disconnected> | undefined {
    const entries = [...this.departures.of(clip(clientId)), ...this.cuts.of(clip(clientId))]
    return entries.sort((one, other) => one.lastAt - other.lastAt).at(-1)
  }

  private refused(facts: Refused): void {
    this.record(this.refusals, facts, `${facts.code} ${facts.username} ${hostOf(facts.address)} ${facts.reason}`)
  }

  /** Clients that disconnect together share one list, so the first one's entry also names the last. */
  private addToOutage(facts: Disconnected): void {
    const { now } = this.sources.broker.turn
    if (now - this.outage.startedAt > OUTAGE_WINDOW_MS)
      this.outage = { startedAt: now, affected: { count: 0, clientIds: [] } }
    const { affected } = this.outage
    const clientId = clip(facts.clientId ?? '')
    if (!affected.clientIds.includes(clientId) && ++affected.count <= MAX_NAMES_PER_OUTAGE)
      affected.clientIds.push(clientId)
    facts.lagMs = this.sources.monitor.worstLagMs
    facts.fellWith = affected
  }

  private record<Facts extends ClientFacts>(store: BoundedHistory<Facts>, facts: Facts, what: string | number): void {
    const { turn } = this.sources.broker
    this.happened.emit(facts)
    const client = clip(facts.clientId ?? hostOf(facts.address))
    const key = typeof what === 'string' ? clip(what) : what
    const entry = store.repeat(client, key, turn.wall)
    if (entry === undefined) this.addEntry(store, client, key, facts, facts, 1)
    else entry.facts = clipped(facts)
  }

  /** May run for every message of a flood, so a repeat costs two look-ups and allocates nothing. */
  private dropped(drop: Drop): void {
    const { session, message, reason, count } = drop
    const { turn, config } = this.sources.broker
    const client = clip(session?.clientId ?? message?.origin.clientId ?? '')
    const store = session === undefined && message !== undefined ? this.failures : this.misses
    const number = REASON_NUMBERS.get(reason) as number
    let key = ((message?.topic.hash ?? 0) >> 6) * 64 + number
    if (store.repeat(client, key, turn.wall, count)) return
    // When a client's drops span many topics, further topics are counted in one entry, which names the first.
    if (isBusy(store.of(client), turn.wall)) {
      key = ANY_TOPIC - number
      if (store.repeat(client, key, turn.wall, count)) return
    }
    if (session !== undefined || message === undefined) {
      const who = session ? clientOfSession(session) : {}
      this.addEntry(this.misses, client, key, { ...who, ...describeMiss(drop, session, config.name) }, who, count)
    } else {
      this.addEntry(this.failures, client, key, failureFacts(drop, message, config.name), message.origin, count)
    }
  }

  private addEntry<Facts extends object>(
    store: BoundedHistory<Facts>,
    client: string,
    key: string | number,
    facts: Facts,
    { username, address }: ClientRef,
    count: number,
  ): void {
    const { wall } = this.sources.broker.turn
    // Before a login, the user name is unverified.
    const source = 'listener' in facts ? hostOf(address) : clip(`${hostOf(address)} ${username}`)
    store.add({ facts: clipped(facts), count, firstAt: wall, lastAt: wall, key, client, source })
  }
}

/** Whether the entry counts several topics. Its facts name only the first. */
export const coversManyTopics = ({ key }: HistoryEntry<unknown>): boolean => typeof key === 'number' && key <= ANY_TOPIC

/** Whether half of the entries that a client may have were added in the last minute. */
function isBusy(entries: readonly HistoryEntry<unknown>[], wall: number): boolean {
  return (
    entries.length >= MAX_ENTRIES_PER_CLIENT / 2 &&
    wall - entries[entries.length - MAX_ENTRIES_PER_CLIENT / 2].firstAt < 60_000
  )
}

function failureFacts({ reason, detail }: Drop, message: Message, node: string): MessageFacts {
  return {
    type: 'message',
    id: idOf(node, message),
    topic: message.topic.toString(),
    qos: message.qos,
    retain: message.retain,
    from: clipped(message.origin.toJSON()),
    outcome: outcomeOf(reason),
    ...causeOf(reason, detail),
    deliveries: [],
    ...describePayload(message.payload.subarray(0, VALUE_BYTES), message.payloadSize),
  }
}

/** Copies through a buffer, because a slice of a string keeps the whole string in memory. */
export const clip = (text: string): string =>
  text.length <= MAX_TEXT ? text : `${Buffer.from(text.slice(0, MAX_TEXT - 1))}…`

function clipped<Facts extends object>(facts: Facts): Facts {
  const long = Object.entries(facts).filter(([, value]) => typeof value === 'string' && value.length > MAX_TEXT)
  return long.length === 0 ? facts : { ...facts, ...Object.fromEntries(long.map(([name, text]) => [name, clip(text)])) }
}
