import type { Subscription } from '../broker/subscription.js'
import type { Audience } from '../broker/subscriptions.js'
import { andMore } from '../text/phrases.js'

const NAMED = 3

/** A filter's own subscriptions, then the members of each shared group. Any of these lists may be long. */
export function subscriberLists({ subscriptions = [], groups }: Partial<Audience>): Subscription[][] {
  return [subscriptions, ...Array.from(groups?.values() ?? [], ({ members }) => members)]
}

/** Who is behind a filter, such as "dash, logger and 4 more". */
export function listenersOf(audience: Audience): string {
  const [subscriptions, ...groups] = subscriberLists(audience)
  const { routes = [] } = audience
  const names = [
    ...subscriptions.slice(0, NAMED).map(subscriberName),
    ...groups.slice(0, NAMED).map(([{ group }]) => `group ${group}`),
    ...routes.slice(0, NAMED).map(({ config: { line } }) => (line ? `the route on line ${line}` : 'a route')),
  ]
  return andMore(names.slice(0, NAMED), subscriptions.length + groups.length + routes.length)
}

const subscriberName = ({ session: { bridge, clientId, node } }: Subscription): string =>
  `${bridge ? `bridge ${bridge}` : clientId}${node ? ` on ${node}` : ''}`
