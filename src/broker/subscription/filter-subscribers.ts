import type { Route } from '../routing/route.js'
import type { SharedGroup } from './shared-group.js'
import type { Subscription } from './subscription.js'

export const NO_MATCHES: readonly FilterSubscribers[] = []

/** The subscriptions, shared groups and routes of one filter. */
export class FilterSubscribers {
  /** Those that are not shared. In a fleet most filters have only one, and an array would double their size. */
  unshared: Subscription | Subscription[] | undefined = undefined
  /** By the filter as requested. */
  groups: Map<string, SharedGroup> | undefined = undefined
  routes: Route[] | undefined = undefined
  /** The last list of matches that ended with this filter, cached so that equal lists are one object. */
  lastList: readonly FilterSubscribers[] = NO_MATCHES

  constructor(public filter: string) {}

  /** `unshared` as a list, for callers off the fast path. */
  get subscriptions(): Subscription[] | undefined {
    const { unshared } = this
    return unshared === undefined || Array.isArray(unshared) ? unshared : [unshared]
  }

  addUnshared(subscription: Subscription): void {
    const list = this.subscriptions
    subscription.index = list === undefined ? 0 : list.push(subscription) - 1
    this.unshared = list ?? subscription
  }

  removeUnshared(subscription: Subscription): void {
    const list = this.subscriptions as Subscription[]
    const last = list.pop() as Subscription
    last.index = subscription.index
    if (last !== subscription) list[last.index] = last
    if (list.length === 0) this.unshared = undefined
  }
}
