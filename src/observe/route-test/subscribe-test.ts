import type { Permits, Verdict } from '../../auth/access.js'
import { TargetTopics } from '../../config/checks/target-topics.js'
import type { Slices } from '../../pacing/slices.js'
import { UserError } from '../../text/user-error.js'
import { parseRequestedFilter } from '../../topics/filter.js'
import { Topic, topicFault } from '../../topics/topic.js'
import { describePermit } from '../trace/describe.js'
import type { PermitView } from '../trace/lines.js'
import {
  type AnswerSource,
  type Asker,
  answerSource,
  type Judged,
  judgeAsker,
  type RouteTestContext,
  whyKeptOut,
  withAnyClientId,
} from './asker.js'

const MAX_LISTED = 100
const SUBSCRIBE_HOOKS = ['client.authorize', 'client.subscribe']

export interface SubscribeQuestion extends Asker {
  /** With any `$share/GROUP/`, `$queue/` or `$local/` prefix. */
  filter: string
}

/** How much of what a filter matches its subscriber is sent. An accepted filter gets `none` if it is one denied topic. */
type Reach = 'all' | 'part' | 'none'

export interface SubscribeAnswer extends AnswerSource {
  filter: string
  /** False only if a subscriber was named and is refused. */
  allowed: boolean
  /** The subscriber that was named, the permit that decides for it, and how much it would get. */
  from?: Judged<Verdict>['from']
  permit?: PermitView
  gets?: Reach
  /** If no subscriber was named: the first few who may subscribe, and their total number. */
  subscribers?: { kind: string; username?: string; why: string; line?: number }[]
  subscriberCount?: number
  /** The first few routes whose copies it could match, and their total number. */
  routes: { source: string; target: string; line?: number }[]
  routeCount: number
  /** From a running broker: the retained messages that it would be sent, and those that its permits withhold. */
  retained?: { sent: number; withheld: number }
}

type FilterVerdict = Verdict & { permits: Permits; gets: Reach }

function judgeFilter(filter: string, permits: Permits): FilterVerdict {
  const verdict = permits.judgeFilter(filter)
  const isTopic = topicFault(filter) === undefined
  const gets = isTopic ? (permits.mayReceive(Topic.of(filter)) ? 'all' : 'none') : verdict.partly ? 'part' : 'all'
  return { ...verdict, permits, gets: verdict.allowed ? gets : 'none' }
}

/** What a SUBSCRIBE would be answered and sent, from the real permits. */
export async function subscribeTest(
  context: RouteTestContext,
  question: SubscribeQuestion,
  slices: Slices,
): Promise<SubscribeAnswer> {
  const parsed = parseRequestedFilter(question.filter)
  if (typeof parsed === 'string') throw new UserError(`The filter ${parsed}`)
  const { filter, group } = parsed
  const judged = judgeAsker(context, question, filter, (permits) => judgeFilter(filter, permits))
  const verdict: (Verdict & Partial<FilterVerdict>) | undefined = judged?.verdict
  const allowed = verdict?.allowed ?? true
  const routes: SubscribeAnswer['routes'] = []
  await slices.each(allowed ? context.broker.config.routes : [], ({ source, target, line }) => {
    if (TargetTopics.ofRoute({ source, target }).overlapsFilter(filter)) routes.push({ source, target, line })
  })
  // A shared subscription is sent no retained messages.
  const replays = allowed && context.plugins !== undefined && group === undefined
  return {
    filter: question.filter,
    allowed,
    ...answerSource(context, question, SUBSCRIBE_HOOKS),
    ...(judged && verdict
      ? { from: judged.from, permit: describePermit(verdict), gets: verdict.gets ?? 'none' }
      : await subscribersOf(context, question, filter, slices)),
    routes: routes.slice(0, MAX_LISTED),
    routeCount: routes.length,
    retained: replays ? await countRetained(context, filter, verdict?.permits, slices) : undefined,
  }
}

async function subscribersOf(
  context: RouteTestContext,
  asker: Asker,
  filter: string,
  slices: Slices,
): Promise<Pick<SubscribeAnswer, 'subscribers' | 'subscriberCount'>> {
  const { access } = context
  const subscribers: SubscribeAnswer['subscribers'] = []
  let subscriberCount = 0
  const judge = (permits: Permits): FilterVerdict => judgeFilter(filter, permits)
  await slices.each(access.identities(filter), (identities) => {
    for (const identity of identities) {
      const permitsFor = (clientId: string): Permits | undefined => access.permitsOf(identity, clientId)
      const permits = permitsFor('%c')
      const verdict = permits && withAnyClientId(filter, judge(permits), permitsFor, judge)
      if (!verdict || verdict.gets === 'none') continue
      const { kind, username } = identity
      if (whyKeptOut(context, asker, { username }, identity) !== undefined) continue
      if (++subscriberCount <= MAX_LISTED)
        subscribers.push({ kind, username, why: verdict.why, line: verdict.rule?.line })
      return
    }
  })
  return { subscribers, subscriberCount }
}

async function countRetained(
  { broker }: RouteTestContext,
  filter: string,
  permits: Permits | undefined,
  slices: Slices,
): Promise<SubscribeAnswer['retained']> {
  const counts = { sent: 0, withheld: 0 }
  await slices.each(broker.retained.scan(filter), (entry) => {
    if (entry) counts[permits?.mayReceive(entry.toMessage().topic) === false ? 'withheld' : 'sent']++
  })
  return counts
}
