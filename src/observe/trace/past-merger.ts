import type { Facts, Stamp } from './lines.js'

type PastLine = Facts & Stamp

interface Queue {
  take(line: PastLine): void
  lines: PastLine[]
  at: number
  ended: boolean
  drained(): void
}

export interface PastInput {
  /** Resolves once these lines have been passed on, which needs later lines, or the end, from every other input. */
  push(lines: PastLine[]): Promise<void>
  end(): void
}

/** Merges the pasts of several nodes by time. It holds one batch of each, however long they are. */
export class PastMerger {
  private readonly queues: Queue[] = []

  /** Add every input before the first push. */
  addInput(take: (line: PastLine) => void): PastInput {
    const queue: Queue = { take, lines: [], at: 0, ended: false, drained: () => {} }
    this.queues.push(queue)
    return {
      push: (lines) =>
        new Promise((drained) => {
          if (lines.length === 0) return drained()
          Object.assign(queue, { lines, at: 0, drained })
          this.merge()
        }),
      end: () => {
        queue.ended = true
        this.merge()
      },
    }
  }

  private merge(): void {
    for (let queue = this.earliest(); queue !== undefined; queue = this.earliest()) {
      queue.take(queue.lines[queue.at++])
      if (queue.at === queue.lines.length) queue.drained()
    }
  }

  /** Undefined while an input that has not ended has no line waiting. */
  private earliest(): Queue | undefined {
    let earliest: Queue | undefined
    for (const queue of this.queues) {
      const line = queue.lines[queue.at]
      if (line === undefined && !queue.ended) return undefined
      if (line !== undefined && (earliest === undefined || line.time < earliest.lines[earliest.at].time))
        earliest = queue
    }
    return earliest
  }
}
