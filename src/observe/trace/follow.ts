import type { Broker } from '../../broker/broker.js'
import { sendEach } from '../../pacing/line-sink.js'
import { Slices } from '../../pacing/slices.js'
import { stamped } from '../history/facts.js'
import type { History } from '../history/history.js'
import type { TraceOptions } from './lines.js'
import { TraceOutlet, type TraceSink } from './outlet.js'
import { pastOf } from './past.js'
import { Selector } from './selector.js'
import { Trace } from './trace.js'

/** Sends lines until the sink closes. Throws a UserError, before the first, for a bad filter or condition. */
export async function follow(broker: Broker, history: History, options: TraceOptions, sink: TraceSink): Promise<void> {
  const node = broker.config.name
  const selector = new Selector(options)
  const outlet = new TraceOutlet(sink, node, options.maxRate)
  const trace = new Trace(broker, selector, outlet)
  try {
    const now = await broker.turn.run(() => {
      trace.start(history)
      sink.write({ type: 'attached', node })
      return broker.turn.wall
    })
    if (options.since !== undefined) {
      const slices = new Slices(sink.signal)
      const past = await pastOf(broker, history, selector, now - options.since, now, slices)
      await sendEach(past, (dated) => stamped(dated, node), sink, slices)
      sink.write({ type: 'live', node })
    }
    outlet.open()
    await sink.closed
  } finally {
    trace.stop()
    outlet.close()
  }
}
