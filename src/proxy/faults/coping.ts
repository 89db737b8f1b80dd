import { connackReason } from '../../client/refusals.js'
import { PUBACK, PUBCOMP, PUBREL } from '../../mqtt/packet.js'
import { isFailure } from '../../mqtt/reasons.js'
import type { PacketSummary } from './packet-summary.js'
import type { Action } from './rules.js'

const MAX_CLIENTS = 10_000
const MAX_FILTERS = 1000
const MAX_WAITS = 1000
/** A message whose answer is younger than this at the end is taken to be on its way. */
const ANSWER_MS = 1000
/** Retries that come sooner are no back-off. */
const AT_ONCE_MS = 100
const GROWTH = 1.5

/** How one client coped with the faults that it was given. */
export interface CopingReport {
  clientId: string
  faults: Partial<Record<Action, number>>
  /** Whether it asked the broker to keep its session. Only then does MQTT require it to resend. */
  keepsSession: boolean
  /** What it did about its QoS 1 and 2 messages whose exchange it never saw finish. */
  unacknowledged: {
    resentWithDup: number
    resentWithoutDup: number
    resentAsNew: number
    resentPubrel: number
    notResent: number
  }
  /** `lost`: the filters that it had when the broker reported a new session. `missing`: those not asked for again. */
  subscriptions: { lost: number; missing: string[] }
  /** `waitsMs`: from the end of a failed connection to its next CONNECT, in a list for each outage. */
  reconnects: { waitsMs: number[][]; backOff: BackOff; cameBack: boolean }
}

/** `unknown`: no outage took two attempts. */
export type BackOff = 'growing' | 'constant' | 'none' | 'unknown'

interface Unacknowledged {
  key: number
  sentAt: number
  /** The number of the connection that last carried it. */
  attempt: number
}

/** Follows one client id across its connections, from the client's side of the faults. */
export class ClientRecord {
  private readonly faults: CopingReport['faults'] = {}
  private readonly counts = { resentWithDup: 0, resentWithoutDup: 0, resentAsNew: 0, resentPubrel: 0, notResent: 0 }
  private readonly unacknowledged = new Map<number, Unacknowledged>()
  /** The packet ids of earlier connections' unacknowledged messages, by key. */
  private leftOver = new Map<number, number[]>()
  /** Its filters, each with the number of the connection that last asked for it. */
  private readonly filters = new Map<string, number>()
  private readonly missing = new Set<string>()
  private lostFilters = 0
  private keepsSession = false
  private attempt = 0
  /** Stands for its current connection. */
  private link: object | undefined = undefined
  private failedAt: number | undefined = undefined
  private inOutage = false
  private readonly waitsMs: number[][] = []
  private waitCount = 0

  constructor(private readonly clientId: string) {}

  get wasStruck(): boolean {
    return Object.keys(this.faults).length > 0
  }

  struck(action: Action): void {
    this.faults[action] = (this.faults[action] ?? 0) + 1
  }

  sent(link: object, { type, packetId = 0, message, connect, decoded }: PacketSummary): void {
    if (connect !== undefined) {
      this.keepsSession = !connect.clean
      this.connecting(link)
    } else if (message !== undefined && message.qos !== 0) this.published(packetId, message)
    else if (type === PUBREL) this.released(packetId)
    else if (decoded?.cmd === 'subscribe') for (const { topic } of decoded.subscriptions) this.subscribed(topic)
    else if (decoded?.cmd === 'unsubscribe') for (const filter of decoded.unsubscriptions) this.filters.delete(filter)
    else if (decoded?.cmd === 'disconnect' && link === this.link) {
      // It left of its own accord, so its next connection is no retry, and owes nothing to this one.
      this.link = undefined
      this.filters.clear()
    }
  }

  received({ type, packetId = 0, decoded }: PacketSummary): void {
    if (decoded?.cmd === 'connack' && connackReason(decoded) === 0) return this.loggedIn(decoded.sessionPresent)
    const refused = decoded?.cmd === 'pubrec' && isFailure(decoded.reasonCode ?? 0)
    if (type === PUBACK || type === PUBCOMP || refused) this.unacknowledged.delete(packetId)
  }

  ended(link: object): void {
    if (link !== this.link) return
    this.link = undefined
    this.failedAt = performance.now()
  }

  report(): CopingReport {
    const { clientId, faults, keepsSession, waitsMs } = this
    const isOver = ({ attempt, sentAt }: Unacknowledged): boolean =>
      attempt < this.attempt || this.link === undefined || performance.now() - sentAt >= ANSWER_MS
    const notResent = this.counts.notResent + [...this.unacknowledged.values()].filter(isOver).length
    return {
      clientId,
      faults,
      keepsSession,
      unacknowledged: { ...this.counts, notResent },
      subscriptions: { lost: this.lostFilters, missing: [...this.missing] },
      reconnects: { waitsMs, backOff: backOffOf(waitsMs), cameBack: this.failedAt === undefined && !this.inOutage },
    }
  }

  private connecting(link: object): void {
    // A client may open its new connection before it closes the old one.
    if (this.link !== undefined) this.ended(this.link)
    if (this.failedAt !== undefined && this.waitCount++ < MAX_WAITS) {
      if (!this.inOutage) this.waitsMs.push([])
      this.waitsMs.at(-1)?.push(Math.round(performance.now() - this.failedAt))
    }
    this.inOutage = this.failedAt !== undefined
    this.failedAt = undefined
    this.link = link
    this.attempt++
    this.leftOver = new Map()
    for (const [id, { key }] of this.unacknowledged) if (!this.leftOver.get(key)?.push(id)) this.leftOver.set(key, [id])
  }

  private loggedIn(sessionPresent: boolean): void {
    this.inOutage = false
    if (sessionPresent) return
    for (const [filter, attempt] of this.filters) {
      // It may subscribe without waiting for the CONNACK.
      if (attempt === this.attempt) continue
      this.filters.delete(filter)
      this.missing.add(filter)
      this.lostFilters++
    }
  }

  private subscribed(filter: string): void {
    this.missing.delete(filter)
    if (this.filters.has(filter) || this.filters.size + this.missing.size < MAX_FILTERS)
      this.filters.set(filter, this.attempt)
  }

  private published(packetId: number, { key, dup }: NonNullable<PacketSummary['message']>): void {
    const former = this.unacknowledged.get(packetId)
    if (former?.key === key) this.counts[dup ? 'resentWithDup' : 'resentWithoutDup']++
    else {
      if (former !== undefined) this.counts.notResent++
      const formerId = this.leftOver.get(key)?.shift() ?? 0
      const other = this.unacknowledged.get(formerId)
      if (other?.key === key && other.attempt < this.attempt && this.unacknowledged.delete(formerId))
        this.counts.resentAsNew++
    }
    this.unacknowledged.set(packetId, { key, sentAt: performance.now(), attempt: this.attempt })
  }

  private released(packetId: number): void {
    const waiting = this.unacknowledged.get(packetId)
    if (waiting === undefined) return
    if (waiting.attempt < this.attempt) this.counts.resentPubrel++
    Object.assign(waiting, { attempt: this.attempt, sentAt: performance.now() })
  }
}

/** Judged by the outage with the most attempts. Its later half is compared with its earlier, which allows for jitter. */
function backOffOf(outages: number[][]): BackOff {
  const waits = outages.reduce((longest, each) => (each.length > longest.length ? each : longest), [])
  if (waits.length < 2) return 'unknown'
  if (Math.max(...waits) < AT_ONCE_MS) return 'none'
  // Many clients make their first retry at once, however they go on.
  const later = waits.length > 2 && waits[0] < AT_ONCE_MS ? waits.slice(1) : waits
  const half = Math.floor(later.length / 2)
  const sum = (part: number[]): number => part.reduce((total, wait) => total + wait, 0)
  return sum(later.slice(-half)) >= GROWTH * sum(later.slice(0, half)) ? 'growing' : 'constant'
}

/** The records of all clients that a rule concerns. */
export class Coping {
  private readonly records = new Map<string, ClientRecord>()
  /** Connections past the limit on clients. They are given faults, but are not in the report. */
  leftOut = 0

  recordOf(clientId: string): ClientRecord {
    const known = this.records.get(clientId)
    if (known !== undefined) return known
    const record = new ClientRecord(clientId)
    if (this.records.size < MAX_CLIENTS) this.records.set(clientId, record)
    else this.leftOut++
    return record
  }

  report(): CopingReport[] {
    return [...this.records.values()].filter(({ wasStruck }) => wasStruck).map((record) => record.report())
  }
}
