import type { Broker } from '../broker/broker.js'
import type { Session } from '../broker/session.js'
import type { BridgeRule, Config } from '../config/config.js'
import { parseRequestedFilter, type RequestedFilter } from '../topics/filter.js'

/** Retain Handling: only for a subscription that is new. */
export const RETAINED_ONCE = 1

/** The client id of a bridge's session here. In a cluster each node has its own bridges. */
export const sessionIdOf = ({ name, cluster }: Config, bridge: string): string =>
  `$bridge/${bridge}${cluster ? `@${name}` : ''}`

export const waitingFor = ({ courier }: Session): number => courier.queue.length + courier.window.inFlight

export const parsedFilterOf = ({ topic }: BridgeRule): RequestedFilter => parseRequestedFilter(topic) as RequestedFilter

/** Leaves the session with the subscriptions of these rules, and no others. */
export function followRules({ subscriptions }: Broker, session: Session, rules: BridgeRule[]): void {
  for (const requested of session.subscriptions.keys()) {
    if (!rules.some(({ topic }) => topic === requested)) subscriptions.unsubscribe(session, requested)
  }
  // Of two rules with one filter, the first counts.
  for (const rule of new Map(rules.toReversed().map((each) => [each.topic, each])).values()) {
    if (session.subscriptions.get(rule.topic)?.qos === rule.qos) continue
    const options = { noLocal: true, retainAsPublished: true, retainHandling: RETAINED_ONCE }
    subscriptions.subscribe(session, { requested: rule.topic, qos: rule.qos, ...options }, parsedFilterOf(rule))
  }
}
