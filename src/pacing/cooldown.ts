/** Lets each of a few kinds of thing happen at most once in so many ms. */
export class Cooldown {
  private readonly lastAt = new Map<string, number>()

  constructor(private readonly ms: number) {}

  /** Whether it may happen now, which then starts its wait. */
  take(kind = ''): boolean {
    const now = performance.now()
    if (now - (this.lastAt.get(kind) ?? -Infinity) < this.ms) return false
    this.lastAt.set(kind, now)
    return true
  }
}
