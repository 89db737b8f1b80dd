import type { Broker } from '../../broker/index.js'
import { BoundedCache } from '../../pacing/bounded-cache.js'
import type { Slices } from '../../pacing/slices.js'
import { isoTime } from '../../text/phrases.js'
import type { RouteTestContext } from '../route-test/asker.js'
import { Coverage } from '../source/coverage.js'
import type { EventSource, TimeRange } from '../source/event-source.js'
import type { Gap, MessageLine } from '../trace/lines.js'
import { type Handling, TwoConfigs } from './recorded-publishes.js'
import { type Disconnect, SessionImpact, type SubscriptionImpact, type Tally } from './session-impact.js'

const MAX_ROWS = 1000
const MAX_EXAMPLES = 3

/** Recorded publishes of one user that the new config treats differently in the same way. */
export interface PublishImpact {
  effect: 'denied' | 'allowed' | 'rerouted'
  /** Missing for an anonymous client, a bridge, a plugin and the API. */
  username?: string
  /** The permit that would decide, or the routes and bridges that would be gained and lost. */
  why: string
  line?: number
  count: number
  /** The first few. */
  topics: string[]
  clientIds: string[]
}

/** What a reload would do. Each list holds at most 1,000 rows, and the totals count everything. */
export interface ReloadImpact {
  disconnected: Disconnect[]
  subscriptions: SubscriptionImpact[]
  publishes: PublishImpact[]
  totals: Record<'disconnected' | 'quiet' | 'reduced' | PublishImpact['effect'], number>
  recording: {
    since: string
    messages: number
    /** Of those, how many came from a client whose permits are no longer known. */
    unjudged: number
    gaps: Gap[]
  }
}

/** What one more publish of the same kind adds to. */
interface Outcome {
  before: Tally[]
  after: Tally[]
  impact?: PublishImpact
  unjudged?: true
}

/** `before` and `after` are brokers without clients, on the running config and on the next. Nothing is changed. */
export async function reloadImpact(
  live: Broker,
  [before, after]: [RouteTestContext, RouteTestContext],
  source: Pick<EventSource, 'past'>,
  range: TimeRange,
  slices: Slices,
  signal: AbortSignal,
): Promise<ReloadImpact> {
  const sessions = new SessionImpact(live, after.access, slices)
  await sessions.reviewSessions()
  const traffic = new TrafficImpact(new TwoConfigs(live, before, after), sessions)
  const coverage = new Coverage()
  for await (const lines of source.past(range, signal)) {
    for (const line of lines) {
      if (line.type === 'gap') coverage.add(line)
      if (line.type !== 'message' || line.parent !== undefined) continue
      if (!traffic.countKnown(line)) await traffic.countNew(line)
      if (slices.due()) await slices.pause()
    }
  }
  const subscriptions = await sessions.subscriptions()
  const quiet = subscriptions.filter(({ effect }) => effect === 'quiet').length
  return {
    disconnected: sessions.disconnects.slice(0, MAX_ROWS),
    subscriptions: subscriptions.slice(0, MAX_ROWS),
    publishes: [...traffic.impacts.values()].sort((one, other) => other.count - one.count),
    totals: {
      disconnected: sessions.disconnects.length,
      quiet,
      reduced: subscriptions.length - quiet,
      ...traffic.totals,
    },
    recording: {
      since: isoTime(range.since),
      messages: traffic.messages,
      unjudged: traffic.unjudged,
      gaps: coverage.list(),
    },
  }
}

const keyOf = ({ from, topic, qos, retain }: MessageLine): string =>
  `${from.kind}\0${from.username ?? ''}\0${from.clientId}\0${qos}${retain ? 'r' : ''}\0${topic}`

/** Most publishes repeat an earlier one's sender and topic, so each kind is worked out once. */
class TrafficImpact {
  readonly impacts = new Map<string, PublishImpact>()
  readonly totals = { denied: 0, allowed: 0, rerouted: 0 }
  messages = 0
  unjudged = 0
  private readonly known = new BoundedCache<string, Outcome>()

  constructor(
    private readonly configs: TwoConfigs,
    private readonly sessions: SessionImpact,
  ) {}

  countKnown(line: MessageLine): boolean {
    const outcome = this.known.get(keyOf(line))
    if (outcome === undefined) return false
    this.messages++
    if (outcome.unjudged) this.unjudged++
    for (const tally of outcome.before) tally.before++
    for (const tally of outcome.after) tally.after++
    if (outcome.impact) {
      outcome.impact.count++
      this.totals[outcome.impact.effect]++
    }
    return true
  }

  async countNew(line: MessageLine): Promise<void> {
    const handled = await this.configs.handle(line)
    // What cannot be judged is taken to go on as it did.
    const asRecorded = line.outcome === 'denied' ? [] : [line.topic]
    const tallies = (side: keyof Tally, topics = asRecorded): Tally[] =>
      topics.flatMap((topic) => this.sessions.talliesOf(topic, side))
    this.known.set(keyOf(line), {
      before: tallies('before', handled?.[0].topics),
      after: tallies('after', handled?.[1].topics),
      ...(handled ? { impact: this.impactOf(line, ...handled) } : { unjudged: true }),
    })
    this.countKnown(line)
  }

  private impactOf({ from, topic }: MessageLine, before: Handling, after: Handling): PublishImpact | undefined {
    const change = changeOf(before, after)
    if (change === undefined) return undefined
    // A reason may quote the client's id, which would give each device a row.
    const key = `${change.effect}\0${from.username}\0${change.line ?? change.why}`
    const impact = this.impacts.get(key) ?? { ...change, username: from.username, count: 0, topics: [], clientIds: [] }
    if (this.impacts.size < MAX_ROWS) this.impacts.set(key, impact)
    addExample(impact.topics, topic)
    addExample(impact.clientIds, from.clientId)
    return impact
  }
}

function addExample(examples: string[], example: string | undefined): void {
  if (example !== undefined && examples.length < MAX_EXAMPLES && !examples.includes(example)) examples.push(example)
}

function changeOf(before: Handling, after: Handling): Pick<PublishImpact, 'effect' | 'why' | 'line'> | undefined {
  if (before.allowed !== after.allowed)
    return { effect: after.allowed ? 'allowed' : 'denied', why: after.why ?? '', line: after.line }
  const only = (one: Handling, other: Handling, verb: string): string[] =>
    [...one.ways].filter(([key]) => !other.ways.has(key)).map(([, way]) => `${verb} ${way}`)
  const differences = new Set([...only(before, after, 'loses'), ...only(after, before, 'gains')])
  return differences.size > 0 ? { effect: 'rerouted', why: [...differences].join('; ') } : undefined
}
