import type { Slices } from '../../api/slices.js'
import type { Broker } from '../../broker/broker.js'
import type { RecentTopic } from '../../broker/recent-topics.js'
import type { QoS } from '../../mqtt/packet.js'
import type { History } from '../history/history.js'
import type { Note } from '../history/shelf.js'
import { causeOf, describePayload } from './describe.js'
import type { Facts, MessageFacts, Stamp } from './lines.js'
import type { Selector } from './selector.js'

type Dated = Pick<Note<Facts>, 'facts' | 'count' | 'lastAt'> & { firstAt?: number }

export function stamped<Kind extends Facts>(
  { facts, count, firstAt, lastAt }: Dated & { facts: Kind },
  node: string,
): Kind & Stamp {
  const firstTime = count > 1 && firstAt !== undefined ? new Date(firstAt).toISOString() : undefined
  return { ...facts, time: new Date(lastAt).toISOString(), node, past: true, count, firstTime }
}

/** What the history holds between those times, and each recent topic's last message, the oldest first. */
export async function* pastLines(
  broker: Broker,
  history: History,
  selector: Selector,
  since: number,
  until: number,
  slices: Slices,
): AsyncGenerator<Facts & Stamp> {
  const { recentTopics, config } = broker
  const found: Dated[] = []
  const offer = (dated: Dated): void => {
    const { facts, lastAt, firstAt = lastAt } = dated
    // What began later is told live.
    if (firstAt > until) return
    if (selector.wants(facts, facts.type === 'message' ? facts.from : facts)) found.push({ ...dated })
  }
  await slices.each(recentTopics.entries, (entry) => {
    recentTopics.flush()
    if (entry.lastAt >= since) offer({ facts: lastMessage(broker, entry), count: entry.count, lastAt: entry.lastAt })
  })
  await slices.each(history.since(since), offer)
  const order = (one: Dated, other: Dated): number => one.lastAt - other.lastAt || stage(one) - stage(other)
  for (const dated of await slices.sort(found, order)) {
    if (slices.due()) await slices.pause()
    yield stamped(dated, config.name)
  }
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
    qos: ((entry.header >> 1) & 3) as QoS,
    retain: (entry.header & 1) === 1,
    from: entry.origin.toJSON(),
    outcome: unwanted ? 'no-subscribers' : 'routed',
    ...(unwanted && causeOf('no-subscribers')),
    deliveries: [],
    ...describePayload(recentTopics.valueOf(entry), entry.size),
  }
}
