/** A rate follows a change within about this many seconds. */
const SECONDS = 5
const KEPT = 1 - 1 / SECONDS

/** A count and its recent rate. It needs no timer, so it works on the times of a file too. */
export class Rate {
  total = 0
  private second = 0
  private inSecond = 0
  private smoothed = 0
  private fixed: number | undefined

  add(at: number, count = 1): void {
    const second = Math.floor(at / 1000)
    if (second > this.second) {
      this.smoothed = this.exactly(second)
      this.second = second
      this.inSecond = 0
    }
    this.total += count
    this.inSecond += count
  }

  /** For a rate that was measured elsewhere. */
  fix(rate: number): void {
    this.fixed = rate
  }

  /** Per second, to two decimals. */
  at(now: number): number {
    return this.fixed ?? Math.round(100 * this.exactly(Math.floor(now / 1000))) / 100
  }

  private exactly(second: number): number {
    if (second <= this.second) return this.smoothed
    // The first second of a burst counts in full, so that a busy topic does not seem to start slowly.
    const isFirst = this.total === this.inSecond && this.total > 1
    const next = isFirst ? this.inSecond : KEPT * this.smoothed + this.inSecond / SECONDS
    return next * KEPT ** (second - this.second - 1)
  }
}
