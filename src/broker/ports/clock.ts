export interface Clock {
  /** Milliseconds that never jump. */
  monotonic(): number
  /** Milliseconds since 1970. */
  wall(): number
  /** Runs the task once the reads that are ready have been handled. */
  defer(task: () => void): void
  /** Runs the task after about that long. */
  after(task: () => void, ms: number): void
}
