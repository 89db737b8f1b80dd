import type { Broker } from '../../broker/broker.js'
import type { RecentTopic } from '../../broker/recent-topics.js'
import { qosOf } from '../../mqtt/packet.js'
import type { Slices } from '../../pacing/slices.js'
import type { Dated } from '../history/facts.js'
import type { History } from '../history/history.js'
import { describePayload } from './content.js'
import { causeOf } from './describe.js'
import type { MessageFacts } from './lines.js'
import type { Selector } from './selector.js'

/** What the history holds between those times, and each recent topic's last message, the oldest first. */
export async function pastOf(
  broker: Broker,
  history: History,
  selector: Selector,
  since: number,
  until: number,
  slices: Slices,
): Promise<Dated[]> {
  const { recentTopics } = broker
  const found: Dated[] = []
  const offer = (dated: Dated): void => {
    const { facts, lastAt, firstAt = lastAt } = dated
    // What began later is told live.
    if (firstAt > until) return
    if (selector.wants(facts, facts.type === 'message' ? facts.from : facts)) found.push({ ...dated })
  }
  await slices.each(recentTopics.entries, (entry) => {
    if (entry.lastAt >= since) offer({ facts: lastMessage(broker, entry), count: entry.count, lastAt: entry.lastAt })
  })
  await slices.each(history.since(since), offer)
  const order = (one: Dated, other: Dated): number => one.lastAt - other.lastAt || stage(one) - stage(other)
  return slices.sort(found, order)
}

/** Within one turn the clock stands still, but a client connects before it does anything, and leaves afterwards. */
const STAGES = [
  'connected',
  'subscription-refused',
  'message',
  'delivery',
  'disconnected',
  'will',
  'last-words',
  'dead-letter',
  'session-ended',
]
const stage = ({ facts }: Dated): number =>
  STAGES.indexOf(facts.type === 'message' && facts.from.kind === 'will' ? 'last-words' : facts.type)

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
