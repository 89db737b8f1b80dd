import { BirthLog, noteBirth } from '../payloads/birth-log.js'
import { contextOf, type PayloadContext } from '../payloads/payload-context.js'
import type { EventSource, SourceInfo } from '../source/event-source.js'
import { LineFilter } from '../source/line-filter.js'
import { LineSource, type PastEvents } from '../source/line-source.js'
import type { Facts, Stamp } from '../trace/lines.js'
import type { TraceSelector } from '../trace/selector.js'
import type { TraceWriter } from '../trace/writer.js'
import { Picture } from './picture.js'
import { RecentLines } from './recent-lines.js'

/** Makes a source out of events as they happen, and keeps their picture. A proxy or a subscriber feeds it. */
export class Observer implements EventSource {
  readonly picture = new Picture()
  readonly payloads: PayloadContext
  readonly past: EventSource['past']
  readonly summary: EventSource['summary']
  private readonly recent: RecentLines | undefined
  private traces: { filter: LineFilter; writer: TraceWriter }[] = []

  /** With no recording to read the past from, it keeps the latest lines in memory. */
  constructor(
    readonly info: SourceInfo,
    recording?: PastEvents,
    private readonly births = new BirthLog(),
  ) {
    this.payloads = contextOf(births)
    if (recording === undefined) this.recent = new RecentLines()
    const events =
      recording ?? new LineSource(info, () => this.recent?.read() ?? [], { since: Date.now(), until: Infinity })
    this.past = (query, signal) => events.past(query, signal)
    this.summary = (query, signal) => events.summary(query, signal)
  }

  /** The line must not be changed afterwards. A message's copies follow it directly. */
  take(line: Facts & Stamp): void {
    this.picture.take(line)
    if (line.type === 'message') noteBirth(this.births, line)
    if (line.type !== 'packet') this.recent?.add(line)
    for (const { filter, writer } of this.traces) {
      const lines = filter.take(line)
      if (lines.length > 0 && writer.admits()) for (const each of lines) writer.send(each)
    }
  }

  /** What live traces ask for now. Packets are costly to describe. */
  get demand(): 'nothing' | 'messages' | 'packets' {
    if (this.traces.length === 0) return 'nothing'
    return this.traces.some(({ filter }) => filter.selector.packets) ? 'packets' : 'messages'
  }

  live(selector: TraceSelector, writer: TraceWriter): () => void {
    const trace = { filter: new LineFilter(selector), writer }
    if (selector.followsClient) for (const client of this.picture.clients.sessions()) trace.filter.learn(client)
    this.traces = [...this.traces, trace]
    return () => {
      this.traces = this.traces.filter((other) => other !== trace)
    }
  }
}
