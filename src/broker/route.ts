import type { RouteConfig } from '../config/config.js'
import { expandTarget } from '../config/route-target.js'
import { Topic } from '../topics/topic.js'

/** A route of the config, ready to name the topic of a copy. */
export class Route {
  private readonly fixed: Topic | undefined
  private readonly expanded = new Topic()

  constructor(readonly config: RouteConfig) {
    this.fixed = /\{\d+\}/.test(config.target) ? undefined : Topic.of(config.target)
  }

  targetFor(source: Topic): string {
    return this.fixed === undefined ? expandTarget(this.config, source) : this.config.target
  }

  /** The target as a topic, valid until the next call, or what is wrong with it. */
  topicOf(target: string): Topic | string {
    if (this.fixed !== undefined) return this.fixed
    const bytes = Buffer.from(target)
    const fault = this.expanded.scan(bytes, 0, bytes.length)
    if (fault !== undefined) return `its topic ${fault}`
    return this.expanded.reserved && !this.config.target.startsWith('$')
      ? `its topic ${target} begins with $`
      : this.expanded
  }
}
