const CHECKS_AN_INTERVAL = 4
/** Early enough that the next check is still within the interval. */
const PING_AFTER = 0.7
const GIVE_UP_AFTER = 1.5

/** Pings unless bytes pass both ways, and notices a broker that has gone silent. Times are on the monotonic clock. */
export class Keepalive {
  readAt = 0
  wroteAt = 0
  private pingedAt = 0
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(private readonly link: { ping(): void; onSilence(): void; isPaused(): boolean }) {}

  start(interval: number): void {
    this.timer = setInterval(() => this.check(interval), interval / CHECKS_AN_INTERVAL)
  }

  stop(): void {
    clearInterval(this.timer)
  }

  private check(interval: number): void {
    const now = performance.now()
    // Silence counts from a ping, so that a stall of this process is not taken for one of the broker.
    const awaited = this.pingedAt > this.readAt && !this.link.isPaused()
    if (awaited && now - this.readAt > GIVE_UP_AFTER * interval) return this.link.onSilence()
    if (now - Math.min(this.wroteAt, Math.max(this.readAt, this.pingedAt)) < PING_AFTER * interval) return
    this.pingedAt = now
    this.link.ping()
  }
}
