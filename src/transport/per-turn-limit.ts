/** Lets a number of things happen in each pass of the event loop, and keeps the rest in order for later passes. */
export class PerTurnLimit {
  private used = 0
  private readonly waiting: (() => void)[] = []

  constructor(private readonly limit: number) {}

  /** Whether one more may happen now. If not, `later` is called in its place, in a later pass. */
  admit(later: () => void): boolean {
    if (this.used === 0) setImmediate(this.nextTurn)
    if (++this.used <= this.limit) return true
    this.waiting.push(later)
    return false
  }

  private readonly nextTurn = (): void => {
    const due = this.waiting.splice(0, this.limit)
    this.used = due.length
    if (due.length > 0) setImmediate(this.nextTurn)
    for (const task of due) task()
  }
}
