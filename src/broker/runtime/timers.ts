import type { Turn } from './turn.js'

/** What a timer counts for in a turn's work. It may end a connection or a session. */
const TIMER_COST = 64

export class Timer {
  at = 0
  /** Its place in the heap, or -1. */
  index = -1

  constructor(readonly fire: () => void) {}
}

/** Every deadline of the broker, on the monotonic clock: a binary heap. */
export class Timers {
  private readonly heap: Timer[] = []

  set(timer: Timer, at: number): Timer {
    timer.at = at
    if (timer.index < 0) timer.index = this.heap.push(timer) - 1
    this.sift(timer)
    return timer
  }

  clear(timer: Timer | undefined): void {
    if (timer === undefined || timer.index < 0) return
    const last = this.heap.pop() as Timer
    if (last !== timer) {
      last.index = timer.index
      this.sift(last)
    }
    timer.index = -1
  }

  /** Takes out the earliest timer, if it is due. */
  takeDue(now: number): Timer | undefined {
    const first = this.heap.at(0)
    if (first === undefined || first.at > now) return undefined
    this.clear(first)
    return first
  }

  /** Fires the timers that are due. With a finite `limit`, any beyond it or beyond the time slice wait for the next turn. */
  fireDue(turn: Turn, limit: number): void {
    for (let fired = 0; fired < limit; fired++) {
      const timer = this.takeDue(turn.now)
      if (timer === undefined) return
      turn.flushIfDue()
      timer.fire()
      turn.spent += TIMER_COST
      if (Number.isFinite(limit) && turn.shouldYield(this)) break
    }
    turn.later(() => this.fireDue(turn, limit))
  }

  private sift(timer: Timer): void {
    const { heap } = this
    let { index } = timer
    for (;;) {
      const parent = (index - 1) >> 1
      let next = 2 * index + 1
      if (next + 1 < heap.length && heap[next + 1].at < heap[next].at) next++
      if (index > 0 && heap[parent].at > timer.at) next = parent
      else if (next >= heap.length || heap[next].at >= timer.at) break
      heap[index] = heap[next]
      heap[index].index = index
      // Keeps the heap whole for the comparisons of the next step.
      heap[next] = timer
      index = next
    }
    heap[index] = timer
    timer.index = index
  }
}
