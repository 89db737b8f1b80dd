import type { Broker, Delivery, Hop, Plan, Session, Subscription } from '../../broker/index.js'
import type { Message } from '../../broker/model/message.js'
import type { Origin } from '../../broker/model/origin.js'
import type { QoS } from '../../mqtt/packet.js'
import type { Topic } from '../../topics/topic.js'
import {
  describeDelivery,
  describeHop,
  describePermit,
  describePublishing,
  shownVerdict,
  waitOf,
} from '../trace/describe.js'
import { Index, type Outcome, type Recipient } from './format/records.js'
import type { SegmentEncoder } from './write/segment-encoder.js'

const NO_ROUTE = {}

/**
 * Gives the number of the definition for each part of a plan. Describing is slow, so what is common is described once a
 * segment, and is then found by a mark: see `SegmentEncoder`.
 */
export class BrokerDefinitions {
  /** The numbers of what has no field for a mark: by an object or a word, and then by a small number. */
  private readonly numbers = new Map<unknown, number[]>()
  private numbersBase = 0
  /** An origin has no field for its mark, because the brokers of one process may share it. */
  private readonly senders = new WeakMap<Origin, number>()

  constructor(
    private readonly broker: Pick<Broker, 'config' | 'recentTopics'>,
    private readonly encoder: SegmentEncoder,
  ) {}

  topic(topic: Topic): number {
    const { encoder } = this
    const recent = this.broker.recentTopics.find(topic)
    if (recent !== undefined && recent.recordedAs > encoder.base) return recent.recordedAs - encoder.base
    const number = encoder.topic(topic.bytes, topic.start, topic.end)
    if (recent !== undefined) recent.recordedAs = encoder.base + number
    return number
  }

  /** The target of a copy that was not made, which may not be a valid topic. No trace selects by it. */
  refusedTopic(target: Topic): number {
    return this.encoder.text(Index.filter, target.toString())
  }

  sender(origin: Origin): number {
    const { encoder } = this
    const mark = this.senders.get(origin) ?? 0
    if (mark > encoder.base) return mark - encoder.base
    const number = encoder.json(origin)
    this.senders.set(origin, encoder.base + number)
    return number
  }

  recipient(session: Session): number {
    const { encoder } = this
    if (session.recordedAs <= encoder.base) session.recordedAs = encoder.base + encoder.json(recipientOf(session))
    return session.recordedAs - encoder.base
  }

  filter(subscription: Subscription): number {
    const { encoder } = this
    if (subscription.recordedAs <= encoder.base)
      subscription.recordedAs = encoder.base + encoder.text(Index.filter, subscription.requested)
    return subscription.recordedAs - encoder.base
  }

  /** The permit, and what plugins did; 0 if there is neither. */
  publishing(plan: Plan): number {
    const { encoder } = this
    const { published } = plan
    if (plan.interceptions?.length || published !== plan.hops[0].message) {
      // So that a search for this topic does not skip the segment.
      this.topic(published.topic)
      return encoder.json(describePublishing(plan))
    }
    const verdict = shownVerdict(plan)
    if (verdict === undefined) return 0
    if (plan.verdict !== undefined || verdict.rule === undefined)
      return encoder.json({ permit: describePermit(verdict) })
    const known = this.known(verdict.rule)
    known[0] ??= encoder.json({ permit: describePermit(verdict) })
    return known[0]
  }

  hop(hop: Hop, { qos, retain }: { qos: QoS; retain: boolean }): number {
    const { failure } = hop
    if (hop.notRetained !== undefined || (failure !== undefined && failure !== 'no-subscribers'))
      return this.encoder.json(describeHop(hop))
    const known = this.known(hop.route ?? NO_ROUTE)
    const kind = 4 * qos + (retain ? 2 : 0) + (failure === undefined ? 0 : 1)
    known[kind] ??= this.encoder.json(describeHop(hop))
    return known[kind]
  }

  fate(delivery: Delivery, message: Message): number {
    const { fate, qos, subscription } = delivery
    if (subscription.session.mirror || fate === 'not-permitted') return this.describeFate(delivery, message)
    // A fate and a reason to wait may be the same word.
    const waits = fate === 'queued'
    const known = this.known(waits ? waitOf(delivery) : fate)
    const kind = waits ? 3 + qos : qos
    known[kind] ??= this.describeFate(delivery, message)
    return known[kind]
  }

  /** The outcome of a delivery that waited. */
  sent(retained: boolean): number {
    const known = this.known('sent later')
    known[Number(retained)] ??= this.encoder.json({
      outcome: 'sent',
      retained: retained || undefined,
    } satisfies Outcome)
    return known[Number(retained)]
  }

  node(node: string): number {
    const known = this.known(`node ${node}`)
    known[0] ??= this.encoder.json({ node })
    return known[0]
  }

  routes(): number {
    const { routes } = this.broker.config
    const known = this.known(routes)
    known[0] ??= this.encoder.text(Index.routes, JSON.stringify(routes.map(({ source }) => ({ source }))))
    return known[0]
  }

  private describeFate(delivery: Delivery, message: Message): number {
    const { clientId, bridge, filter, ...fate } = describeDelivery(delivery, message)
    return this.encoder.json(fate)
  }

  private known(key: unknown): number[] {
    const { numbers } = this
    if (this.numbersBase !== this.encoder.base) {
      numbers.clear()
      this.numbersBase = this.encoder.base
    }
    return numbers.get(key) ?? (numbers.set(key, []).get(key) as number[])
  }
}

const recipientOf = ({ clientId, bridge, identity, connection }: Session): Recipient => ({
  clientId,
  bridge,
  username: identity.username ?? connection?.username,
})
