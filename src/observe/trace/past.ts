import type { Broker, RecentTopic } from '../../broker/index.js'
import { qosOf } from '../../mqtt/packet.js'
import type { Slices } from '../../pacing/slices.js'
import type { TimedEvent } from '../history/facts.js'
import type { EventHistory } from '../history/history.js'
import { describePayload } from './content.js'
import { causeOf } from './describe.js'
import type { MessageFacts } from './lines.js'
import type { TraceSelector } from './selector.js'

/** The history's events between two times, and each recent topic's last message, oldest first. */
export async function pastEvents(
  broker: Broker,
  history: EventHistory,
  selector: TraceSelector,
  since: number,
  until: number,
  slices: Slices,
): Promise<TimedEvent[]> {
  const { recentTopics } = broker
  const found: TimedEvent[] = []
  const offer = (event: TimedEvent): void => {
    const { facts, lastAt, firstAt = lastAt } = event
    // Events that began later are sent live.
    if (firstAt > until) return
    if (selector.wants(facts, facts.type === 'message' ? facts.from : facts)) found.push({ ...event })
  }
  await slices.each(recentTopics.entries, (entry) => {
    if (entry.lastAt >= since) offer({ facts: lastMessage(broker, entry), count: entry.count, lastAt: entry.lastAt })
  })
  await slices.each(history.since(since), offer)
  const order = (one: TimedEvent, other: TimedEvent): number => one.lastAt - other.lastAt || rank(one) - rank(other)
  return slices.sort(found, order)
}

/** Breaks ties: all events of one turn have the same time, but a client connects first and disconnects last. */
const EVENT_ORDER = [
  'connected',
  'subscription-refused',
  'message',
  'delivery',
  'disconnected',
  'will',
  'will-message',
  'dead-letter',
  'session-ended',
]
const rank = ({ facts }: TimedEvent): number =>
  EVENT_ORDER.indexOf(facts.type === 'message' && facts.from.kind === 'will' ? 'will-message' : facts.type)

function lastMessage({ recentTopics, config }: Broker, entry: RecentTopic): MessageFacts {
  const unwanted = entry.unmatched === entry.count
  return {
    type: 'message',
    id: `${config.name}:last-${entry.cell}`,
    topic: entry.name,
    qos: qosOf(entry.header),
    retain: (entry.header & 1) === 1,
    from: entry.origin.toJSON(),
    outcome: unwanted ? 'no-subscribers' : 'routed',
    ...(unwanted && causeOf('no-subscribers')),
    deliveries: [],
    ...describePayload(recentTopics.valueOf(entry), entry.size),
  }
}
