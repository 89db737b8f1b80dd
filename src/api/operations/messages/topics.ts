import { z } from 'zod'
import type { Broker, RecentTopic } from '../../../broker/index.js'
import { DROPS, type DropReason } from '../../../broker/model/drops.js'
import { Origin } from '../../../broker/model/origin.js'
import { type QoS, qosOf } from '../../../mqtt/packet.js'
import { Reason } from '../../../mqtt/reasons.js'
import { describePayload } from '../../../observe/trace/content.js'
import { outcomeOf } from '../../../observe/trace/describe.js'
import type { ContentView, PublisherView } from '../../../observe/trace/lines.js'
import { isoTime } from '../../../text/phrases.js'
import { covers } from '../../../topics/filter.js'
import type { ApiContext } from '../../context.js'
import { clientId, topicFilter, wholeCluster } from '../../fields.js'
import { listing, only } from '../../listing.js'
import { draftOf, messageFields } from '../../message-json.js'
import { operation } from '../../operation.js'
import { ApiError } from '../../protocol.js'
import { type EarlierMessage, type EarlierTopics, earlierTopics } from './earlier-topics.js'
import { type RetainedRow, retainedRow, scan } from './retained.js'

export interface TopicRow extends ContentView {
  topic: string
  count: number
  /** How many of those had no subscriber. */
  unmatched: number
  /** Messages a second. */
  rate: number
  /** This and the fields below describe the last message. */
  time: string
  from: PublisherView & { clientId: string }
  qos: QoS
  /** Whether the topic has a retained message now. */
  retained: boolean
}

/** A level of the tree of recent and retained topics. */
interface TopicLevel {
  level: string
  topic: string
  leaf: boolean
  /** `topics`, `count` and `rate` cover the recent topics at and below this level. */
  topics: number
  count: number
  rate: number
}

type FoundLevel = TopicLevel & { entry?: RecentTopic; earlier?: EarlierMessage }

export interface BranchRow extends TopicLevel {
  /** Set if this exact topic was published recently, or with a `count` of 0 before the start. Likewise `retained`, if it has a retained message. */
  recent?: TopicRow
  retained?: RetainedRow
}

const rounded = (rate: number): number => Math.round(100 * rate) / 100

/** Returns undefined for an evicted entry, whose cell now holds another topic's value. */
function topicRow(entry: RecentTopic, { recentTopics, retained }: Broker): TopicRow | undefined {
  if (recentTopics.entries[entry.cell] !== entry) return undefined
  const payload = describePayload(recentTopics.valueOf(entry), entry.size)
  return {
    topic: entry.name,
    count: entry.count,
    unmatched: entry.unmatched,
    rate: rounded(entry.rate),
    time: isoTime(entry.lastAt),
    from: entry.origin.toJSON(),
    qos: qosOf(entry.header),
    retained: retained.trie.get(entry.name) !== undefined,
    ...payload,
  }
}

/** Its count is 0, as counts begin when the broker starts. */
function earlierRow({ from, ...message }: EarlierMessage, retained: boolean): TopicRow {
  return { count: 0, unmatched: 0, rate: 0, retained, from: { clientId: '', ...from }, ...message }
}

const earlierOf = ({ recorder, startedAt }: ApiContext): Promise<EarlierTopics> =>
  earlierTopics(recorder.source, startedAt)

/** The topics published since the start, and then the others that the recording has. */
function* knownTopics({ recentTopics }: Broker, earlierRows: EarlierTopics): Generator<FoundLevel | undefined> {
  const seen = new Set<string>()
  for (const entry of recentTopics.entries) {
    const { name, count, rate } = entry
    if (earlierRows.has(name)) seen.add(name)
    yield { level: name, topic: name, leaf: true, topics: 1, count, rate, entry }
  }
  for (const [topic, earlier] of earlierRows)
    yield seen.has(topic) ? undefined : { level: topic, topic, leaf: true, topics: 1, count: 0, rate: 0, earlier }
}

function* branchesOf(
  broker: Broker,
  earlierRows: EarlierTopics,
  parent: string | undefined,
): Generator<FoundLevel | undefined> {
  const prefix = parent === undefined ? '' : `${parent}/`
  const branches = new Map<string, FoundLevel>()
  const branchAt = (level: string): FoundLevel =>
    branches.get(level) ?? { level, topic: prefix + level, leaf: true, topics: 0, count: 0, rate: 0 }
  for (const known of knownTopics(broker, earlierRows)) {
    yield undefined
    if (!known?.topic.startsWith(prefix)) continue
    const [level] = known.topic.slice(prefix.length).split('/', 1)
    const branch = branchAt(level)
    branches.set(level, branch)
    branch.topics++
    branch.count += known.count
    branch.rate += known.rate
    if (known.topic === branch.topic) Object.assign(branch, { entry: known.entry, earlier: known.earlier })
    else branch.leaf = false
  }
  const { trie } = broker.retained
  const node = parent === undefined ? trie.root : trie.node(parent)
  for (const { level, leaf } of node?.children() ?? []) {
    const branch = branchAt(level)
    branches.delete(level)
    branch.leaf &&= leaf
    yield branch
  }
  yield* branches.values()
}

/** Every recent or retained topic once, as a leaf whose level is its whole name. */
function* wholeTopics(broker: Broker, earlierRows: EarlierTopics): Generator<FoundLevel | undefined> {
  const recent = new Set<string>()
  for (const known of knownTopics(broker, earlierRows)) {
    if (known) recent.add(known.topic)
    yield known
  }
  for (const filter of [undefined, '$SYS/#']) {
    for (const kept of scan(broker, filter)) {
      const topic = kept?.toMessage().topic.toString()
      const known = topic === undefined || recent.has(topic)
      yield known ? undefined : { level: topic, topic, leaf: true, topics: 0, count: 0, rate: 0 }
    }
  }
}

function branchRow({ entry, earlier, ...branch }: FoundLevel, broker: Broker): BranchRow {
  const kept = broker.retained.trie.get(branch.topic)
  return {
    ...branch,
    rate: rounded(branch.rate),
    recent: entry ? topicRow(entry, broker) : earlier && earlierRow(earlier, kept !== undefined),
    retained: kept && retainedRow(kept),
  }
}

function refuseIfNotKept(failure: DropReason | undefined): void {
  if (failure === undefined || DROPS[failure].reason !== Reason.quotaExceeded) return
  throw new ApiError(507, `The message was refused: ${DROPS[failure].sentence}`, `See ${DROPS[failure].key}.`)
}

export const topics = {
  'topics.list': listing({
    path: '/v1/topics',
    summary: 'Topics published recently, each with its last publisher, value, count and rate',
    filters: {
      cluster: wholeCluster,
      filter: topicFilter.optional().describe('Only topics that this filter matches.'),
    },
    items: ({ broker }, { filter }) =>
      only(broker.recentTopics.entries, ({ name }) => filter === undefined || covers(filter, name)),
    text: ({ name, origin }) => `${name}\n${origin.clientId}`,
    sorts: {
      topic: ({ name }) => name,
      rate: ({ rate, count }) => rate + count / 1e15,
      count: ({ count }) => count,
      size: ({ size }) => size,
      newest: ({ lastAt }) => lastAt,
    },
    row: (entry, { broker }) => topicRow(entry, broker),
  }),

  'topics.children': listing({
    path: '/v1/topics/children',
    summary: 'The children of one node of the tree of recent and retained topics',
    filters: { parent: z.string().optional().describe("The node's `topic`. Without it, the root.") },
    items: async (context, { parent }) => branchesOf(context.broker, await earlierOf(context), parent),
    text: ({ level }) => level,
    sorts: { level: ({ level }) => level, rate: ({ rate }) => rate, count: ({ count }) => count },
    row: (branch, { broker }) => branchRow(branch, broker),
  }),

  'topics.search': listing({
    path: '/v1/topics/search',
    summary: 'Recent and retained topics together, from every level of their tree',
    filters: {},
    items: async (context) => wholeTopics(context.broker, await earlierOf(context)),
    text: ({ topic }) => topic,
    sorts: { topic: ({ topic }) => topic, rate: ({ rate }) => rate, count: ({ count }) => count },
    row: (branch, { broker }) => branchRow(branch, broker),
  }),

  publish: operation({
    method: 'POST',
    path: '/v1/publish',
    summary: 'Publish a message, without checking permits. The response comes once whatever must be kept is on disk',
    input: z.strictObject({
      ...messageFields,
      retain: z.boolean().default(false),
      clientId: clientId.max(256).default('api').describe('The name that traces show as its publisher.'),
    }),
    async run({ broker }, input) {
      const draft = { ...draftOf(input, broker.config.limits.packetSize), retain: input.retain }
      const { id, deliveries, failure } = await broker.publish(draft, new Origin('api', input.clientId))
      refuseIfNotKept(failure)
      return {
        id: `${broker.config.name}:${id}`,
        outcome: outcomeOf(failure),
        deliveries,
        reason: failure && DROPS[failure].sentence,
      }
    },
  }),
}
