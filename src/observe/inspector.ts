import type { Slices } from '../api/slices.js'
import { diagnose, type Examined } from './doctor/doctor.js'
import type { Finding } from './doctor/findings.js'
import { History, type Recorded } from './history/history.js'
import type { Disconnected, Stamp, TraceOptions } from './trace/lines.js'
import { TraceOutlet, type TraceSink } from './trace/outlet.js'
import { pastLines, stamped } from './trace/past.js'
import { Selector } from './trace/selector.js'
import { Trace } from './trace/trace.js'

/** Explains the broker: its history, live traces and doctor's findings. */
export class Inspector {
  readonly history: History

  constructor(private readonly hub: Recorded & Examined) {
    this.history = new History(hub)
  }

  start(): void {
    this.history.start()
  }

  /** The history's listeners go with the broker, and each trace with its reader. */
  stop(): void {}

  /** How that client's last connection ended, if the history still knows. */
  lastDisconnect(clientId: string): (Disconnected & Stamp) | undefined {
    const note = this.history.lastDisconnect(clientId)
    return note && stamped(note, this.hub.broker.config.name)
  }

  /** Sends lines until the sink closes. Throws a UserError, before the first, for a bad filter or condition. */
  async trace(options: TraceOptions, sink: TraceSink, slices: Slices): Promise<void> {
    const { broker } = this.hub
    const selector = new Selector(options)
    const outlet = new TraceOutlet(sink, broker.config.name, options.maxRate)
    const trace = new Trace(broker, selector, outlet)
    try {
      const now = await broker.turn.run(() => {
        trace.start(this.history)
        sink.write({ type: 'attached', node: broker.config.name })
        return broker.turn.wall
      })
      if (options.since !== undefined) {
        for await (const line of pastLines(broker, this.history, selector, now - options.since, now, slices)) {
          sink.write(line)
          if (sink.congested) await sink.drained()
        }
        sink.write({ type: 'live', node: broker.config.name })
      }
      outlet.open()
      await sink.closed
    } finally {
      trace.stop()
      outlet.close()
    }
  }

  diagnose(slices: Slices, back?: number): Promise<Finding[]> {
    return diagnose(this.hub, this.history, slices, back)
  }
}
