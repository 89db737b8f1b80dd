import { isoTime } from '../../text/phrases.js'
import type { Gap } from '../trace/lines.js'

export const gapOf = (node: string, reason: string, from: number, until: number): Gap => ({
  type: 'gap',
  reason,
  time: isoTime(from),
  until: isoTime(until),
  node,
})

/** Sums gaps up: one for each node and reason, from the first such time to the last. */
export class Coverage {
  private readonly gaps = new Map<string, Gap>()

  add(gap: Gap): void {
    this.merge(gap, (one, other) => one + other)
  }

  /** For a gap that may have been added before, from another reading of the same time. */
  include(gap: Gap): void {
    this.merge(gap, Math.max)
  }

  list(): Gap[] {
    return [...this.gaps.values()]
  }

  private merge(gap: Gap, combine: (one: number, other: number) => number): void {
    const { node, reason } = gap
    const key = `${node} ${reason}`
    const known = this.gaps.get(key)
    const time = known && known.time < gap.time ? known.time : gap.time
    const until = known && known.until > gap.until ? known.until : gap.until
    const count = combine(known?.count ?? 0, gap.count ?? 0) || undefined
    const events = combine(known?.events ?? 0, gap.events ?? 0) || undefined
    const apart =
      known &&
      Math.max(Date.parse(gap.time) - Date.parse(known.until), Date.parse(known.time) - Date.parse(gap.until)) > 1
    const intermittent = known?.intermittent || gap.intermittent || apart || undefined
    this.gaps.set(key, { type: 'gap', time, until, node, reason, count, events, intermittent })
  }
}
