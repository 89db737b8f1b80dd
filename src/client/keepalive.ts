const CHECKS_PER_INTERVAL = 4
/** Early enough that the next check is still within the interval. */
const PING_AFTER = 0.7
const GIVE_UP_AFTER = 1.5

/** Pings unless bytes flow both ways, and detects a broker that has gone silent. Times are on the monotonic clock. */
export class Keepalive {
  readAt = 0
  wroteAt = 0
  private pingedAt = 0
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(private readonly client: { ping(): void; onSilence(): void; isPaused(): boolean }) {}

  /** An interval of 0 turns it off. */
  start(interval: number): void {
    if (interval > 0) this.timer = setInterval(() => this.check(interval), interval / CHECKS_PER_INTERVAL)
  }

  stop(): void {
    clearInterval(this.timer)
  }

  private check(interval: number): void {
    const now = performance.now()
    // Silence counts only after a ping, so that a stall of this process is not blamed on the broker.
    const awaited = this.pingedAt > this.readAt && !this.client.isPaused()
    if (awaited && now - this.readAt > GIVE_UP_AFTER * interval) return this.client.onSilence()
    if (now - Math.min(this.wroteAt, Math.max(this.readAt, this.pingedAt)) < PING_AFTER * interval) return
    this.pingedAt = now
    this.client.ping()
  }
}
