import type { Permits } from '../../auth/access.js'
import type { AccessRules } from '../../auth/rules.js'
import type { Broker } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import { Origin } from '../../broker/model/origin.js'
import { Topic } from '../../topics/topic.js'
import type { RouteTestContext } from '../route-test/asker.js'
import { remoteTopicOf } from '../route-test/remote-topic.js'
import { describeHops } from '../trace/describe.js'
import type { MessageLine, PublisherView } from '../trace/lines.js'

/** What one config does with a publish. */
export interface Handling {
  allowed: boolean
  /** The permit that decided, if it needed one. */
  why?: string
  line?: number
  /** The topics on which subscribers would see it: its own and its copies'. */
  topics: string[]
  /** Each route that copies it and each bridge that takes it, as text that is equal if their effect is. */
  ways: Map<string, string>
}

/** Handles recorded publishes under the running config and under the next, each on a broker without clients. */
export class TwoConfigs {
  constructor(
    private readonly live: Pick<Broker, 'sessions' | 'config'>,
    private readonly before: RouteTestContext,
    private readonly after: RouteTestContext,
  ) {}

  /** Undefined if the publisher's permits are not known, as when a plugin let it in and its session has ended. */
  async handle(line: MessageLine): Promise<[before: Handling, after: Handling] | undefined> {
    const needsPermit = line.from.kind === 'client' || line.from.kind === 'will'
    const permitsIn = needsPermit ? this.permitsOf(line) : () => undefined
    if (permitsIn === undefined) return undefined
    const under = async ({ broker, access }: RouteTestContext): Promise<Handling> => {
      const verdict = permitsIn(access)?.explainPublish(Topic.of(line.publishedTopic ?? line.topic))
      if (!needsPermit || verdict?.allowed) return { allowed: true, why: verdict?.why, ...(await routed(broker, line)) }
      const why = verdict?.why ?? `${line.from.username ?? 'an anonymous client'} could no longer log in`
      return { allowed: false, why, line: (verdict?.rule ?? verdict?.nearest)?.line, topics: [], ways: new Map() }
    }
    return [await under(this.before), await under(this.after)]
  }

  /** The recording has no listener, so a client without a session is taken to have come by one that fits its fate. */
  private permitsOf({ from, topic, outcome }: MessageLine): ((access: AccessRules) => Permits | undefined) | undefined {
    const { clientId = '', username } = from
    const { access } = this.before
    const session = this.live.sessions.get(clientId)
    const { listen, jwt } = this.live.config
    const byToken = jwt && username !== undefined ? [{ kind: 'token' as const, username }] : []
    const candidates =
      session && session.identity.username === username
        ? [session.identity]
        : [...listen.flatMap((listener) => access.identityAt(listener, username) ?? []), ...byToken]
    const fits = candidates.find(
      (each) => access.permitsOf(each, clientId)?.mayPublish(Topic.of(topic)) === (outcome !== 'denied'),
    )
    const identity = fits ?? candidates[0]
    return identity && ((rules) => rules.permitsOf(identity, clientId))
  }
}

async function routed(
  broker: Broker,
  { topic, qos, retain, from }: MessageLine,
): Promise<Pick<Handling, 'topics' | 'ways'>> {
  const message = Message.of({ topic, payload: '?', qos, retain }, originOf(from))
  const all = await broker.turn.run(() => describeHops(broker.router.preview(message), (_hop, index) => String(index)))
  const hops = all.filter(({ code }) => code !== 'hop-limit' && code !== 'invalid-copy')
  const ways = new Map<string, string>()
  for (const { route, topic, qos, retain, deliveries } of hops) {
    const flags = `qos ${qos}${retain ? ', retained' : ''}`
    if (route) ways.set(`${topic} ${flags}`, `route ${route.source} → ${route.target} (${flags})`)
    for (const { bridge, qos, code } of deliveries) {
      if (code === 'no-local') continue
      const remote = remoteTopicOf(broker.config, bridge, topic)
      const as = remote ? `, as ${remote.pattern}` : ''
      ways.set(`${remote?.topic ?? topic} ${qos} by ${bridge}`, `bridge ${bridge} (qos ${qos}${as})`)
    }
  }
  return { topics: hops.map((hop) => hop.topic), ways }
}

const originOf = ({ kind, clientId = '', username }: PublisherView): Origin =>
  new Origin(kind === 'bridge' ? kind : 'client', clientId, username)
