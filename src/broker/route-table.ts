import type { RouteConfig } from '../config/config.js'
import { Route } from './route.js'

const PRUNES_A_TURN = 500

/** The trie that routes share with subscriptions. */
export interface Filters<Audience> {
  ensure(filter: string): Audience
  /** Removes it if it has no subscriptions and no list of routes. */
  prune(audience: Audience): void
}

/** The routes in force. Many take long to compile, so the next ones can be prepared bit by bit, and all switch at once. */
export class RouteTable<Audience extends { routes: Route[] | undefined }> {
  private current = new Map<Audience, Route[]>()
  private next = new Map<Audience, Route[]>()
  private prepared = 0

  constructor(
    private readonly filters: Filters<Audience>,
    private readonly nextTurn: (work: () => void) => void,
  ) {}

  /** Call it for the routes of the coming `set`, in their order. It changes no message's way. */
  prepare(config: RouteConfig): void {
    const audience = this.filters.ensure(config.source)
    // An empty list keeps the filter in the trie.
    audience.routes ??= []
    const routes = this.next.get(audience)
    if (routes === undefined) this.next.set(audience, [new Route(config)])
    else routes.push(new Route(config))
    this.prepared++
  }

  set(routes: RouteConfig[]): void {
    for (const config of routes.slice(this.prepared)) this.prepare(config)
    const unused = [...this.current.keys()].filter((audience) => !this.next.has(audience))
    for (const audience of unused) audience.routes = []
    for (const [audience, list] of this.next) audience.routes = list
    this.current = this.next
    this.next = new Map()
    this.prepared = 0
    this.prune(unused)
  }

  private prune(unused: Audience[]): void {
    for (const audience of unused.splice(-PRUNES_A_TURN)) {
      // A later reload may have taken it up again, or have pruned it already.
      if (this.current.has(audience) || this.next.has(audience) || audience.routes === undefined) continue
      audience.routes = undefined
      this.filters.prune(audience)
    }
    if (unused.length > 0) this.nextTurn(() => this.prune(unused))
  }
}
