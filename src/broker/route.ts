import type { RouteConfig } from '../config/config.js'
import { expandTarget } from '../config/route-target.js'
import { MAX_TOPIC_BYTES, Topic } from '../topics/topic.js'

const expanded = new Topic()
/** A target that does not fit is cut, but to a length that is still too long. */
const room = Buffer.allocUnsafeSlow(MAX_TOPIC_BYTES + 4)

/** A route of the config, ready to name the topic of a copy. */
export class Route {
  private readonly fixed: Topic | undefined

  constructor(readonly config: RouteConfig) {
    this.fixed = /\{\d+\}/.test(config.target) ? undefined : Topic.of(config.target)
  }

  targetFor(source: Topic): string {
    return this.fixed === undefined ? expandTarget(this.config, source) : this.config.target
  }

  /** The target as a topic, valid until the next call, or what is wrong with it. */
  topicOf(target: string): Topic | string {
    if (this.fixed !== undefined) return this.fixed
    const fault = expanded.point(room, 0, room.write(target)).check()
    if (fault !== undefined) return `its topic ${fault}`
    return expanded.reserved && !this.config.target.startsWith('$') ? `its topic ${target} begins with $` : expanded
  }
}
