import type { Verdict } from '../../auth/access.js'
import type { PermittedPublisher } from '../../auth/publishers.js'
import type { Broker } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import { Origin } from '../../broker/model/origin.js'
import type { QoS } from '../../mqtt/packet.js'
import type { Slices } from '../../pacing/slices.js'
import { UserError } from '../../text/user-error.js'
import { type Topic, topicFault } from '../../topics/topic.js'
import { subscriberNames } from '../subscribers.js'
import { causeOf, describeHops, describePermit } from '../trace/describe.js'
import type { HopView, PermitView } from '../trace/lines.js'
import {
  type AnswerSource,
  type Asker,
  answerSource,
  type Judged,
  judgeAsker,
  type RouteTestContext,
  whyKeptOut,
} from './asker.js'
import { type Difference, isDeliberate, NearMisses } from './near-miss.js'
import { remoteTopicOf } from './remote-topic.js'

const MAX_NEAREST = 5
const MAX_HOPS_SEARCHED = 10
const MAX_PUBLISHERS = 100
/** The hooks that could change the outcome of a real publish. */
const PUBLISH_HOOKS = ['client.authorize', 'message.publish']

export interface RouteQuestion extends Asker {
  topic: string
  qos?: QoS
  retain?: boolean
}

export interface RouteAnswer extends AnswerSource {
  topic: string
  /** False only if a publisher was named and is denied. */
  allowed: boolean
  /** The publisher that was named, and the permit that decides for it. */
  from?: Judged<Verdict>['from']
  permit?: PermitView
  /** If no publisher was named: the first few who may publish here, and their total number. */
  publishers?: { kind: string; username?: string; clientId?: string; why: string; line?: number }[]
  publisherCount?: number
  whyNoPublisher?: string
  hops: HopView[]
  /**
   * Filters that nearly match a hop. For a hop with subscribers, only those that differ by case, a space or a slash.
   */
  nearest: { topic: string; filter: string; wantedBy: string; differences: Pick<Difference, 'kind' | 'words'>[] }[]
}

/** What a publish would do, from the real permits and the real planner. */
export async function routeTest(
  context: RouteTestContext,
  question: RouteQuestion,
  slices: Slices,
): Promise<RouteAnswer> {
  const { broker } = context
  const { topic, user, client, qos = 0, retain = false } = question
  const fault = topicFault(topic)
  if (fault !== undefined) throw new UserError(`The topic ${fault}`)
  const message = Message.of({ topic, payload: '?', qos, retain }, new Origin('client', client ?? '', user))
  const checked = judgeAsker(context, question, topic, (permits) => permits.explainPublish(message.topic))
  const allowed = checked?.verdict.allowed ?? true
  const hops: HopView[] = allowed
    ? await broker.turn.run(() => describeHops(broker.router.preview(message), (_hop, index) => String(index)))
    : [{ id: '0', topic, qos, retain, outcome: 'denied', ...causeOf('denied', checked?.verdict.why), deliveries: [] }]
  for (const hop of hops)
    for (const delivery of hop.deliveries) {
      const remote = remoteTopicOf(broker.config, delivery.bridge, hop.topic)
      if (remote !== undefined) delivery.remoteTopic = remote.topic
    }
  await slices.pause()
  return {
    topic,
    allowed,
    ...answerSource(context, question, PUBLISH_HOOKS),
    ...(checked
      ? { from: checked.from, permit: describePermit(checked.verdict) }
      : await publishersOf(context, question, message.topic, slices)),
    hops,
    nearest: await nearestTo(broker, hops, slices),
  }
}

async function publishersOf(
  context: RouteTestContext,
  asker: Asker,
  topic: Topic,
  slices: Slices,
): Promise<Pick<RouteAnswer, 'publishers' | 'publisherCount' | 'whyNoPublisher'>> {
  const { access } = context
  const all: PermittedPublisher[] = []
  let whyNoPublisher: string | undefined
  await slices.each(access.publishersOf(topic), (publisher) => {
    if (publisher === undefined) return
    const { identity, clientId } = publisher
    const why = whyKeptOut(context, asker, { username: identity.username, clientId }, identity)
    if (why === undefined) all.push(publisher)
    else whyNoPublisher = why
  })
  if (all.length > 0) whyNoPublisher = undefined
  const publishers = all
    .slice(0, MAX_PUBLISHERS)
    .map(({ identity, clientId, verdict }) => ({ ...identity, clientId, why: verdict.why, line: verdict.rule?.line }))
  await slices.each(all.length === 0 && whyNoPublisher === undefined ? access.whyNoPublisher(topic) : [], (why) => {
    whyNoPublisher = why
  })
  return { publishers, publisherCount: all.length, whyNoPublisher }
}

async function nearestTo(broker: Broker, hops: HopView[], slices: Slices): Promise<RouteAnswer['nearest']> {
  const search = new NearMisses(broker.subscriptions.trie, slices)
  const topics = new Set(hops.map(({ topic }) => topic))
  const nearest: RouteAnswer['nearest'] = []
  for (const { topic, outcome } of hops.slice(0, MAX_HOPS_SEARCHED)) {
    if (outcome !== 'routed' && outcome !== 'no-subscribers') continue
    const unwanted = outcome === 'no-subscribers'
    const misses = (await search.of(topic, unwanted ? Number.POSITIVE_INFINITY : 0))
      .filter(({ differences }) => unwanted || !differences.some(isDeliberate))
      // A filter that matches another hop is no near miss: usually it is the route that made this copy.
      .filter(({ meant }) => meant === topic || !topics.has(meant))
    for (const { subscribers, differences } of misses.slice(0, MAX_NEAREST)) {
      const words = differences.map(({ kind, words }) => ({ kind, words }))
      nearest.push({ topic, filter: subscribers.filter, wantedBy: subscriberNames(subscribers), differences: words })
    }
  }
  return nearest
}
