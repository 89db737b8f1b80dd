import type { Route } from '../routing/route.js'
import type { SharedGroup } from './shared-group.js'
import type { Subscription } from './subscription.js'

export const NO_MATCHES: readonly FilterSubscribers[] = []

/** The subscriptions, shared groups and routes of one filter. */
export class FilterSubscribers {
  subscriptions: Subscription[] | undefined = undefined
  /** By the filter as requested. */
  groups: Map<string, SharedGroup> | undefined = undefined
  routes: Route[] | undefined = undefined
  /** The last list of matches that ended with this filter, cached so that equal lists are one object. */
  lastList: readonly FilterSubscribers[] = NO_MATCHES

  constructor(public filter: string) {}
}
