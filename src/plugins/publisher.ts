import type { Broker } from '../broker/index.js'
import type { Draft } from '../broker/model/message.js'
import type { Origin } from '../broker/model/origin.js'
import type { PublishOutcome } from './types.js'

/** How long a chain of plugin messages may get, where each makes a hook or handler publish the next. */
export const MAX_DEPTH = 16
const MAX_UNROUTED = 100_000

/** Publishes plugins' messages. It breaks the loop of a hook that publishes for every message, including its own. */
export class PluginPublisher {
  /** The position in such a chain of the message being routed. 0 unless a plugin published it. */
  private depth = 0
  private unrouted = 0

  constructor(private readonly broker: Broker) {}

  /** Why a publish would be refused now, if it would. */
  get refusal(): string | undefined {
    if (this.depth >= MAX_DEPTH) return `its messages triggered each other ${MAX_DEPTH} times in a row, which is a loop`
    return this.unrouted >= MAX_UNROUTED ? `${MAX_UNROUTED} messages of plugins already wait to be routed` : undefined
  }

  async publish(draft: Draft, origin: Origin): Promise<PublishOutcome> {
    const { turn } = this.broker
    const depth = this.depth + 1
    this.unrouted++
    // Deferred tasks run in order, so these two run just before and after the routing.
    turn.later(() => {
      this.depth = depth
    })
    const published = this.broker.publish(draft, origin)
    turn.later(() => {
      this.depth = 0
      this.unrouted--
    })
    const { deliveries, failure } = await published
    return { deliveries, failure }
  }
}
