import type { Facts, Stamp } from '../../observe/trace/lines.js'
import { isoTime } from '../../text/phrases.js'

/** Each wake-up costs as much as a few messages. */
const TICK_MS = 100

export type EventLine = Facts & Stamp

/** A line that cannot be written yet, such as a message whose deliveries are still on their way. */
export interface HeldLine {
  isReady(now: number): boolean
  release(): Facts[]
}

/** Passes lines on in the order of their events, a few at a time and off the packets' way. */
export class LineQueue {
  private entries: { wall: number; line: Facts | HeldLine }[] = []
  private timer: NodeJS.Timeout | undefined = undefined
  private stamp = { wall: 0, time: '' }

  constructor(
    private readonly node: string,
    private readonly take: (line: EventLine) => void,
  ) {}

  get empty(): boolean {
    return this.entries.length === 0
  }

  add(line: Facts | HeldLine, wall = Date.now()): void {
    this.entries.push({ wall, line })
    this.timer ??= setTimeout(() => this.flush(performance.now()), TICK_MS)
  }

  /** Passes on all that is ready at that time. */
  flush(now: number): void {
    const { entries } = this
    let count = 0
    for (; count < entries.length; count++) {
      const { wall, line } = entries[count]
      if ('type' in line) this.send(line, wall)
      else if (line.isReady(now)) for (const facts of line.release()) this.send(facts, wall)
      else break
    }
    entries.splice(0, count)
    clearTimeout(this.timer)
    this.timer = this.empty ? undefined : setTimeout(() => this.flush(performance.now()), TICK_MS)
  }

  private send(facts: Facts, wall: number): void {
    if (wall !== this.stamp.wall) this.stamp = { wall, time: isoTime(wall) }
    this.take(Object.assign(facts, { time: this.stamp.time, node: this.node }))
  }
}
