import type { KnownGaps } from '../../source/known-gaps.js'
import type { PublisherView } from '../../trace/lines.js'

/** Two intervals in a row are alike if the longer is at most this many times the shorter. */
const ALIKE = 1.35
export const MIN_INTERVALS = 12
const MIN_ALIKE_SHARE = 0.75
/** Neither a rhythm nor a silence counts if it is shorter than this. */
export const MIN_MS = 30_000
const SILENT_PERIODS = 4
/** A pause this long, with the sender still connected, shows a topic that comes and goes. */
const PAUSE_PERIODS = 10
/** Such a pause is forgotten once the topic has run this long without one. */
const FORGIVEN_MS = 24 * 3_600_000

/** How regularly one topic is published. */
export class Rhythm {
  /** The recent length of the alike intervals. 0 until there are some. */
  period = 0
  lastAt: number
  messages = 1
  private intervals = 0
  private alike = 0
  private previous = 0
  private longestPause = 0
  /** The longest pause during which the sender stayed connected, and when it ended. */
  private ownPause: { ms: number; until: number }

  /** `waited` is how long its sender had been seen connected before this first message. */
  constructor(
    private readonly topic: string,
    readonly firstAt: number,
    public from: PublisherView,
    waited: number,
  ) {
    this.lastAt = firstAt
    this.ownPause = { ms: waited, until: firstAt }
  }

  get isSteady(): boolean {
    return this.intervals >= MIN_INTERVALS && this.alike >= MIN_ALIKE_SHARE * (this.intervals - 1)
  }

  /** Whether enough is known to say that it has no rhythm, or that it also stops when nothing is wrong. */
  get isIrregular(): boolean {
    const { ms, until } = this.ownPause
    const pauses = this.period > 0 && ms > Math.max(MIN_MS, PAUSE_PERIODS * this.period)
    return (this.intervals >= MIN_INTERVALS && !this.isSteady) || (pauses && this.lastAt - until < FORGIVEN_MS)
  }

  /** Whether it was never seen to miss several messages in a row, from the start of the reading on. */
  neverPaused(period: number): boolean {
    return Math.max(this.longestPause, this.ownPause.ms) <= SILENT_PERIODS * period
  }

  /** The shortest silence that is unlike this topic. */
  get tolerance(): number {
    return Math.max(MIN_MS, SILENT_PERIODS * this.period, 2 * this.longestPause)
  }

  take(at: number, from: PublisherView, gaps: KnownGaps): void {
    const interval = at - this.lastAt
    const seen = gaps.seenWithin({ clientId: from.clientId, topics: this.topic }, this.lastAt, at)
    this.longestPause = Math.max(this.longestPause, seen)
    const isOwn = from.address === this.from.address
    if (isOwn && seen >= Math.min(this.ownPause.ms, Math.max(MIN_MS, PAUSE_PERIODS * (this.period || Infinity))))
      this.ownPause = { ms: seen, until: at }
    this.messages++
    this.lastAt = at
    this.from = from
    if (seen < interval) return
    this.intervals++
    if (interval < ALIKE * this.previous && this.previous < ALIKE * interval)
      this.period += (interval - this.period) / Math.min(++this.alike, 32)
    this.previous = interval
  }

  /** Whether it was steady, and is known to have sent nothing for too long. Time before a gap's end proves nothing. */
  isSilent(now: number, gaps: KnownGaps): boolean {
    if (!this.isSteady || this.isIrregular || this.lastAt - this.firstAt < MIN_MS) return false
    const since = gaps
      .within({ clientId: this.from.clientId, topics: this.topic }, this.lastAt, now)
      .reduce((last, { to }) => Math.max(last, to), this.lastAt)
    return now - since > this.tolerance
  }
}
