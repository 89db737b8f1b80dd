import type { Broker } from '../../broker/index.js'
import { Slices } from '../../pacing/slices.js'
import { stamped } from '../history/facts.js'
import { coversManyTopics, type EventHistory } from '../history/history.js'
import { pastEvents } from '../trace/past.js'
import { TraceSelector } from '../trace/selector.js'
import { Trace } from '../trace/trace.js'
import type { EventSource, SummaryLine } from './event-source.js'
import { dropsOf, isTraffic } from './line-source.js'

interface BrokerParts {
  broker: Broker
  inspector: { history: EventHistory }
}

/** A running broker as a source of events. */
export function brokerSource({ broker, inspector: { history } }: BrokerParts): EventSource {
  const { name } = broker.config
  return {
    info: { kind: 'broker', name, blindSpots: [] },
    async *past(query, signal) {
      const selector = new TraceSelector(query)
      const events = await pastEvents(broker, history, selector, query.since, query.until, new Slices(signal))
      for (let at = 0; at < events.length; at += 256)
        yield events.slice(at, at + 256).map((each) => stamped(each, name))
    },
    async *summary({ since }) {
      const entries = history.since(since).sort((one, other) => one.lastAt - other.lastAt)
      yield entries.flatMap((entry): SummaryLine[] => {
        const line = stamped(entry, name)
        const manyTopics = coversManyTopics(entry) || undefined
        return isTraffic(line) ? dropsOf(line).map((drops) => ({ ...drops, manyTopics })) : [line]
      })
    },
    live(selector, writer) {
      const trace = new Trace(broker, selector, writer)
      trace.start(history)
      return () => trace.stop()
    },
  }
}
