import type { Verdict } from '../../auth/access.js'
import {
  type Broker,
  type Delivery,
  type Drop,
  type Hop,
  NO_PERMITS,
  type Plan,
  type Session,
} from '../../broker/index.js'
import { DROPS, type DropReason, type Fate } from '../../broker/model/drops.js'
import type { Message } from '../../broker/model/message.js'
import { describeContent, describePayload } from './content.js'
import type { Cause, DeliveryFacts, DeliveryView, HopView, MessageFacts, PermitView } from './lines.js'

// Turns a plan into the objects that trace and route-test both report.

/** If a tree's payloads add up to more than this, only its first line has the whole payload. */
const MAX_TREE_BYTES = 32 * 1024 * 1024
const PREVIEW_BYTES = 256

/** Unique across the nodes of a cluster. */
export const idOf = (node: string, { id }: { id: number }): string => `${node}:${id}`

/** False for a route's copy that was refused. The `message` of such a hop is not valid. */
export const wasMade = ({ parent, failure }: Hop): boolean =>
  parent === undefined || (failure !== 'hop-limit' && failure !== 'invalid-copy')

export function causeOf(code: DropReason, detail?: string): Cause {
  const { sentence, key } = DROPS[code]
  if (detail === undefined) return { code, reason: sentence, key }
  return { code, reason: code === 'denied' ? detail : `${sentence}: ${detail}`, key }
}

export function describePermit({ allowed, why, rule, nearest }: Verdict): PermitView {
  return { allowed, why, line: (rule ?? nearest)?.line }
}

export function outcomeOf(failure: DropReason | undefined): HopView['outcome'] {
  if (failure === undefined) return 'routed'
  return failure === 'denied' || failure === 'no-subscribers' ? failure : 'dropped'
}

/** What a hop has in common with those of other messages. */
export function describeHop(hop: Hop): Omit<HopView, 'id' | 'topic' | 'deliveries'> {
  const { qos, retain } = hop.parent ? hop : hop.message
  const view: ReturnType<typeof describeHop> = { qos, retain, outcome: outcomeOf(hop.failure) }
  if (hop.parent && hop.route) {
    const { source, target, line } = hop.route.config
    view.route = { source, target, line }
  }
  if (hop.failure) Object.assign(view, causeOf(hop.failure, hop.detail))
  if (hop.notRetained) view.notRetained = `${DROPS[hop.notRetained].sentence} (${DROPS[hop.notRetained].key})`
  return view
}

/** The message and its copies, parents first. Deliveries to sessions that are not `wanted` are only counted. */
export function describeHops(
  plan: Plan,
  name: (hop: Hop, index: number) => string,
  wanted?: (session: Session) => boolean,
): HopView[] {
  const ids = plan.hopCount > 1 ? new Map<Hop, string>() : undefined
  return plan.hops.slice(0, plan.hopCount).map((hop, index) => {
    const all = plan.deliveriesOf(hop)
    const shown = wanted ? all.filter(({ subscription }) => wanted(subscription.session)) : all
    const view: HopView = {
      id: name(hop, index),
      topic: (hop.parent ? hop.target : hop.message.topic).toString(),
      ...describeHop(hop),
      deliveries: shown.map((delivery) => describeDelivery(delivery, hop.message)),
    }
    ids?.set(hop, view.id)
    if (hop.parent) view.parent = ids?.get(hop.parent)
    if (shown.length < all.length) view.otherDeliveries = all.length - shown.length
    return view
  })
}

/** Describes an executed plan as the lines of its tree. */
export function describePlan(plan: Plan, node: string, wanted?: (session: Session) => boolean): MessageFacts[] {
  const { message } = plan.hops[0]
  const name = (hop: Hop, index: number): string =>
    wasMade(hop) ? idOf(node, hop.message) : `${idOf(node, message)}.${index}`
  // A copy differs from its original in topic, QoS and retain alone.
  const content = describeContent(message)
  const copied =
    plan.hopCount > 1 && content.size * plan.hopCount > MAX_TREE_BYTES
      ? describePayload(message.payload.subarray(0, PREVIEW_BYTES), content.size)
      : content
  const lines = describeHops(plan, name, wanted).map((view, index): MessageFacts => {
    const from = (index === 0 ? message.origin : message.origin.viaRoute).toJSON()
    // Several times faster than a spread.
    return Object.assign({ type: 'message' as const }, view, { from }, index === 0 ? content : copied)
  })
  if (lines.length > 1) lines[0].copies = lines.length - 1
  Object.assign(lines[0], describePublishing(plan))
  return lines
}

/** The verdict on a publish, unless it was allowed because there are no rules. */
export function shownVerdict({ verdict, publisher, published }: Plan): Verdict | undefined {
  if (verdict !== undefined) return verdict
  const explained = publisher?.permits.explainPublish(published.topic)
  return explained && (explained.rule || !explained.allowed) ? explained : undefined
}

/** What happened to a message before it was routed. */
export function describePublishing(plan: Plan): Pick<MessageFacts, 'permit' | 'plugins' | 'publishedTopic'> {
  const { published, interceptions } = plan
  const { message } = plan.hops[0]
  const verdict = shownVerdict(plan)
  const facts: ReturnType<typeof describePublishing> = {}
  if (verdict) facts.permit = describePermit(verdict)
  if (interceptions?.length) facts.plugins = interceptions.map(({ by, what, stop }) => ({ by, what, stopped: stop }))
  if (published !== message && !published.topic.equals(message.topic)) facts.publishedTopic = published.topic.toString()
  return facts
}

/** Whether `--problems` shows an executed plan. */
export function hasProblem({ failure, hops, hopCount, deliveries, deliveryCount }: Plan): boolean {
  // A retained message that nobody wants yet has done its job.
  if (failure !== undefined && !(failure === 'no-subscribers' && hops[0].message.retain)) return true
  for (let index = 0; index < hopCount; index++) if (!wasMade(hops[index]) || hops[index].notRetained) return true
  for (let index = 0; index < deliveryCount; index++) {
    const { fate } = deliveries[index]
    if (fate !== undefined && fate !== 'sent' && fate !== 'queued' && !DROPS[fate].expected) return true
  }
  return false
}

/** For a message that is being sent from a queue. A retained one for a new subscription is in a slot with no ledger. */
export function isRetainedReplay({ slots }: Broker['backlog'], session: Session, message: Message): boolean {
  const { first } = session.deliveryQueue.queued
  return message.retain && first !== 0 && slots.ledger(first) === undefined
}

/** The time until an acknowledgement is given to a tenth of a ms. */
export const tenthsOf = (ms: number): number => Math.round(10 * ms)

export function describeDelivery(delivery: Delivery, message: Message): DeliveryView {
  const { session, requested } = delivery.subscription
  const { qos } = delivery
  const fate = session.mirror && delivery.fate === 'sent' ? remoteOutcome(delivery, message) : delivery.fate
  const view: DeliveryView = { clientId: session.clientId, filter: requested, qos, outcome: 'sent' }
  if (session.bridge !== undefined) view.bridge = session.bridge
  if (session.mirror) view.node = session.node
  if (fate === 'sent' || fate === undefined) return view
  if (fate === 'queued') return Object.assign(view, { outcome: fate, waiting: waitOf(delivery) })
  return Object.assign(view, { outcome: missOf(fate) }, causeOf(fate, denyOf(fate, session, message)))
}

/** The outcome expected on the session's own node. A mirror reports `sent` for all that it forwards. */
function remoteOutcome({ subscription: { session, trusted }, qos }: Delivery, { topic }: Message): Fate {
  if (!trusted && session.permits !== NO_PERMITS && !session.permits.mayReceive(topic)) return 'not-permitted'
  if (session.online) return 'sent'
  return session.deliveryQueue.stores(qos) ? 'queued' : 'offline'
}

const missOf = (reason: DropReason): 'denied' | 'dropped' => (reason === 'not-permitted' ? 'denied' : 'dropped')

/** The deny rule that keeps a message from a subscriber, with its config line. */
function denyOf(reason: DropReason, session?: Session, message?: Message): string | undefined {
  const verdict = reason === 'not-permitted' && message && session?.permits.judgeFilter(message.topic.toString())
  return verdict && verdict.rule?.effect === 'deny' ? verdict.why : undefined
}

export function waitOf({ subscription: { session }, fate }: Delivery): DeliveryView['waiting'] {
  const { target, inflight } = session.deliveryQueue
  if (session.mirror) return fate === 'sent' ? 'offline' : 'node'
  if (target === undefined) return 'offline'
  return inflight.sentCount >= target.maxInflight ? 'window-full' : 'link-busy'
}

/** Describes a drop on the way to one subscriber or, without a session, on the way in from a bridge. */
export function describeMiss(
  { reason, message, detail }: Drop,
  session: Session | undefined,
  node: string,
): DeliveryFacts {
  return {
    type: 'delivery',
    id: message && idOf(node, message),
    topic: message?.topic.toString(),
    clientId: session?.clientId ?? node,
    bridge: session?.bridge,
    boundFor: session?.node,
    outcome: missOf(reason),
    ...causeOf(reason, detail ?? denyOf(reason, session, message)),
  }
}
