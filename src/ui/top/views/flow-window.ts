import type { ApiClient } from '../../../api/client/client.js'
import type { TraceOptions } from '../../../observe/trace/lines.js'
import { isoTime } from '../../../text/phrases.js'
import { type FlowEntry, FlowReader } from './flow-entries.js'

const KEPT_ENTRIES = 1000
const PAGE = 200
const MAX_PAGE = 50_000
/** Lines per second. Beyond this the broker only counts events, so a flood costs both sides little. */
const MAX_RATE = 400
/** Live events wait while the past is read, so the search for a first page is kept short. */
const FIRST_PAGE_MS = 15 * 60_000

/** Nobody asked for the time before the first page, so these gaps get no row there. */
const BEFORE_THE_START = ['limit', 'not-started', 'overwritten']

export interface FlowRead {
  api: ApiClient
  signal: AbortSignal
  /** The width available for a tree. */
  columns: number
}

/** One unbroken stretch of the flow, which grows at either end and forgets at the other. */
export class FlowWindow {
  entries: FlowEntry[] = []
  /** Live events that were left out. */
  skipped = 0
  /** There may be more events until this time, inclusive. Undefined at the start of the recording. */
  private olderUntil: number | undefined
  private pageSize = PAGE

  /** It starts empty, at `end`. */
  constructor(
    private readonly options: TraceOptions,
    private readonly end: number,
  ) {
    this.olderUntil = end
  }

  get hasOlder(): boolean {
    return this.olderUntil !== undefined
  }

  /** Starts with the latest events, and adds live ones until the signal aborts. */
  async follow({ api, signal, columns }: FlowRead, changed: () => void): Promise<void> {
    const reader = new FlowReader()
    const options = { ...this.options, since: FIRST_PAGE_MS, limit: PAGE, maxRate: MAX_RATE }
    let pageStart = this.end - FIRST_PAGE_MS
    for await (const lines of api.batches('trace', options, signal)) {
      if (signal.aborted) return
      for (const line of lines) {
        if (line.type === 'skipped') this.skipped += line.count
        else if (line.type === 'live') this.olderUntil = pageStart
        else if (line.type !== 'gap' || !BEFORE_THE_START.includes(line.reason)) this.add(reader.read(line, columns))
        else pageStart = Math.max(pageStart, Date.parse(line.until))
      }
      this.forgetOldest()
      changed()
    }
  }

  /** Adds a page at the start. Returns how far that moved the other entries. */
  async loadOlder({ api, signal, columns }: FlowRead): Promise<number> {
    const { olderUntil: until = 0, entries: known } = this
    const reader = new FlowReader()
    const page: FlowEntry[] = []
    let from: number | undefined
    for (const line of await api.all(
      'trace',
      { ...this.options, until: isoTime(until), limit: this.pageSize },
      signal,
    )) {
      if (line.type === 'gap' && line.reason === 'limit') from = Math.max(from ?? 0, Date.parse(line.until))
      else this.add(reader.read(line, columns), page)
    }
    // A page can begin within a millisecond, so the next one reads that millisecond again, and replaces it.
    const joined = [...page.filter(({ at }) => at >= (from ?? 0)), ...known.filter(({ at }) => at > until)]
    const stuck = from !== undefined && from >= until
    this.olderUntil = stuck && this.pageSize >= MAX_PAGE ? until - 1 : from
    // A condition may leave little of a page, so the search speeds up while it finds nothing.
    this.pageSize = stuck || page.length === 0 ? Math.min(4 * this.pageSize, MAX_PAGE) : PAGE
    this.entries = joined.slice(0, Math.max(KEPT_ENTRIES, page.length + PAGE))
    return joined.length - known.length
  }

  /** Adds a page at the end. Returns how far that moved the other entries. */
  async loadNewer({ api, signal, columns }: FlowRead, until: TraceOptions['until']): Promise<number> {
    const since = this.entries.at(-1)?.at ?? this.end
    const reader = new FlowReader()
    const page: FlowEntry[] = []
    for await (const line of api.stream('trace', { ...this.options, since: isoTime(since), until }, signal)) {
      const entry = reader.read(line, columns)
      if (entry && entry.at >= since && page.push(entry) >= PAGE && entry.at > since) break
    }
    signal.throwIfAborted()
    this.entries = [...this.entries.filter(({ at }) => at < since), ...page]
    return -this.forgetOldest(Math.max(KEPT_ENTRIES, page.length + PAGE))
  }

  private add(entry: FlowEntry | undefined, to = this.entries): void {
    if (entry) to.push(entry)
  }

  private forgetOldest(kept = KEPT_ENTRIES): number {
    const { length } = this.entries.splice(0, this.entries.length - kept)
    if (length > 0) this.olderUntil = this.entries[0].at
    return length
  }
}
