import type { RouteConfig } from '../../config/config.js'
import { Route } from './route.js'

const PRUNES_PER_TURN = 500

/** The trie that routes share with subscriptions. */
export interface Filters<Subscribers> {
  ensure(filter: string): Subscribers
  /** Removes it if it has no subscriptions and no list of routes. */
  prune(subscribers: Subscribers): void
}

/** The active routes. A large set is slow to compile, so the next set can be prepared gradually and then switched in at once. */
export class RouteTable<Subscribers extends { routes: Route[] | undefined }> {
  private current = new Map<Subscribers, Route[]>()
  private next = new Map<Subscribers, Route[]>()
  private prepared = 0

  constructor(
    private readonly filters: Filters<Subscribers>,
    private readonly nextTurn: (work: () => void) => void,
  ) {}

  /** Compiles one route of the coming `set`. Call it in their order. Routing does not change until `set`. */
  prepare(config: RouteConfig): void {
    const subscribers = this.filters.ensure(config.source)
    // An empty list keeps the filter in the trie.
    subscribers.routes ??= []
    const routes = this.next.get(subscribers)
    if (routes === undefined) this.next.set(subscribers, [new Route(config)])
    else routes.push(new Route(config))
    this.prepared++
  }

  set(routes: RouteConfig[]): void {
    for (const config of routes.slice(this.prepared)) this.prepare(config)
    const unused = [...this.current.keys()].filter((subscribers) => !this.next.has(subscribers))
    for (const subscribers of unused) subscribers.routes = []
    for (const [subscribers, list] of this.next) subscribers.routes = list
    this.current = this.next
    this.next = new Map()
    this.prepared = 0
    this.prune(unused)
  }

  private prune(unused: Subscribers[]): void {
    for (const subscribers of unused.splice(-PRUNES_PER_TURN)) {
      // A later reload may be using the filter again, or may have pruned it already.
      if (this.current.has(subscribers) || this.next.has(subscribers) || subscribers.routes === undefined) continue
      subscribers.routes = undefined
      this.filters.prune(subscribers)
    }
    if (unused.length > 0) this.nextTurn(() => this.prune(unused))
  }
}
