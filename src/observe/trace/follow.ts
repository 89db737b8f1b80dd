import type { LineSink } from '../../pacing/line-sink.js'
import { type EventSource, type PastQuery, rangeOf, type SummaryLine } from '../source/event-source.js'
import { asksAboutPast, type TraceOptions } from './lines.js'
import { TraceSelector } from './selector.js'
import { type TraceSink, TraceWriter } from './writer.js'

/**
 * Sends a source's lines until the sink closes, or the source has no more. A bad filter throws a UserError before the
 * first line.
 */
export async function follow(
  source: EventSource,
  options: TraceOptions & Pick<PastQuery, 'formats'>,
  sink: TraceSink,
  now = source.now?.() ?? Date.now(),
): Promise<void> {
  const node = source.info.name
  const selector = new TraceSelector(options)
  const writer = new TraceWriter(sink, node, options.maxRate)
  const stop = options.until === undefined ? source.live?.(selector, writer) : undefined
  try {
    sink.write({ type: 'attached', node })
    if (asksAboutPast(options) || stop === undefined) {
      for await (const lines of source.past({ ...options, ...rangeOf(options, now) }, sink.signal)) {
        for (const line of lines) sink.write(line)
        await sink.drained()
      }
      if (stop === undefined) return
      sink.write({ type: 'live', node })
    }
    writer.open()
    await sink.closed
  } finally {
    stop?.()
    writer.close()
  }
}

export async function sendSummary(
  source: EventSource,
  options: TraceOptions,
  sink: LineSink<SummaryLine>,
): Promise<void> {
  for await (const lines of source.summary(rangeOf(options, source.now?.()), sink.signal)) {
    for (const line of lines) sink.write(line)
    await sink.drained()
  }
}
