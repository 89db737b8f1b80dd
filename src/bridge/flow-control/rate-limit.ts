/** How far sending may catch up after a late timer. `SECOND_MS` allows for this, so that no second exceeds the rate. */
const CATCH_UP_MS = 25
const SECOND_MS = 1000 + 2 * CATCH_UP_MS
/** One lost message on a quiet link says nothing about a rate limit, so the first slowdown goes no lower than this. */
const FIRST_FLOOR = 10
const FIRST_SLOWDOWN_MS = 60_000
const LONGEST_SLOWDOWN_MS = 3_600_000
const FIRST_ACK_TIMEOUT_MS = 2000
const LONGEST_ACK_TIMEOUT_MS = 60_000

/**
 * How many messages may be sent a second: the configured rate or, for a while after the other broker discarded some,
 * fewer.
 */
export class RateLimit {
  /** How long the other broker may take to acknowledge a message that it has read. */
  ackTimeoutMs = FIRST_ACK_TIMEOUT_MS
  private learnt: number | undefined = undefined
  private slowdownMs = FIRST_SLOWDOWN_MS
  private timer: NodeJS.Timeout | undefined = undefined
  private nextAt = 0
  /** Acks in the current second, and the most in any second since messages were last discarded. */
  private secondEnd = 0
  private acks = 0
  private peak = 0

  /** `onSlowed` is called with the lowered rate, and with undefined when the slowdown ends. */
  constructor(
    private readonly configured: number | undefined,
    private readonly onSlowed: (rate: number | undefined) => void,
  ) {}

  get perSecond(): number | undefined {
    return this.learnt ?? this.configured
  }

  /** Returns 0 and counts one message as sent, or else the ms to wait. */
  take(now: number): number {
    const { perSecond } = this
    if (perSecond === undefined) return 0
    if (now < this.nextAt) return this.nextAt - now
    this.nextAt = Math.max(this.nextAt, now - CATCH_UP_MS) + SECOND_MS / perSecond
    return 0
  }

  answered(now: number): void {
    if (now >= this.secondEnd) {
      this.secondEnd = now + 1000
      this.acks = 0
    }
    if (++this.acks > this.peak) this.peak = this.acks
  }

  /** Call when the other broker has left messages unacknowledged. */
  discarded(): void {
    const { peak, learnt, perSecond = Number.POSITIVE_INFINITY } = this
    this.peak = this.secondEnd = 0
    // If it acknowledged nothing at all, it may only be slow.
    this.ackTimeoutMs = peak === 0 ? Math.min(2 * this.ackTimeoutMs, LONGEST_ACK_TIMEOUT_MS) : this.ackTimeoutMs
    if (peak === 0) return
    const floor = Math.min(FIRST_FLOOR, perSecond / 2)
    this.learnt = Math.max(1, Math.floor(Math.max(floor, 0.9 * Math.min(peak, perSecond))))
    this.onSlowed(this.learnt)
    clearTimeout(this.timer)
    this.timer = setTimeout(() => this.lift(), this.slowdownMs).unref()
    if (learnt === undefined) this.slowdownMs = Math.min(2 * this.slowdownMs, LONGEST_SLOWDOWN_MS)
  }

  /** Goes back to the configured rate. */
  lift(): void {
    clearTimeout(this.timer)
    this.learnt = undefined
    this.ackTimeoutMs = FIRST_ACK_TIMEOUT_MS
    this.onSlowed(undefined)
  }
}
