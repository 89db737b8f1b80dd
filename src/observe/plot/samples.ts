const MAX_SAMPLES = 8192
/** More than a terminal has dots across. */
const BUCKETS = 1024

export interface Sample {
  at: number
  value: number
}

/** One series in the order of time. When it grows long it keeps each moment's extremes, so that no spike is lost. */
export class Samples {
  list: Sample[] = []

  add(at: number, value: number): void {
    const { list } = this
    // A cluster's nodes, or a clock that was set back, can give an earlier time.
    if (list.length > 0 && at < list[list.length - 1].at)
      list.splice(list.findLastIndex((sample) => sample.at <= at) + 1, 0, { at, value })
    else list.push({ at, value })
    if (list.length > MAX_SAMPLES) this.thin()
  }

  /** Returns how many are left. */
  dropBefore(at: number): number {
    if (this.list[0]?.at < at) this.list = this.list.filter((sample) => sample.at >= at)
    return this.list.length
  }

  /** Keeps each bucket's first, lowest, highest and last sample, which draw the same line as all of them. */
  private thin(): void {
    const { list } = this
    const width = (list[list.length - 1].at - list[0].at) / BUCKETS || 1
    const bucketOf = (index: number): number => Math.floor((list[index].at - list[0].at) / width)
    this.list = []
    for (let start = 0, end = 0; start < list.length; start = end) {
      let [low, high] = [start, start]
      for (; end < list.length && bucketOf(end) === bucketOf(start); end++) {
        if (list[end].value < list[low].value) low = end
        if (list[end].value > list[high].value) high = end
      }
      for (const index of new Set([start, Math.min(low, high), Math.max(low, high), end - 1]))
        this.list.push(list[index])
    }
  }
}
