import { Arena } from './arena.js'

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

/** Output may leave before the turn ends once the first has come since the last flush, and does by the second. */
const EARLY_BYTES = 32 * 1024
const LATEST_BYTES = 1024 * 1024
/** In between it leaves once the average write is this large: the first while writes are seldom joined, else the second. */
const LONE_WRITE_BYTES = 512
const JOINED_WRITE_BYTES = 32 * 1024
/** The arena is emptied only past this, because each recent topic's last value then has to be copied out. */
const RESET_BYTES = 3 * 1024 * 1024

/** One pass of the event loop. Work gathers during it; at its end come one commit and one write a connection. */
export class Turn {
  readonly arena = new Arena()
  /** Roughly the deliveries made since `relieve`, so that one client's work can be capped. */
  spent = 0
  /** How often, since the last flush, output was added to a write that was already waiting. */
  joins = 0
  /** Both clocks are read once a turn. They are current after `begin`. */
  now: number
  wall: number
  /** Runs after the turn's tasks and before its last writes. */
  beforeFlush: () => void = () => {}
  private running = false
  private tasks: (() => void)[] = []
  private readonly pending: ({ flush(): void } | undefined)[] = []
  private pendingCount = 0
  /** How much of the arena was used at the last flush. */
  private flushedAt = 0

  constructor(
    readonly clock: Clock,
    private readonly onBug: (error: unknown) => void,
  ) {
    this.now = clock.monotonic()
    this.wall = clock.wall()
  }

  begin(): void {
    if (this.running) return
    this.running = true
    this.now = this.clock.monotonic()
    this.wall = this.clock.wall()
    this.clock.defer(this.end)
  }

  /** Runs the task where nothing else is half done: at the end of this turn, or of the next if this one is ending. */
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

  willFlush(outbox: { flush(): void }): void {
    this.begin()
    this.pending[this.pendingCount++] = outbox
  }

  /** Call before each piece of work, when no message points into the arena or a lent buffer: output may leave now. */
  relieve(): void {
    this.begin()
    this.spent = 0
    const bytes = this.arena.used - this.flushedAt + this.arena.large.lentBytes
    if (bytes > EARLY_BYTES && this.shouldFlush(bytes)) this.flush()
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
    this.tasks = []
    for (const task of tasks) {
      this.relieve()
      try {
        task()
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
    if (this.tasks.length > 0) this.begin()
  }
}
