import { isoTime } from '../../text/phrases.js'
import type { Topic } from '../../topics/topic.js'
import type { LineQueue } from './line-queue.js'
import type { WatchedConnection } from './watched.js'

/** In units of work: a message and each of its deliveries cost one, and so do this many bytes of its payload. */
const UNIT_BYTES = 512
const UNITS_A_SECOND = 4000
/** While somebody watches a trace, seeing it all matters more than the processor's time. */
const TRACED_UNITS_A_SECOND = 60_000
const BURST_UNITS = 12_000
/** What each client may spend in a second even when the budget is used up, so that a flood hides no quiet client. */
const OWN_UNITS = 20
/** How long a message that was left out may take to come back from the broker. */
const THINNED_SECONDS = 5
const TOPIC_SLOTS = 16_384

/** Decides which messages the proxy follows. The others are only counted, and a `gap` line stands for them. */
export class Budget {
  private units = BURST_UNITS
  private tracedUnits = TRACED_UNITS_A_SECOND
  private second = THINNED_SECONDS + 1
  private lastThinnedSecond = 0
  private secondBegan = Date.now()
  private thinnedClients: WatchedConnection[] = []
  private leftOutOthers = false
  /** By topic hash: the last second in which a message was left out. */
  private readonly thinnedTopics = new Uint32Array(TOPIC_SLOTS)

  constructor(
    private readonly lines: LineQueue,
    private readonly isTraced: () => boolean,
  ) {}

  /** Whether a message was left out in this second or the last. */
  get thinning(): boolean {
    return this.second - this.lastThinnedSecond <= 1
  }

  admits(connection: WatchedConnection): boolean {
    if (connection.budgetSecond !== this.second) {
      connection.budgetSecond = this.second
      connection.spent = 0
    }
    return this.units > 0 || connection.spent < OWN_UNITS || (this.tracedUnits > 0 && this.isTraced())
  }

  spend(connection: WatchedConnection, units: number, bytes = 0): void {
    const cost = units + Math.floor(bytes / UNIT_BYTES)
    connection.spent += cost
    this.units -= cost
    this.tracedUnits -= cost
  }

  leaveOutPublish(sender: WatchedConnection, topic: Topic): void {
    if (sender.thinned++ === 0) this.thinnedClients.push(sender)
    this.thinnedTopics[topic.hash & (TOPIC_SLOTS - 1)] = this.second
    this.lastThinnedSecond = this.second
  }

  /** For what has no known sender, and cannot be counted as a message. */
  leaveOut(): void {
    this.leftOutOthers = true
  }

  /** Whether a delivery on this topic may be of a message that was left out. */
  mayBeLeftOut(topic: Topic): boolean {
    return this.second - this.thinnedTopics[topic.hash & (TOPIC_SLOTS - 1)] <= THINNED_SECONDS
  }

  nextSecond(): void {
    this.reportGaps()
    this.second++
    this.tracedUnits = TRACED_UNITS_A_SECOND
    this.units = Math.min(Math.max(this.units, 0) + UNITS_A_SECOND, BURST_UNITS)
  }

  reportGaps(): void {
    const now = Date.now()
    const gap = { type: 'gap', reason: 'thinned', until: isoTime(now) } as const
    for (const sender of this.thinnedClients.splice(0)) {
      this.lines.add({ ...gap, ...sender.who, count: sender.thinned }, this.secondBegan)
      sender.thinned = 0
    }
    if (this.leftOutOthers) this.lines.add({ ...gap }, this.secondBegan)
    this.leftOutOthers = false
    this.secondBegan = now
  }
}
