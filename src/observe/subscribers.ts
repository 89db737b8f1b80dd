import type { FilterSubscribers, Subscription } from '../broker/index.js'
import { andMore } from '../text/phrases.js'

const MAX_NAMED = 3

/** A filter's ordinary subscriptions, then the members of each shared group. Any of these lists may be long. */
export function subscriberLists({ subscriptions = [], groups }: Partial<FilterSubscribers>): Subscription[][] {
  return [subscriptions, ...Array.from(groups?.values() ?? [], ({ members }) => members)]
}

/** Names a filter's subscribers and routes, such as "dash, logger and 4 more". */
export function subscriberNames(subscribers: FilterSubscribers): string {
  const [subscriptions, ...groups] = subscriberLists(subscribers)
  const { routes = [] } = subscribers
  const names = [
    ...subscriptions.slice(0, MAX_NAMED).map(subscriberName),
    ...groups.slice(0, MAX_NAMED).map(([{ group }]) => `group ${group}`),
    ...routes.slice(0, MAX_NAMED).map(({ config: { line } }) => (line ? `the route on line ${line}` : 'a route')),
  ]
  return andMore(names.slice(0, MAX_NAMED), subscriptions.length + groups.length + routes.length)
}

const subscriberName = ({ session: { bridge, clientId, node } }: Subscription): string =>
  `${bridge ? `bridge ${bridge}` : clientId}${node ? ` on ${node}` : ''}`
