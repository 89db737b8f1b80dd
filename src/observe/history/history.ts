import type { Broker } from '../../broker/broker.js'
import { describeReason } from '../../broker/dead-letters/model.js'
import { DROPS } from '../../broker/drops.js'
import { type Drop, Signal } from '../../broker/events.js'
import type { Message } from '../../broker/message.js'
import { VALUE_BYTES } from '../../broker/recent-topics.js'
import type { TransportFault } from '../../transport/fault.js'
import { describePayload } from '../trace/content.js'
import { causeOf, describeMiss, idOf, outcomeOf } from '../trace/describe.js'
import {
  type ClientFacts,
  type Connected,
  type DeadLettered,
  type DeliveryFacts,
  type Disconnected,
  isOrdinaryEnding,
  type MessageFacts,
  type Refused,
  type SessionEnded,
  type SubscriptionFacts,
  type Who,
  type WillFacts,
} from '../trace/lines.js'
import { connectFacts, disconnectFacts, hostOf, whoIs, whoOwns } from './facts.js'
import { NOTES_A_CLIENT, type Note, Shelf } from './shelf.js'

/** Names and topics may be 64 KiB long. */
const MAX_TEXT = 512
/** Links that fall this close together fell for one reason. */
const WAVE_MS = 5000
const NAMES_A_WAVE = 6
const REASON_NUMBERS = new Map(Object.keys(DROPS).map((reason, index) => [reason, index]))
const ANY_TOPIC = -1

export interface Recorded {
  broker: Broker
  transportFaults: Signal<[fault: TransportFault]>
  monitor: { worstLagMs: number }
}

/** `username` is the subscriber's. */
export type Miss = DeliveryFacts & Who
export type PastFacts = ClientFacts | MessageFacts | Miss

/** What went on lately: always on, and bounded. Each kind has a shelf, so that a flood of one spares the others. */
export class History {
  /** Each event of a client's life, as it is noted. */
  readonly happened = new Signal<[facts: ClientFacts]>()
  readonly connects = new Shelf<Connected>(4096)
  readonly departures = new Shelf<Disconnected>(12_000)
  /** Connections that the broker ended. */
  readonly cuts = new Shelf<Disconnected>(4096)
  readonly refusals = new Shelf<Refused>(2048)
  readonly refusedFilters = new Shelf<SubscriptionFacts>(2048)
  readonly ends = new Shelf<WillFacts | SessionEnded | DeadLettered>(4096)
  /** Publishes that reached nobody, by publisher. */
  readonly failures = new Shelf<MessageFacts>(4096)
  /** Drops on the way to one subscriber, by subscriber. */
  readonly misses = new Shelf<Miss>(4096)
  private wave = { startedAt: 0, fallen: { count: 0, clientIds: [] as string[] } }

  constructor(private readonly hub: Recorded) {}

  start(): void {
    const { broker, transportFaults } = this.hub
    const { events } = broker
    events.connected.on((connection, session, resumed) => {
      this.note(this.connects, connectFacts(connection, session, resumed), hostOf(connection.origin.address))
    })
    events.disconnected.on((connection, session, end) => {
      const facts = disconnectFacts(broker, connection, session, end)
      if (end.code === 'keepalive-timeout' || end.code === 'connection-lost') this.noteFall(facts)
      const suspect = end.code === 'connection-lost' && facts.lastSent?.justBefore ? facts.lastSent.topic : ''
      const key = `${end.code} ${hostOf(facts.address)} ${suspect}`
      this.note(isOrdinaryEnding(end.code) ? this.departures : this.cuts, facts, key)
    })
    events.refused.on((connection, { code, why }) => {
      // A port check, or a load balancer's probe.
      if (code === 'shutdown' || (connection.bytesReceived === 0 && code === 'connection-lost')) return
      this.refused({ type: 'refused', ...whoIs(connection), code, reason: why, listener: connection.peer.listener })
    })
    transportFaults.on(({ code, why, address, listener }) => {
      this.refused({ type: 'refused', address: address || undefined, code, reason: why, listener })
    })
    events.subscribeRefused.on((session, filter, { why }) => {
      this.note(this.refusedFilters, { type: 'subscription-refused', ...whoOwns(session), filter, reason: why }, filter)
    })
    events.willFired.on(({ origin: { clientId, username, address }, topic, retain }, reason) => {
      const facts: WillFacts = { type: 'will', clientId, username, address, topic: topic.toString(), retain, reason }
      this.note(this.ends, facts, topic.hash)
    })
    events.sessionEnded.on((session, code) => {
      if (session.stored) this.note(this.ends, { type: 'session-ended', ...whoOwns(session), code }, code)
    })
    events.deadLettered.on((info, messages, message) => {
      const { clientId, reason: code } = info
      const topic = message?.topic.toString()
      this.note(
        this.ends,
        { type: 'dead-letter', clientId: clientId || undefined, code, reason: describeReason(info), messages, topic },
        `dead ${code}`,
      )
    })
    events.dropped.on((drop) => this.dropped(drop))
  }

  /** Every note that was added to since then, in no order. */
  since(at: number): Note<PastFacts>[] {
    const { connects, departures, cuts, refusals, refusedFilters, ends, failures, misses } = this
    const shelves = [connects, departures, cuts, refusals, refusedFilters, ends, failures, misses]
    return shelves.flatMap((shelf): Note<PastFacts>[] => shelf.since(at))
  }

  lastDisconnect(clientId: string): Note<Disconnected> | undefined {
    const notes = [...this.departures.of(clip(clientId)), ...this.cuts.of(clip(clientId))]
    return notes.sort((one, other) => one.lastAt - other.lastAt).at(-1)
  }

  private refused(facts: Refused): void {
    this.note(this.refusals, facts, `${facts.code} ${facts.username} ${hostOf(facts.address)} ${facts.reason}`)
  }

  /** All who fall together share one list, so the first of them also learns of the last. */
  private noteFall(facts: Disconnected): void {
    const { now } = this.hub.broker.turn
    if (now - this.wave.startedAt > WAVE_MS) this.wave = { startedAt: now, fallen: { count: 0, clientIds: [] } }
    const { fallen } = this.wave
    const clientId = clip(facts.clientId ?? '')
    if (!fallen.clientIds.includes(clientId) && ++fallen.count <= NAMES_A_WAVE) fallen.clientIds.push(clientId)
    facts.lagMs = this.hub.monitor.worstLagMs
    facts.fellWith = fallen
  }

  private note<Facts extends ClientFacts>(shelf: Shelf<Facts>, facts: Facts, what: string | number): void {
    const { turn } = this.hub.broker
    turn.begin()
    this.happened.emit(facts)
    const client = clip(facts.clientId ?? hostOf(facts.address))
    const key = typeof what === 'string' ? clip(what) : what
    const note = shelf.repeat(client, key, turn.wall)
    if (note === undefined) this.shelve(shelf, client, key, facts, facts, 1)
    else note.facts = clipped(facts)
  }

  /** May run for every message of a flood, so a repeat costs two look-ups and makes nothing. */
  private dropped(drop: Drop): void {
    const { session, message, reason, count } = drop
    const { turn, config } = this.hub.broker
    const client = clip(session?.clientId ?? message?.origin.clientId ?? '')
    const shelf = session === undefined && message !== undefined ? this.failures : this.misses
    const number = REASON_NUMBERS.get(reason) as number
    let key = ((message?.topic.hash ?? 0) >> 6) * 64 + number
    if (shelf.repeat(client, key, turn.wall, count)) return
    // Past a few topics at a time, the rest are counted together under the first of them.
    if (isBusy(shelf.of(client), turn.wall)) {
      key = ANY_TOPIC - number
      if (shelf.repeat(client, key, turn.wall, count)) return
    }
    if (session !== undefined || message === undefined) {
      const who = session ? whoOwns(session) : {}
      this.shelve(this.misses, client, key, { ...who, ...describeMiss(drop, session, config.name) }, who, count)
    } else {
      this.shelve(this.failures, client, key, failureFacts(drop, message, config.name), message.origin, count)
    }
  }

  private shelve<Facts extends object>(
    shelf: Shelf<Facts>,
    client: string,
    key: string | number,
    facts: Facts,
    { username, address }: Who,
    count: number,
  ): void {
    const { wall } = this.hub.broker.turn
    // Before a login, the user name is only a claim.
    const source = 'listener' in facts ? hostOf(address) : clip(`${hostOf(address)} ${username}`)
    shelf.add({ facts: clipped(facts), count, firstAt: wall, lastAt: wall, key, client, source })
  }
}

/** Whether the note stands for several topics, of which its facts name one. */
export const coversManyTopics = ({ key }: Note<unknown>): boolean => typeof key === 'number' && key <= ANY_TOPIC

/** Whether half of a client's notes began in the last minute. */
function isBusy(notes: readonly Note<unknown>[], wall: number): boolean {
  return notes.length >= NOTES_A_CLIENT / 2 && wall - notes[notes.length - NOTES_A_CLIENT / 2].firstAt < 60_000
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

/** Through a buffer, because a slice of a string keeps all of it alive. */
export const clip = (text: string): string =>
  text.length <= MAX_TEXT ? text : `${Buffer.from(text.slice(0, MAX_TEXT - 1))}…`

function clipped<Facts extends object>(facts: Facts): Facts {
  const long = Object.entries(facts).filter(([, value]) => typeof value === 'string' && value.length > MAX_TEXT)
  return long.length === 0 ? facts : { ...facts, ...Object.fromEntries(long.map(([name, text]) => [name, clip(text)])) }
}
