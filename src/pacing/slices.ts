import { setImmediate } from 'node:timers/promises'

const SLICE_MS = 3
/** How many items are sorted or merged between readings of the clock. */
const RUN_LENGTH = 1024

/** Cuts long work into time slices, so that the broker keeps serving: `if (slices.due()) await slices.pause()`. */
export class Slices {
  private started = performance.now()

  constructor(readonly signal?: AbortSignal) {}

  due(): boolean {
    return performance.now() - this.started > SLICE_MS
  }

  /** Yields to the event loop. Throws if the signal has aborted. */
  async pause(): Promise<void> {
    await setImmediate()
    this.signal?.throwIfAborted()
    this.started = performance.now()
  }

  async each<Item>(items: Iterable<Item>, visit: (item: Item) => void): Promise<void> {
    for (const item of items) {
      visit(item)
      if (this.due()) await this.pause()
    }
  }

  /** The first `count` items in order, by a stable merge sort. */
  async sort<Item>(items: Item[], compare: (a: Item, b: Item) => number, count = items.length): Promise<Item[]> {
    let runs: Item[][] = []
    for (let start = 0; start < items.length; start += RUN_LENGTH) {
      const run = items.slice(start, start + RUN_LENGTH).sort(compare)
      runs.push(run.slice(0, count))
      if (this.due()) await this.pause()
    }
    while (runs.length > 1) {
      const merged: Item[][] = []
      for (let at = 0; at < runs.length; at += 2) {
        merged.push(await this.merge(runs[at], runs[at + 1] ?? [], compare, count))
      }
      runs = merged
    }
    return runs[0] ?? []
  }

  private async merge<Item>(
    left: Item[],
    right: Item[],
    compare: (a: Item, b: Item) => number,
    count: number,
  ): Promise<Item[]> {
    const merged = new Array<Item>(Math.min(count, left.length + right.length))
    for (let l = 0, r = 0; l + r < merged.length; ) {
      const fromLeft = r === right.length || (l < left.length && compare(left[l], right[r]) <= 0)
      merged[l + r] = fromLeft ? left[l++] : right[r++]
      if ((l + r) % RUN_LENGTH === 1 && this.due()) await this.pause()
    }
    return merged
  }
}
