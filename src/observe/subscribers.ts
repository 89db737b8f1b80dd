import type { QoS } from '../mqtt/packet.js'
import { andMore } from '../text/phrases.js'

const MAX_NAMED = 3

export interface Subscriber {
  qos: QoS
  group?: string
  session: { clientId: string; online: boolean; bridge?: string; node?: string; mirror?: unknown; connection?: unknown }
}

/** What readers need of a subscription trie's value, be the trie a broker's or an observer's. */
export interface FilterView {
  filter: string
  subscriptions?: Subscriber[]
  groups?: ReadonlyMap<string, { members: Subscriber[] }>
  routes?: { config: { target: string; line?: number } }[]
}

/** A filter's ordinary subscriptions, then the members of each shared group. Any of these lists may be long. */
export function subscriberLists({ subscriptions = [], groups }: Partial<FilterView>): Subscriber[][] {
  return [subscriptions, ...Array.from(groups?.values() ?? [], ({ members }) => members)]
}

/** Names a filter's subscribers and routes, such as "dash, logger and 4 more". */
export function subscriberNames(subscribers: FilterView): string {
  const [subscriptions, ...groups] = subscriberLists(subscribers)
  const { routes = [] } = subscribers
  const names = [
    ...subscriptions.slice(0, MAX_NAMED).map(subscriberName),
    ...groups.slice(0, MAX_NAMED).map(([{ group }]) => `group ${group}`),
    ...routes.slice(0, MAX_NAMED).map(({ config: { line } }) => (line ? `the route on line ${line}` : 'a route')),
  ]
  return andMore(names.slice(0, MAX_NAMED), subscriptions.length + groups.length + routes.length)
}

const subscriberName = ({ session: { bridge, clientId, node } }: Subscriber): string =>
  `${bridge ? `bridge ${bridge}` : clientId}${node ? ` on ${node}` : ''}`
