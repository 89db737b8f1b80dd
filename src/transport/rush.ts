/** A turn that accepts a client and takes longer than this has been slowed by the traffic of others. */
const SLOW_TURN_MS = 1
/** The time that one rush spends on new clients. */
const RUSH_MS = 20
/** A turn that reads more connections than this went on traffic, and does not count towards `RUSH_MS`. */
const FEW_READS = 4

/**
 * libuv accepts one client a turn, so under heavy traffic thousands that reconnect would queue for many seconds.
 * While clients are queueing, a connection that has been read waits a moment, and turns become short.
 */
export class Rush {
  on = false
  private waiting: (() => void)[] = []
  private accepted = false
  private watching = false
  private turnEndedAt = 0
  private spent = 0
  private waitingLastTurn = 0

  noteAccept(): void {
    this.accepted = true
    if (this.watching) return
    this.watching = true
    this.turnEndedAt = Number.POSITIVE_INFINITY
    setImmediate(this.afterTurn)
  }

  /** Runs the task when the rush is over, or at the end of this turn if there is none. */
  after(task: () => void): void {
    if (this.on) this.waiting.push(task)
    else setImmediate(task)
  }

  private readonly afterTurn = (): void => {
    const now = performance.now()
    const took = now - this.turnEndedAt
    if (this.on) {
      if (this.waiting.length - this.waitingLastTurn <= FEW_READS) this.spent += took
      if (!this.accepted || this.spent > RUSH_MS) this.end()
    } else this.on = this.accepted && took > SLOW_TURN_MS
    this.waitingLastTurn = this.waiting.length
    this.turnEndedAt = now
    this.watching = this.accepted
    this.accepted = false
    if (this.watching) setImmediate(this.afterTurn)
  }

  private end(): void {
    const { waiting } = this
    this.on = false
    this.spent = 0
    this.waiting = []
    for (const task of waiting) task()
  }
}
