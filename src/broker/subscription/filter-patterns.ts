import type { RequestedFilter } from '../../topics/filter.js'

/** Filters of one pattern never match the same topic, so this is the most that one message can match in a session. */
export const MAX_PATTERNS = 1024

/** Such as `x/+/x/#`: where the wildcards are, and in which shared group. */
function patternOf({ filter, group = '', local }: RequestedFilter): string {
  return `${local} ${group}/${filter.replace(/(?<=^|\/)[^/+#]*(?=\/|$)/g, 'x')}`
}

/** Counts a session's filters by pattern. Only a session with `MAX_PATTERNS` subscriptions needs one. */
export class FilterPatterns {
  private readonly counts = new Map<string, number>()

  constructor(filters: Iterable<RequestedFilter>) {
    for (const filter of filters) this.count(filter, 1)
  }

  hasRoomFor(filter: RequestedFilter): boolean {
    return this.counts.size < MAX_PATTERNS || this.counts.has(patternOf(filter))
  }

  count(filter: RequestedFilter, change: 1 | -1): void {
    const pattern = patternOf(filter)
    const count = (this.counts.get(pattern) ?? 0) + change
    if (count === 0) this.counts.delete(pattern)
    else this.counts.set(pattern, count)
  }
}
