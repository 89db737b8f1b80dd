import type { Clock } from '../ports/clock.js'
import { Arena } from './arena.js'

/** Output may be flushed mid-turn once EARLY_BYTES are waiting, and always is at LATEST_BYTES. */
const EARLY_BYTES = 32 * 1024
const LATEST_BYTES = 1024 * 1024
/** Between the two, it is flushed once the average write reaches one of these sizes: see `shouldFlush`. */
const LONE_WRITE_BYTES = 512
const JOINED_WRITE_BYTES = 32 * 1024
/** The arena is emptied only past this, because each recent topic's last value then has to be copied out. */
const RESET_BYTES = 3 * 1024 * 1024

/** `shouldYield` reads the clock only after this much work. */
const WORK_BETWEEN_CHECKS = 1024
/** What one step of `inSlices` counts for, where a delivery counts one. */
const STEP_COST = 16
/** How long one client or job may run in a turn; and how long once the turn itself has become long. */
const SLICE_MS = 10
const LATE_SLICE_MS = 1
const LONG_TURN_MS = 40
/** Tasks that have not run after this long wait for the next turn. */
const TASKS_MS = 20

/**
 * A long job. At each `yield` it pauses until the next turn if its time is up, and always at `yield 'end-of-turn'`.
 * If it yields a promise, it continues once that has settled.
 */
export type Steps = Generator<'end-of-turn' | Promise<unknown> | undefined, void>

/**
 * One pass of the event loop. Its changes go into one commit, and its output into one write for each connection.
 * A turn begins by itself, when something reads its time or gives it work.
 */
export class Turn {
  readonly arena = new Arena()
  /** Work done since `shouldYield` last looked at the clock, roughly in deliveries. */
  spent = 0
  /** How often, since the last flush, output was added to a write that was already waiting. */
  joins = 0
  /** Runs after the turn's tasks and before its last writes. */
  beforeFlush: () => void = () => {}
  private running = false
  /** Both clocks are read once, when the turn begins. */
  private startedAt: number
  private wallAtStart: number
  /** Whose work `shouldYield` is timing, and since when. */
  private worker: object | undefined = undefined
  private workerSince: number
  private tasks: (() => void)[] = []
  private readonly pending: ({ flush(): void } | undefined)[] = []
  private pendingCount = 0
  /** How much of the arena was used at the last flush. */
  private flushedAt = 0

  constructor(
    readonly clock: Clock,
    private readonly onBug: (error: unknown) => void,
  ) {
    this.startedAt = this.workerSince = clock.monotonic()
    this.wallAtStart = clock.wall()
  }

  /** The turn's time on the monotonic clock. */
  get now(): number {
    if (!this.running) this.begin()
    return this.startedAt
  }

  /** The turn's time on the wall clock. */
  get wall(): number {
    if (!this.running) this.begin()
    return this.wallAtStart
  }

  /** Whether this turn has already kept clients waiting, so that what can wait should. */
  get long(): boolean {
    return this.running && this.clock.monotonic() - this.startedAt > LONG_TURN_MS
  }

  /** Runs the task outside any other work: at the end of this turn, or of a later one if this one is ending or out of time. */
  later(task: () => void): void {
    this.begin()
    this.tasks.push(task)
  }

  /** `later`, for a caller that wants the result. */
  run<Result>(task: () => Result): Promise<Result> {
    return new Promise((resolve, reject) =>
      this.later(() => {
        try {
          resolve(task())
        } catch (error) {
          reject(error)
        }
      }),
    )
  }

  /** Whether `worker`, such as a connection, has had its share of this turn and must leave the rest to the next. */
  shouldYield(worker: object): boolean {
    return this.spent >= WORK_BETWEEN_CHECKS && this.sliceIsOver(worker)
  }

  /** Starts the steps now, and continues in later turns whenever they have used up their time slice. */
  inSlices(steps: Steps, done?: () => void): void {
    const resume = (): void => this.later(() => this.inSlices(steps, done))
    this.begin()
    for (let step = steps.next(); !step.done; step = steps.next()) {
      this.spent += STEP_COST
      if (step.value instanceof Promise) return void step.value.then(resume, resume)
      if (step.value === 'end-of-turn' || this.shouldYield(steps)) return resume()
    }
    done?.()
  }

  /** Makes sure that a turn end is scheduled. The journal starts its commits there. */
  requestEnd(): void {
    this.begin()
  }

  willFlush(outbox: { flush(): void }): void {
    this.begin()
    this.pending[this.pendingCount++] = outbox
  }

  /**
   * Flushes output if enough is waiting. Call only between pieces of work, when no message points into the arena or a
   * lent buffer.
   */
  flushIfDue(): void {
    this.begin()
    const bytes = this.arena.used - this.flushedAt + this.arena.large.lentBytes
    if (bytes > EARLY_BYTES && this.shouldFlush(bytes)) this.flush()
  }

  private begin(): void {
    if (this.running) return
    this.running = true
    this.startedAt = this.clock.monotonic()
    this.wallAtStart = this.clock.wall()
    this.clock.defer(this.end)
  }

  private sliceIsOver(worker: object): boolean {
    const now = this.clock.monotonic()
    this.spent = 0
    if (worker !== this.worker) {
      this.worker = worker
      this.workerSince = now
    }
    return now - this.workerSince >= (now - this.startedAt > LONG_TURN_MS ? LATE_SLICE_MS : SLICE_MS)
  }

  /** Bytes cost less to write while they are in the processor's cache, but waiting may join many writes into one. */
  private shouldFlush(bytes: number): boolean {
    const writes = this.pendingCount
    const seldomJoined = 4 * this.joins < writes
    return bytes > LATEST_BYTES || bytes > writes * (seldomJoined ? LONE_WRITE_BYTES : JOINED_WRITE_BYTES)
  }

  private flush(): void {
    for (let index = 0; index < this.pendingCount; index++) {
      this.pending[index]?.flush()
      this.pending[index] = undefined
    }
    this.pendingCount = this.joins = 0
    if (this.arena.large.lentBytes > 0) this.arena.large.reclaim()
    if (this.arena.used > RESET_BYTES || this.arena.outgrown) this.arena.reset()
    this.flushedAt = this.arena.used
  }

  private runTasks(): void {
    const { tasks } = this
    const deadline = this.clock.monotonic() + TASKS_MS
    this.tasks = []
    for (let index = 0; index < tasks.length; index++) {
      if (index > 0 && this.clock.monotonic() > deadline) {
        this.tasks = tasks.slice(index).concat(this.tasks)
        return
      }
      this.flushIfDue()
      try {
        tasks[index]()
      } catch (error) {
        this.onBug(error)
      }
    }
  }

  private readonly end = (): void => {
    if (this.tasks.length > 0) this.runTasks()
    this.beforeFlush()
    this.flush()
    this.running = false
    this.worker = undefined
    if (this.tasks.length > 0) this.begin()
  }
}
