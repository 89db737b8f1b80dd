import type { Broker } from '../../broker/index.js'
import { sendEach } from '../../pacing/line-sink.js'
import { Slices } from '../../pacing/slices.js'
import { stamped } from '../history/facts.js'
import type { EventHistory } from '../history/history.js'
import type { TraceOptions } from './lines.js'
import { pastEvents } from './past.js'
import { TraceSelector } from './selector.js'
import { Trace } from './trace.js'
import { type TraceSink, TraceWriter } from './writer.js'

/** Sends trace lines until the sink closes. A bad filter or condition throws a UserError before the first line. */
export async function follow(
  broker: Broker,
  history: EventHistory,
  options: TraceOptions,
  sink: TraceSink,
): Promise<void> {
  const node = broker.config.name
  const selector = new TraceSelector(options)
  const writer = new TraceWriter(sink, node, options.maxRate)
  const trace = new Trace(broker, selector, writer)
  try {
    const now = await broker.turn.run(() => {
      trace.start(history)
      sink.write({ type: 'attached', node })
      return broker.turn.wall
    })
    if (options.since !== undefined) {
      const slices = new Slices(sink.signal)
      const past = await pastEvents(broker, history, selector, now - options.since, now, slices)
      await sendEach(past, (dated) => stamped(dated, node), sink, slices)
      sink.write({ type: 'live', node })
    }
    writer.open()
    await sink.closed
  } finally {
    trace.stop()
    writer.close()
  }
}
