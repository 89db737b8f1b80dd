import type { Gap } from '../trace/lines.js'

const MAX_PER_SENDER = 2000
const MAX_SENDERS = 10_000

type Span = { from: number; to: number }

/** The times at which a source may lack a sender's messages. Past its bounds it errs towards more such times. */
export class KnownGaps {
  /** Each list is in order, and has no overlaps. Gaps that concern everybody are under `undefined`. */
  private readonly bySender = new Map<string | undefined, Span[]>()

  add({ time, until, clientId }: Gap): void {
    const key = this.bySender.has(clientId) || this.bySender.size < MAX_SENDERS ? clientId : undefined
    const spans = this.bySender.get(key) ?? []
    this.bySender.set(key, spans)
    const span = { from: Date.parse(time), to: Date.parse(until) }
    const start = spans.findLastIndex(({ to }) => to < span.from) + 1
    let end = start
    for (; spans[end]?.from <= span.to; end++)
      Object.assign(span, { from: Math.min(span.from, spans[end].from), to: Math.max(span.to, spans[end].to) })
    spans.splice(start, end - start, span)
    if (spans.length > MAX_PER_SENDER) spans.splice(0, 2, { from: spans[0].from, to: spans[1].to })
  }

  /** The gaps that touch this time, cut to it. A sender's own may overlap those of everybody. */
  within(sender: string | undefined, from: number, to: number): Span[] {
    const found: Span[] = []
    for (const key of sender === undefined ? [undefined] : [undefined, sender]) {
      const spans = this.bySender.get(key) ?? []
      for (let at = spans.length - 1; at >= 0 && spans[at].to >= from; at--)
        if (spans[at].from <= to) found.push({ from: Math.max(from, spans[at].from), to: Math.min(to, spans[at].to) })
    }
    return found
  }

  /** How many ms of this time are in no gap, at least. */
  seenWithin(sender: string | undefined, from: number, to: number): number {
    return Math.max(
      0,
      this.within(sender, from, to).reduce((left, gap) => left - (gap.to - gap.from), to - from),
    )
  }
}
