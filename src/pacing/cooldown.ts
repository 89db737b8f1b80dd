/** Lets each kind of event happen at most once in `ms`. Meant for a few kinds, since entries are never removed. */
export class Cooldown {
  private readonly lastAt = new Map<string, number>()

  constructor(private readonly ms: number) {}

  /** Whether the event may happen now. If so, its cooldown starts. */
  take(kind = ''): boolean {
    const now = performance.now()
    if (now - (this.lastAt.get(kind) ?? -Infinity) < this.ms) return false
    this.lastAt.set(kind, now)
    return true
  }
}
