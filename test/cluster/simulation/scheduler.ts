const EPOCH = Date.UTC(2030, 0, 1)

/** Virtual time. Events run one at a time, in an order that depends on nothing but the seed. */
export class Scheduler {
  now = 0
  /** Sorted by time, with the earliest event last. */
  private readonly events = []

  at(time, process, task) {
    const { events } = this
    const event = { time, process, task }
    let index = events.length
    for (; index > 0 && events[index - 1].time <= time; index--) events[index] = events[index - 1]
    events[index] = event
    return event
  }

  after(ms, task) {
    return this.at(this.now + ms, undefined, task)
  }

  sleep(ms) {
    return new Promise((resolve) => this.after(ms, resolve))
  }

  /** Runs events until the work has settled. */
  run(work) {
    let settled = false
    const done = work.finally(() => {
      settled = true
    })
    return new Promise((_resolve, reject) => {
      // A nextTick from a microtask runs after all microtasks, so each event's promises settle before the next event.
      const drain = () => process.nextTick(step)
      const step = () => {
        if (settled) return
        try {
          this.runNext()
          SETTLED.then(drain)
        } catch (error) {
          reject(error)
        }
      }
      done.then(_resolve, reject)
      SETTLED.then(drain)
    })
  }

  private runNext() {
    for (;;) {
      const event = this.events.pop()
      const { time, process, task } = event
      if (task === undefined || process?.dead) continue
      this.now = time
      if (process?.held === undefined) return task()
      process.held.push(event)
    }
  }
}

const SETTLED = Promise.resolve()

/** One run of a program, which can be paused or killed. It is also the program's `Clock` and `ClusterClock`. */
export class Process {
  dead = false
  /** The events that came due during a pause. */
  held = undefined
  private ids = 0

  /** `lateness`: by how much a repeating timer may be late, as on a busy machine. */
  constructor(
    private readonly scheduler,
    private readonly id,
    private readonly lateness,
  ) {}

  pause() {
    this.held ??= []
  }

  resume() {
    const { held = [] } = this
    this.held = undefined
    for (const event of held) this.defer(() => event.task?.())
  }

  monotonic() {
    return this.scheduler.now
  }

  wall() {
    return EPOCH + Math.floor(this.scheduler.now)
  }

  defer(task) {
    this.after(task, 0)
  }

  after(task, ms) {
    return this.scheduler.at(this.scheduler.now + ms, this, task)
  }

  sleep(ms, signal?) {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted()
      const abort = () => reject(signal.reason)
      signal?.addEventListener('abort', abort)
      this.after(() => resolve(signal?.removeEventListener('abort', abort)), ms)
    })
  }

  every(ms, task) {
    const period = Math.max(ms, this.lateness)
    const fire = () => {
      timer = this.after(fire, period)
      task()
    }
    let timer = this.after(fire, period)
    return () => cancel(timer)
  }

  within(ms, work) {
    return new Promise((resolve, reject) => {
      const timer = this.after(resolve, ms)
      work.then(resolve, reject).then(() => cancel(timer))
    })
  }

  uuid() {
    return `${this.id}-${String(++this.ids).padStart(6, '0')}`
  }
}

export function cancel(event) {
  event.task = undefined
}
