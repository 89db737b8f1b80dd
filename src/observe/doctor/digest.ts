import { BoundedHistory } from '../history/bounded-history.js'
import { hostOf } from '../history/facts.js'
import { FellTogether } from '../history/fell-together.js'
import type { DropCount, SummaryLine } from '../source/event-source.js'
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

/**
 * The events of one run of doctor, with repeats merged. Each kind is bounded separately, so a flood of one kind cannot
 * evict the others.
 */
export class EventDigest {
  readonly connects = new BoundedHistory<Connected>(4096)
  readonly departures = new BoundedHistory<Disconnected>(12_000)
  /** Connections that the broker ended. */
  readonly cuts = new BoundedHistory<Disconnected>(4096)
  readonly refusals = new BoundedHistory<Refused>(2048)
  readonly refusedFilters = new BoundedHistory<SubscriptionFacts>(2048)
  readonly ends = new BoundedHistory<WillFacts | SessionEnded>(4096)
  /** Publishes that reached nobody, by publisher. */
  readonly failures = new BoundedHistory<DropCount>(4096)
  /** Drops on the way to one subscriber, by subscriber. */
  readonly misses = new BoundedHistory<DropCount>(4096)
  private readonly fellTogether = new FellTogether()

  take(line: SummaryLine, at: number): void {
    switch (line.type) {
      case 'connected':
        return record(this.connects, line, hostOf(line.address), at)
      case 'disconnected': {
        const suspect = line.code === 'connection-lost' && line.lastSent?.justBefore ? line.lastSent.topic : ''
        const key = `${line.code} ${hostOf(line.address)} ${suspect}`
        const facts = { ...line }
        this.fellTogether.mark(facts, at)
        return record(isOrdinaryEnding(line.code) ? this.departures : this.cuts, facts, key, at)
      }
      case 'refused':
        return record(this.refusals, line, `${line.code} ${line.username} ${hostOf(line.address)} ${line.reason}`, at)
      case 'subscription-refused':
        return record(this.refusedFilters, line, line.filter, at)
      case 'will':
        return record(this.ends, line, `will ${line.topic}`, at)
      case 'session-ended':
        return record(this.ends, line, line.code, at)
      case 'drops': {
        const store = line.side === 'publisher' ? this.failures : this.misses
        const key = `${line.code} ${line.manyTopics ?? line.topic}`
        return record(store, line, key, line.lastTime === undefined ? at : Date.parse(line.lastTime))
      }
    }
  }
}

function record<Facts extends ClientRef>(
  store: BoundedHistory<Facts>,
  facts: Facts & Stamp,
  key: string,
  lastAt: number,
): void {
  const { clientId, username, address, count = 1, firstTime } = facts
  const client = clientId ?? hostOf(address)
  const entry = store.repeat(client, key, lastAt, count)
  if (entry !== undefined) return void Object.assign(entry, { facts })
  // Before a login, the user name is unverified.
  const source = 'listener' in facts ? hostOf(address) : `${hostOf(address)} ${username}`
  store.add({ facts, count, firstAt: firstTime ? Date.parse(firstTime) : lastAt, lastAt, key, client, source })
}
