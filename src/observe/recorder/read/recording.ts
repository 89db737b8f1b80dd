import { readFile } from 'node:fs/promises'
import { isoTime } from '../../../text/phrases.js'
import { overlaps } from '../../../topics/filter.js'
import { Prefilter } from '../../payloads/prefilter.js'
import type { EventSource, PastQuery, SummaryLine, TimeRange } from '../../source/event-source.js'
import type { Gap, Stamp, TraceLine } from '../../trace/lines.js'
import { TraceSelector } from '../../trace/selector.js'
import { type Frames, readFrames } from '../format/frames.js'
import { Index } from '../format/records.js'
import {
  CLOCK_STEP_MS,
  isMissing,
  listSegments,
  type Position,
  pathOf,
  recordingFolder,
  type SegmentFile,
} from '../format/segment-files.js'
import { Followed } from './followed.js'
import { gapsOf, gapWithin } from './gaps.js'
import { Segment } from './segment.js'
import { type Search, SegmentSearch } from './segment-search.js'

const SUMMARY_BATCH = 512

/** A recording as it was at one moment. */
export interface Snapshot {
  folder: string
  node: string
  now: number
  /** What was written later is not read. */
  end?: Position
  /** A time that is missing, and that no segment declares yet. */
  missing?: { reason: string; from: number; until: number }
}

/** Answers questions from the segment files. It keeps its thread busy, so a broker uses it through a `ScanThread`. */
export class Recording implements Pick<EventSource, 'past' | 'summary'> {
  constructor(private readonly snapshot: Snapshot) {}

  async *past(query: PastQuery, signal?: AbortSignal): AsyncGenerator<TraceLine[]> {
    const files = await this.files()
    const { from, skip } = await this.startOfNewest(files, query, signal)
    const { prefilter: where, formats, limit } = query
    const prefilter = where && formats && limit === undefined ? new Prefilter(where, formats) : undefined
    const search: Search = { query, selector: new TraceSelector(query), followed: new Followed(), prefilter, skip }
    const batches = this.read(files, query, (segment) => searchSegment(segment, search), from, signal)
    yield this.neverRecorded({ ...query, since: query.since || (files[0]?.first ?? query.until) })
    yield* from > 0 || skip > 0 ? this.afterLimit(batches, query) : batches
  }

  async *summary(query: TimeRange & { client?: string }, signal?: AbortSignal): AsyncGenerator<SummaryLine[]> {
    yield* this.read(await this.files(), query, (segment) => summarise(segment, query), 0, signal)
  }

  private async files(): Promise<SegmentFile[]> {
    const { folder, end } = this.snapshot
    return (await listSegments(folder)).filter(({ number }) => end === undefined || number <= end.number)
  }

  /** The lines of each segment that the question touches, from the one at `from`, with a gap for all that cannot be read. */
  private async *read<Line>(
    files: SegmentFile[],
    query: TimeRange & { progress?: boolean },
    linesOf: (segment: Segment) => Iterable<Line[]>,
    from: number,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<(Line | TraceLine)[]> {
    const { node, missing, now, end } = this.snapshot
    const touched = files.slice(from).filter((file) => touches(file, query)).length
    let done = 0
    const start = files[0]?.first ?? missing?.from ?? now + 1
    const overwritten = (files[0]?.number ?? (end?.number ?? 0) + 1) > 1
    // Whoever asks for all that there is needs to hear only of what has been deleted, or that there is nothing so early.
    if (
      from === 0 &&
      missing?.reason !== 'off' &&
      (overwritten || query.since > 0 || query.until < (files[0]?.first ?? 0))
    )
      yield this.gap(
        query,
        overwritten ? 'overwritten' : 'not-started',
        query.since || Math.min(start, query.until),
        overwritten ? start : start - 1,
      )
    for (const [index, file] of files.entries()) {
      const before = files[index - 1]
      if (index > from && before.number + 1 < file.number)
        yield this.gap(query, 'damaged', before.last ?? before.first, file.first)
      if (index < from || !touches(file, query)) continue
      signal?.throwIfAborted()
      yield* this.readSegment(file, query, linesOf)
      if (query.progress) yield [{ type: 'progress', node, done: ++done, total: touched }]
    }
    const newest = files.at(-1)
    if (newest && end && newest.number < end.number) yield this.gap(query, 'damaged', newest.last ?? newest.first, now)
    if (missing) yield this.gap(query, missing.reason, missing.from, missing.until)
  }

  private async *readSegment<Line>(
    file: SegmentFile,
    range: TimeRange,
    linesOf: (segment: Segment) => Iterable<Line[]>,
  ): AsyncGenerator<(Line | Gap)[]> {
    const { now, end } = this.snapshot
    const last = file.last ?? now
    let frames: Frames | undefined
    try {
      const bytes = await this.bytesOf(file)
      if (bytes === undefined) return yield this.gap(range, 'overwritten', file.first, last)
      frames = readFrames(bytes)
      if (frames.index.length > 0) yield* linesOf(new Segment(frames))
      // What follows the last whole frame may be the torn write of a crash, which the next start has declared.
      const whole = file.number === end?.number ? frames.end === end.bytes : frames.last >= (file.last ?? file.first)
      if (!whole || frames.damaged) yield this.gap(range, 'damaged', Math.max(file.first, frames.settled), last)
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === 'EACCES') throw error
      yield this.gap(range, 'damaged', file.first, last)
    }
  }

  /** Undefined if the segment has been deleted since it was listed. */
  private async bytesOf(file: SegmentFile): Promise<Buffer | undefined> {
    const { folder, end } = this.snapshot
    try {
      const bytes = await readFile(pathOf(folder, file))
      return file.number === end?.number ? bytes.subarray(0, end.bytes) : bytes
    } catch (error) {
      if (!isMissing(error)) throw error
      // Closing a segment renames it.
      const closed = (await listSegments(folder)).find(
        ({ number, last }) => number === file.number && last !== file.last,
      )
      return closed && this.bytesOf(closed)
    }
  }

  /** For a limit: counts matches from the newest segment back. Returns the segment to start at, and how many to skip. */
  private async startOfNewest(
    files: SegmentFile[],
    query: PastQuery,
    signal: AbortSignal | undefined,
  ): Promise<{ from: number; skip: number }> {
    const { limit } = query
    const selector = new TraceSelector(query)
    let found = 0
    for (let from = files.length - 1; limit !== undefined && from >= 0; from--) {
      if (!touches(files[from], query)) continue
      signal?.throwIfAborted()
      const search = { query, selector, followed: new Followed(), skip: Number.MAX_SAFE_INTEGER }
      for await (const _ of this.readSegment(files[from], query, (each) => new SegmentSearch(each, search).batches()));
      found += Number.MAX_SAFE_INTEGER - search.skip
      if (found > limit) return { from, skip: found - limit }
    }
    return { from: 0, skip: 0 }
  }

  /** Puts one gap in the place of all that comes before the first line that is shown. */
  private async *afterLimit(batches: AsyncIterable<TraceLine[]>, range: TimeRange): AsyncGenerator<TraceLine[]> {
    let earlier: TraceLine[] | undefined = []
    for await (const lines of batches) {
      const first = earlier && lines.find((line) => 'time' in line && line.type !== 'gap')
      if (earlier === undefined) yield lines
      else if (first === undefined) earlier.push(...lines)
      else {
        const { time } = first as Stamp
        const rest: TraceLine[] = [...earlier, ...lines].filter((line) => line.type !== 'gap' || line.until >= time)
        yield [...this.gap(range, 'limit', 0, Date.parse(time)), ...rest]
        earlier = undefined
      }
    }
    if (earlier) yield [...this.gap(range, 'limit', 0, range.until), ...earlier]
  }

  private neverRecorded(query: PastQuery): Gap[] {
    const gaps = query.packets ? this.gap(query, 'packets', 0, query.until) : []
    if (!query.filters?.some((filter) => overlaps(filter, '$SYS/#'))) return gaps
    return [...gaps, ...this.gap(query, 'excluded', 0, query.until).map((gap) => ({ ...gap, filter: '$SYS/#' }))]
  }

  private gap(range: TimeRange, reason: string, from: number, until: number): Gap[] {
    return gapWithin(range, this.snapshot.node, reason, from, until)
  }
}

const touches = ({ first, last = Number.POSITIVE_INFINITY }: SegmentFile, { since, until }: TimeRange): boolean =>
  first - CLOCK_STEP_MS <= until && last >= since

function* searchSegment(segment: Segment, search: Search): Generator<TraceLine[]> {
  const { prefilter } = search
  yield* new SegmentSearch(segment, search).batches()
  if (!prefilter?.leftOut) return
  yield [{ type: 'prefiltered', node: segment.node, count: prefilter.leftOut }]
  prefilter.leftOut = 0
}

function* summarise(segment: Segment, query: TimeRange & { client?: string }): Generator<SummaryLine[]> {
  const { since, until, client } = query
  const name = client === undefined ? '' : JSON.stringify(client)
  const gaps = gapsOf(segment, query).reverse()
  let lines: SummaryLine[] = []
  for (const event of segment.mentions(Buffer.from(name)) ? segment.events : []) {
    const { tag, wall } = event
    if (tag === Index.gap || tag === Index.delivery || wall < since || (wall > until && tag !== Index.drops)) continue
    const text = segment.textOf(event)
    if (!text.includes(name)) continue
    const line = Object.assign(JSON.parse(text), { time: isoTime(wall), node: segment.node, past: true })
    if (client !== undefined && line.clientId !== client) continue
    // Drops are written a while after they were counted.
    if (tag === Index.drops && (Date.parse(line.firstTime) > until || Date.parse(line.lastTime) < since)) continue
    while (gaps.length > 0 && gaps[gaps.length - 1].time < line.time) lines.push(gaps.pop() as Gap)
    if (lines.push(line) < SUMMARY_BATCH) continue
    yield lines
    lines = []
  }
  yield lines.concat(gaps.reverse())
}

export interface StoppedRecording extends Pick<EventSource, 'past' | 'summary'> {
  /** The `node` of its lines, if any segment can be read. */
  name: string
  /** The times of its first and last event. */
  first: number
  last: number
}

/** The recording in the data folder of a broker that is not running. Undefined if there is none. */
export async function openRecording(
  dataFolder: string,
  now = Date.now(),
  reason = 'down',
): Promise<StoppedRecording | undefined> {
  const folder = recordingFolder(dataFolder)
  const files = await listSegments(folder)
  const newest = files.at(-1)
  if (newest === undefined) return undefined
  const frames = readFrames(await readFile(pathOf(folder, newest)))
  const node = frames.index.length > 0 ? new Segment(frames).node : 'hubctl'
  const last = newest.last ?? Math.max(newest.first, frames.last)
  const from = newest.last ?? Math.max(newest.first, frames.settled)
  const recording = new Recording({ folder, node, now, missing: { reason, from, until: now } })
  return {
    name: node,
    first: files[0].first,
    last,
    past: (query, signal) => recording.past(query, signal),
    summary: (query, signal) => recording.summary(query, signal),
  }
}
