import { overlaps } from '../../topics/filter.js'
import type { Gap } from '../trace/lines.js'

const MAX_SPANS = 2000
const MAX_SCOPES = 10_000

type Span = { from: number; to: number }

/** Whose messages are asked about. `topics` is a topic or a filter. */
export interface GapScope {
  clientId: string | undefined
  topics: string
}

/** The times at which a source may lack certain messages. Past its bounds it errs towards more such times. */
export class KnownGaps {
  /** Each list is in order, and has no overlaps. */
  private readonly ofAll: Span[] = []
  private readonly bySender = new Map<string | undefined, Span[]>()
  private readonly byFilter = new Map<string | undefined, Span[]>()

  add({ time, until, clientId, filter }: Gap): void {
    const [scopes, key] = filter === undefined ? [this.bySender, clientId] : [this.byFilter, filter]
    if (key !== undefined && !scopes.has(key) && scopes.size < MAX_SCOPES) scopes.set(key, [])
    const spans = scopes.get(key) ?? this.ofAll
    const span = { from: Date.parse(time), to: Date.parse(until) }
    const start = spans.findLastIndex(({ to }) => to < span.from) + 1
    let end = start
    for (; spans[end]?.from <= span.to; end++)
      Object.assign(span, { from: Math.min(span.from, spans[end].from), to: Math.max(span.to, spans[end].to) })
    spans.splice(start, end - start, span)
    if (spans.length > MAX_SPANS) spans.splice(0, 2, { from: spans[0].from, to: spans[1].to })
  }

  /** The gaps that touch this time, cut to it. They may overlap. */
  within({ clientId, topics }: GapScope, from: number, to: number): Span[] {
    const lists = [this.ofAll, this.bySender.get(clientId) ?? []]
    for (const [filter = '', spans] of this.byFilter) if (overlaps(filter, topics)) lists.push(spans)
    const found: Span[] = []
    for (const spans of lists)
      for (let at = spans.length - 1; at >= 0 && spans[at].to >= from; at--)
        if (spans[at].from <= to) found.push({ from: Math.max(from, spans[at].from), to: Math.min(to, spans[at].to) })
    return found
  }

  /** How many ms of this time are in no gap, at least. */
  seenWithin(scope: GapScope, from: number, to: number): number {
    const missing = this.within(scope, from, to).reduce((sum, gap) => sum + gap.to - gap.from, 0)
    return Math.max(0, to - from - missing)
  }
}
