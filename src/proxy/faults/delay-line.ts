/** With this much waiting, the sender is no longer read. */
const MAX_WAITING_BYTES = 256 * 1024
const STEP_BYTES = 128

/** Carries out one direction's steps in order, each no sooner than it is due. Like TCP, it lets nothing overtake. */
export class DelayLine {
  private steps: { due: number; bytes: number; run(): void }[] = []
  private waitingBytes = 0
  private stalledUntil = 0
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(private readonly holdSender: (held: boolean) => void) {}

  add(run: () => void, bytes = 0, delayMs = 0): void {
    this.steps.push({ due: performance.now() + delayMs, bytes: bytes + STEP_BYTES, run })
    this.waitingBytes += bytes + STEP_BYTES
    if (this.timer === undefined) this.advance()
    else if (this.waitingBytes > MAX_WAITING_BYTES) this.holdSender(true)
  }

  stall(ms: number): void {
    this.stalledUntil = Math.max(this.stalledUntil, performance.now() + ms)
  }

  /** Discards what waits. */
  clear(): void {
    clearTimeout(this.timer)
    this.timer = undefined
    this.steps = []
    this.waitingBytes = 0
    this.stalledUntil = 0
    this.holdSender(false)
  }

  private advance(): void {
    this.timer = undefined
    for (let step = this.steps[0]; step !== undefined; step = this.steps[0]) {
      const wait = Math.max(step.due, this.stalledUntil) - performance.now()
      if (wait > 0) {
        this.timer ??= setTimeout(() => this.advance(), Math.ceil(wait)).unref()
        break
      }
      this.steps.shift()
      this.waitingBytes -= step.bytes
      step.run()
    }
    this.holdSender(this.waitingBytes > MAX_WAITING_BYTES)
  }
}
