/** If a turn that accepts a client takes longer than this, other clients' traffic is slowing accepts. */
const SLOW_TURN_MS = 1
/** How long accepts keep priority before the paused connections are read again. */
const PRIORITY_MS = 20
/** A turn that reads more connections than this was spent on traffic, and does not count towards `PRIORITY_MS`. */
const FEW_READS = 4

/**
 * Gives accepting new clients priority over reading. libuv accepts one client per turn, so under heavy traffic
 * thousands of reconnecting clients would wait many seconds. While clients are waiting, each connection pauses after
 * one read, which keeps turns short.
 */
export class AcceptPriority {
  active = false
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

  /** Runs the task when accepts lose priority or, if they do not have it, at the end of this turn. */
  after(task: () => void): void {
    if (this.active) this.waiting.push(task)
    else setImmediate(task)
  }

  private readonly afterTurn = (): void => {
    const now = performance.now()
    const took = now - this.turnEndedAt
    if (this.active) {
      if (this.waiting.length - this.waitingLastTurn <= FEW_READS) this.spent += took
      if (!this.accepted || this.spent > PRIORITY_MS) this.end()
    } else this.active = this.accepted && took > SLOW_TURN_MS
    this.waitingLastTurn = this.waiting.length
    this.turnEndedAt = now
    this.watching = this.accepted
    this.accepted = false
    if (this.watching) setImmediate(this.afterTurn)
  }

  private end(): void {
    const { waiting } = this
    this.active = false
    this.spent = 0
    this.waiting = []
    for (const task of waiting) task()
  }
}
