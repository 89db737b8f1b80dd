import type { Broker, Session } from '../../broker/index.js'
import type { BridgeRule } from '../../config/config.js'
import { parseRequestedFilter, type RequestedFilter } from '../../topics/filter.js'

/** The Retain Handling option that sends retained messages only for a new subscription. */
export const RETAINED_ONCE = 1

export const CUT_OFF = 'this node has lost touch with its cluster'

/** The client id of a bridge's local session. All nodes of a cluster use the same one. */
export const sessionIdOf = (bridge: string): string => `$bridge/${bridge}`

/** Always true outside a cluster. */
export function holdsLease(broker: Broker): boolean {
  return broker.cluster.leased
}

export const waitingFor = ({ deliveryQueue }: Session): number =>
  deliveryQueue.queued.length + deliveryQueue.inflight.sentCount

/** Of two rules with the same filter, keeps the first. */
export const distinct = (rules: BridgeRule[]): BridgeRule[] =>
  rules.filter((rule) => rules.find(({ topic }) => topic === rule.topic) === rule)

/** Leaves the session with the subscriptions of these rules, and no others. */
export function syncSubscriptions({ subscriptions }: Broker, session: Session, rules: BridgeRule[]): void {
  for (const requested of session.subscriptions.keys()) {
    if (!rules.some(({ topic }) => topic === requested)) subscriptions.unsubscribe(session, requested)
  }
  for (const { topic, qos } of distinct(rules)) {
    if (session.subscriptions.get(topic)?.qos === qos) continue
    const options = { requested: topic, qos, noLocal: true, retainAsPublished: true, retainHandling: RETAINED_ONCE }
    subscriptions.subscribe(session, options, parseRequestedFilter(topic) as RequestedFilter)
  }
}
