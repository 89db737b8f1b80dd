import type { DropCount, SummaryLine } from '../source/event-source.js'
import { clip, clipped, hostOf } from '../trace/facts.js'
import { FellTogether } from '../trace/fell-together.js'
import {
  type ClientRef,
  type Connected,
  type Disconnected,
  isOrdinaryEnding,
  type Refused,
  type SessionEnded,
  type Stamp,
  type SubscriptionFacts,
  type WillFacts,
} from '../trace/lines.js'
import { BoundedHistory, MAX_ENTRIES_PER_CLIENT } from './bounded-history.js'

const CAPACITY = 8192
const TAKEOVER_PAUSE_MS = 5 * 60_000

/**
 * The events of one run of doctor, with repeats merged. Each kind is bounded separately, so a flood of one kind cannot
 * evict the others.
 */
export class EventDigest {
  /** Only of clients that were refused before, or that ask to resume a session with no expiry. */
  readonly connects = new BoundedHistory<Connected>(CAPACITY)
  /** Connections that broke right after a message was sent. */
  readonly hangUps = new BoundedHistory<Disconnected>(CAPACITY)
  /** Connections that the broker ended. */
  readonly cuts = new BoundedHistory<Disconnected>(CAPACITY)
  readonly takeovers = new BoundedHistory<Disconnected>(CAPACITY, TAKEOVER_PAUSE_MS)
  readonly refusals = new BoundedHistory<Refused>(CAPACITY)
  readonly refusedFilters = new BoundedHistory<SubscriptionFacts>(CAPACITY)
  readonly ends = new BoundedHistory<WillFacts | SessionEnded>(CAPACITY)
  /** Publishes that reached nobody, by publisher. */
  readonly failures = new BoundedHistory<DropCount>(CAPACITY)
  /** Drops on the way to one subscriber, by subscriber. */
  readonly misses = new BoundedHistory<DropCount>(CAPACITY)
  private readonly fellTogether = new FellTogether()

  /** Whether so many clients had problems that some were left out. */
  get overflowed(): boolean {
    const { cuts, refusals, refusedFilters, failures, misses } = this
    return [cuts, refusals, refusedFilters, failures, misses].some(({ overflowed }) => overflowed)
  }

  take(line: SummaryLine, at: number): void {
    switch (line.type) {
      case 'connected':
        if (this.matters(line)) record(this.connects, line, hostOf(line.address), at)
        return
      case 'disconnected':
        return this.takeDisconnect({ ...line }, at)
      case 'refused':
        return record(this.refusals, line, `${line.code} ${line.username} ${hostOf(line.address)} ${line.reason}`, at)
      case 'subscription-refused':
        return record(this.refusedFilters, line, line.filter, at)
      case 'will':
        return record(this.ends, line, `will ${line.topic}`, at)
      case 'session-ended':
        return record(this.ends, line, line.code, at)
      case 'drops':
        return this.takeDrops(line, line.lastTime === undefined ? at : Date.parse(line.lastTime))
    }
  }

  private matters({ clientId = '', cleanStart, expiry }: Connected): boolean {
    return (!cleanStart && expiry === 0) || this.connects.of(clientId).length + this.refusals.of(clientId).length > 0
  }

  private takeDisconnect(line: Disconnected & Stamp, at: number): void {
    const { code, address, lastSent } = line
    this.fellTogether.mark(line, at)
    if (code === 'taken-over') record(this.takeovers, line, hostOf(address), at)
    else if (!isOrdinaryEnding(code)) record(this.cuts, line, `${code} ${hostOf(address)}`, at)
    else if (code === 'connection-lost' && lastSent?.justBefore) record(this.hangUps, line, lastSent.topic ?? '', at)
  }

  /** When a client's drops span many topics, further topics are counted in one entry. */
  private takeDrops(line: DropCount & Stamp, at: number): void {
    const store = line.side === 'publisher' ? this.failures : this.misses
    const entries = store.of(line.clientId ?? hostOf(line.address))
    const key = `${line.code} ${line.topic}`
    const isOneMore = entries.length >= MAX_ENTRIES_PER_CLIENT / 2 && !entries.some((entry) => entry.key === key)
    if (line.manyTopics || isOneMore) record(store, { ...line, manyTopics: true }, `${line.code}`, at)
    else record(store, line, key, at)
  }
}

function record<Facts extends ClientRef>(
  store: BoundedHistory<Facts>,
  line: Facts & Stamp,
  what: string,
  lastAt: number,
): void {
  const [facts, key] = [clipped(line), clip(what)]
  const { clientId, username, address, count = 1, firstTime } = facts
  const client = clientId ?? hostOf(address)
  const entry = store.repeat(client, key, lastAt, count)
  if (entry !== undefined) return void Object.assign(entry, { facts })
  // Before a login, the user name is unverified.
  const source = 'listener' in facts ? hostOf(address) : `${hostOf(address)} ${username}`
  store.add({ facts, count, firstAt: firstTime ? Date.parse(firstTime) : lastAt, lastAt, key, client, source })
}
