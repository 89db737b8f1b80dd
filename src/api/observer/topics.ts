import type { LastMessage, ObservedTopic } from '../../observe/observer/observed-topics.js'
import { isoTime } from '../../text/phrases.js'
import { covers } from '../../topics/filter.js'
import type { InputOf } from '../client/operation-types.js'
import { listHandlers, only } from '../listing.js'
import type { CallHandlers } from '../operation.js'
import type { RetainedRow } from '../operations/messages/retained.js'
import type { BranchRow, TopicRow } from '../operations/messages/topics.js'
import type { PictureContext } from './observed.js'

type Branch = Omit<BranchRow, 'recent' | 'retained'> & { exact?: ObservedTopic }

/** An unknown sender has an empty id. */
const messageFields = ({ at, from, qos, content }: LastMessage) => ({
  time: isoTime(at),
  from: { clientId: '', ...from },
  qos,
  ...content,
})

function topicRow(topic: ObservedTopic, { now }: PictureContext): TopicRow {
  const { name, count, unmatched, messages, retained, last } = topic
  return { topic: name, count, unmatched, rate: messages.at(now), retained: !!retained, ...messageFields(last) }
}

const retainedRow = ({ name, retained }: ObservedTopic): RetainedRow | undefined =>
  retained && { topic: name, id: String(retained.at), replays: 0, ...messageFields(retained) }

function branchRow({ exact, ...branch }: Branch, context: PictureContext): BranchRow {
  return {
    ...branch,
    rate: Math.round(100 * branch.rate) / 100,
    recent: exact?.count ? topicRow(exact, context) : undefined,
    retained: exact && retainedRow(exact),
  }
}

function* branchesOf({ picture, now }: PictureContext, parent: string | undefined): Generator<Branch | undefined> {
  const prefix = parent === undefined ? '' : `${parent}/`
  const branches = new Map<string, Branch>()
  for (const topic of picture.topics.byName.values()) {
    yield undefined
    if (!topic.name.startsWith(prefix)) continue
    const [level] = topic.name.slice(prefix.length).split('/', 1)
    const branch = branches.get(level) ?? { level, topic: prefix + level, leaf: true, topics: 0, count: 0, rate: 0 }
    branches.set(level, branch)
    branch.topics++
    branch.count += topic.count
    branch.rate += topic.messages.at(now)
    if (topic.name === branch.topic) branch.exact = topic
    else branch.leaf = false
  }
  yield* branches.values()
}

const topicSorts = {
  topic: ({ name }: ObservedTopic) => name,
  rate: ({ messages, count }: ObservedTopic, { now }: PictureContext) => messages.at(now) + count / 1e15,
  count: ({ count }: ObservedTopic) => count,
}

export const topicHandlers: Record<string, CallHandlers<PictureContext>> = {
  'topics.list': listHandlers({
    items: ({ picture }: PictureContext, { filter }: InputOf<'topics.list'>) =>
      only(
        picture.topics.byName.values(),
        ({ name, count }) => count > 0 && (filter === undefined || covers(filter, name)),
      ),
    text: ({ name, origin }) => `${name}\n${origin.clientId ?? ''}`,
    sorts: { ...topicSorts, size: ({ last }) => last.content.size, newest: ({ lastAt }) => lastAt },
    row: topicRow,
  }),
  'topics.children': listHandlers({
    items: (context: PictureContext, { parent }: InputOf<'topics.children'>) => branchesOf(context, parent),
    text: ({ level }) => level,
    sorts: { level: ({ level }) => level, rate: ({ rate }) => rate, count: ({ count }) => count },
    row: branchRow,
  }),
  'topics.search': listHandlers({
    items: ({ picture }: PictureContext) => picture.topics.byName.values(),
    text: ({ name }) => name,
    sorts: topicSorts,
    row(exact, context) {
      const { name, count, messages } = exact
      return branchRow(
        { level: name, topic: name, leaf: true, topics: 1, count, rate: messages.at(context.now), exact },
        context,
      )
    },
  }),
}
