import type { EventSource } from '../source/event-source.js'
import type { TraceOptions } from './lines.js'
import { TraceSelector } from './selector.js'
import { type TraceSink, TraceWriter } from './writer.js'

/**
 * Sends a source's lines until the sink closes, or the source has no more. A bad filter throws a UserError before the
 * first line.
 */
export async function follow(
  source: EventSource,
  options: TraceOptions,
  sink: TraceSink,
  now = Date.now(),
): Promise<void> {
  const node = source.info.name
  const selector = new TraceSelector(options)
  const writer = new TraceWriter(sink, node, options.maxRate)
  const stop = source.live?.(selector, writer)
  try {
    sink.write({ type: 'attached', node })
    if (options.since !== undefined || stop === undefined) {
      const since = options.since === undefined ? 0 : now - options.since
      for await (const lines of source.past({ ...options, since, until: now }, sink.signal)) {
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
