import { Slices } from '../../pacing/slices.js'
import type { Cause, ClientRef, Facts, Stamp, TraceLine } from '../trace/lines.js'
import { TraceSelector } from '../trace/selector.js'
import { gapOf } from './coverage.js'
import type { DropCount, EventSource, PastQuery, SourceInfo, SummaryLine, TimeRange } from './event-source.js'
import { isExpected, LineFilter } from './line-filter.js'

export type StoredLine = (Facts | DropCount) & Stamp
/** It may give more than the query wants. */
type ReadLines = (query: PastQuery) => Iterable<StoredLine[]> | AsyncIterable<StoredLine[]>
export type PastEvents = Pick<EventSource, 'past' | 'summary'>

/** The drops that a message or delivery line shows. */
export function dropsOf(line: StoredLine): (DropCount & Stamp)[] {
  if (line.type !== 'message' && line.type !== 'delivery') return []
  const { time, firstTime, node, topic, count = 1 } = line
  const drops: (DropCount & Stamp)[] = []
  type Fate = Cause & { outcome: string; bridge?: string; boundFor?: string }
  const add = (side: DropCount['side'], { clientId, username, address }: ClientRef, fate: Fate): void => {
    const { outcome, code = outcome === 'denied' ? 'denied' : 'rejected', reason, key, bridge, boundFor } = fate
    if ((outcome !== 'dropped' && outcome !== 'denied') || isExpected(code)) return
    const who = { clientId, username, address, bridge, boundFor }
    drops.push({ type: 'drops', side, ...who, code, reason, key, topic, count, time, firstTime, node })
  }
  if (line.type === 'delivery') add('recipient', line, line)
  else {
    add('publisher', line.from, line)
    for (const delivery of line.deliveries) add('recipient', delivery, delivery)
  }
  return drops
}

const isTraffic = ({ type }: { type: string }): boolean =>
  type === 'message' || type === 'delivery' || type === 'packet'

/** What a source may know besides its lines. */
export interface LineIndex {
  /** The summary's lines, if they are kept apart. Otherwise the messages are searched for drops. */
  readSummary?: ReadLines
  /** Times, in order, from which reading is quick. */
  starts?: number[]
  /** Clients whose connects may be older than the lines. */
  clients?: ClientRef[]
}

/** Answers questions about the past from a list of lines: a file, or lines kept in memory. */
export class LineSource implements EventSource {
  constructor(
    readonly info: SourceInfo,
    private readonly read: ReadLines,
    /** The time that the lines cover. */
    private readonly covers: TimeRange,
    private readonly index: LineIndex = {},
  ) {}

  async *past(query: PastQuery, signal?: AbortSignal): AsyncGenerator<TraceLine[]> {
    yield* query.limit === undefined ? this.select(query, signal) : this.selectNewest(query, query.limit, signal)
  }

  async *summary(query: TimeRange & { client?: string }, signal?: AbortSignal): AsyncGenerator<SummaryLine[]> {
    const { client } = query
    for await (const lines of this.between(this.index.readSummary ?? this.read, query, signal)) {
      const events = lines.flatMap((line): StoredLine[] => (isTraffic(line) ? dropsOf(line) : [line]))
      yield events.filter(
        (line) => client === undefined || line.type === 'gap' || ('clientId' in line && line.clientId === client),
      )
    }
  }

  /** Starts as late as it can, going back twice as far each time until there are enough lines. */
  private async *selectNewest(
    query: PastQuery,
    limit: number,
    signal?: AbortSignal,
  ): AsyncGenerator<(Facts & Stamp)[]> {
    const starts = this.index.starts?.filter((at) => at > query.since && at <= query.until) ?? []
    for (let back = 1; back < starts.length; back *= 2) {
      const since = starts[starts.length - back]
      const found: (Facts & Stamp)[][] = []
      let count = 0
      for await (const lines of newest(this.select({ ...query, since }, signal), limit)) {
        found.push(lines)
        count += lines.length
      }
      if (count < limit) continue
      const [[first]] = found
      const cut = first.type === 'gap' && first.reason === 'limit' && found.shift() ? Date.parse(first.until) : since
      yield [gapOf(this.info.name, 'limit', query.since || this.covers.since, cut)]
      return yield* found
    }
    yield* newest(this.select(query, signal), limit)
  }

  private async *select(query: PastQuery, signal?: AbortSignal): AsyncGenerator<(Facts & Stamp)[]> {
    const filter = new LineFilter(new TraceSelector(query))
    if (query.user !== undefined) {
      for (const client of this.index.clients ?? []) filter.learn(client)
      for await (const lines of this.summary({ since: 0, until: query.since }, signal))
        for (const line of lines) if (line.type === 'connected') filter.learn(line)
    }
    for await (const lines of this.between(this.read, query, signal)) {
      const shown = lines.flatMap((line) => (line.type === 'drops' ? [] : filter.take(line)))
      if (shown.length > 0) yield shown.map((line) => ({ past: true, ...line }))
    }
  }

  private async *between(read: ReadLines, query: PastQuery, signal?: AbortSignal): AsyncGenerator<StoredLine[]> {
    const slices = new Slices(signal)
    const { covers, info } = this
    const { since, until } = query
    // A question with no start asks for all that there is, which may all be later than its end.
    const start = since || until
    if (start < covers.since) yield [gapOf(info.name, 'not-started', start, Math.min(until, covers.since))]
    for await (const lines of read(query)) {
      yield lines.filter((line) => {
        const at = Date.parse(line.time)
        return at <= until && (line.type === 'gap' ? Date.parse(line.until) : at) >= since
      })
      if (slices.due()) await slices.pause()
    }
    if (since > 0 && until > covers.until) yield [gapOf(info.name, 'ended', Math.max(since, covers.until), until)]
  }
}

/** Whole batches are let go, so up to one batch more than the limit is kept. */
async function* newest(batches: AsyncIterable<(Facts & Stamp)[]>, limit: number): AsyncGenerator<(Facts & Stamp)[]> {
  const kept: (Facts & Stamp)[][] = []
  let size = 0
  let first: Stamp | undefined
  for await (const lines of batches) {
    kept.push(lines)
    size += lines.length
    while (kept.length > 1 && size - kept[0].length >= limit) {
      first ??= kept[0][0]
      size -= kept.shift()?.length ?? 0
    }
  }
  if (first) yield [{ type: 'gap', reason: 'limit', time: first.time, until: kept[0][0].time, node: first.node }]
  yield* kept
}
