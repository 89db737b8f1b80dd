import { type Counters, countPackets } from '../../broker/model/counters.js'
import { PUBLISH } from '../../mqtt/packet.js'
import { unexpectedDrops } from './metrics.js'

const KEPT_SAMPLES = 120

/** About one second of activity. Counts are per second. */
export interface Sample {
  /** When it ended, on the wall clock. */
  at: number
  received: number
  sent: number
  /** Excludes messages that had no subscriber. */
  dropped: number
  bytesReceived: number
  bytesSent: number
  clients: number
  /** As a percentage of one core. */
  cpuPercent: number
  /** The longest that the event loop kept a timer waiting. */
  lagMs: number
}

type Totals = Omit<Sample, 'clients' | 'lagMs'>

/** The last two minutes, one sample per second. */
export class Samples {
  /** The oldest first. */
  readonly all: Sample[] = []
  private totals: Totals

  constructor(private readonly counters: Counters) {
    this.totals = this.readTotals()
  }

  /** All zero during the first second. */
  get latest(): Sample {
    const rates = { received: 0, sent: 0, dropped: 0, bytesReceived: 0, bytesSent: 0, cpuPercent: 0 }
    return this.all.at(-1) ?? { at: Date.now(), ...rates, clients: 0, lagMs: 0 }
  }

  add(clients: number, lagMs: number): void {
    const before = this.totals
    const now = this.readTotals()
    const rate = (key: keyof Totals): number =>
      Math.round((10_000 * (now[key] - before[key])) / (now.at - before.at)) / 10
    this.totals = now
    if (this.all.length === KEPT_SAMPLES) this.all.shift()
    this.all.push({
      at: Date.now(),
      received: rate('received'),
      sent: rate('sent'),
      dropped: rate('dropped'),
      bytesReceived: rate('bytesReceived'),
      bytesSent: rate('bytesSent'),
      clients,
      cpuPercent: rate('cpuPercent'),
      lagMs,
    })
  }

  private readTotals(): Totals {
    const { counters } = this
    const { user, system } = process.cpuUsage()
    return {
      at: performance.now(),
      received: countPackets(counters.received, PUBLISH),
      sent: countPackets(counters.sent, PUBLISH),
      dropped: unexpectedDrops(counters),
      bytesReceived: counters.bytesReceived,
      bytesSent: counters.bytesSent,
      // Hundredths of a second, so that their rate is a percentage.
      cpuPercent: (user + system) / 10_000,
    }
  }
}
