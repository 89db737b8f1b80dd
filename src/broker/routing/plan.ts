import type { Verdict } from '../../auth/access.js'
import type { QoS } from '../../mqtt/packet.js'
import { Topic } from '../../topics/topic.js'
import type { DropReason, Fate } from '../model/drops.js'
import { Message } from '../model/message.js'
import type { DeliveryOptions } from '../model/subscription-options.js'
import type { Interception } from '../ports/hooks.js'
import type { Session } from '../session/session.js'
import type { Subscription } from '../subscription/subscription.js'
import type { Route } from './route.js'

export interface MergedOptions extends DeliveryOptions {
  identifiers: number[]
}

/** One copy for one session. Where several of its filters match, `subscription` is the one with the highest QoS. */
export interface Delivery {
  subscription: Subscription
  qos: QoS
  retain: boolean
  options: DeliveryOptions | undefined
  /** The options last merged from overlapping filters for this entry of the plan. */
  mergedOptions: MergedOptions | undefined
  /** Undefined only while the plan is being made. */
  fate: Fate | undefined
}

/** A message at one topic: as it was published, or a route's copy. */
export class Hop {
  /** Not to be read if `failure` is `hop-limit` or `invalid-copy`: that copy was never made. */
  message = new Message()
  parent: Hop | undefined = undefined
  route: Route | undefined = undefined
  /** For a copy: its topic, which may not be valid. */
  readonly target = new Topic()
  depth = 0
  /** Why nobody gets this hop's message. */
  failure: DropReason | undefined = undefined
  detail: string | undefined = undefined
  /** Why it was not retained, though it asked to be. */
  notRetained: DropReason | undefined = undefined
  /** Its deliveries in the plan: from `first` up to `end`. */
  first = 0
  end = 0
  /** For a copy: what it will be published with. */
  qos: QoS = 0
  retain = false
}

/** All that one publish does, worked out before any of it is done. Reused for the next publish. */
export class Plan {
  /** The first `hopCount` are in use: the message itself, then its copies, parents before children. */
  readonly hops: Hop[] = [new Hop()]
  hopCount = 1
  readonly deliveries: Delivery[] = []
  deliveryCount = 0
  /** The session that published, if any, whose permits applied. */
  publisher: Session | undefined = undefined
  /** Set if a hook overruled the permits. */
  verdict: Verdict | undefined = undefined
  /** What hooks did. */
  interceptions: Interception[] | undefined = undefined
  /** The message before any hook changed it. */
  published: Message = this.hops[0].message
  /** For a message that was routed on another node: that node's name, and the message's id there. */
  via: { node: string; id: number } | undefined = undefined
  /** Why nobody gets anything. */
  failure: DropReason | undefined = undefined
  /** Whether something goes to disk, so that the acknowledgement waits at the commit gate. */
  stored = false
  /** Whether the plan also holds for the publisher's next message, if that has the same flags and matches the same filters. */
  repeatable = true

  reset(message: Message, publisher: Session | undefined): Hop {
    const root = this.hops[0]
    root.message = this.published = message
    root.failure = root.detail = root.notRetained = undefined
    root.end = this.deliveryCount = 0
    this.hopCount = 1
    this.publisher = publisher
    this.verdict = this.interceptions = this.failure = undefined
    this.stored = false
    this.repeatable = true
    return root
  }

  addHop(parent: Hop, route: Route): Hop {
    if (this.hopCount === this.hops.length) this.hops.push(new Hop())
    const hop = this.hops[this.hopCount++]
    hop.parent = parent
    hop.route = route
    hop.depth = parent.depth + 1
    hop.failure = hop.detail = hop.notRetained = undefined
    hop.first = hop.end = hop.qos = 0
    hop.retain = false
    return hop
  }

  addDelivery(subscription: Subscription, qos: QoS, retain: boolean, fate: Fate | undefined): void {
    const options = subscription.deliveryOptions
    if (this.deliveryCount === this.deliveries.length)
      this.deliveries.push({ subscription, qos, retain, options, mergedOptions: undefined, fate })
    const delivery = this.deliveries[this.deliveryCount++]
    delivery.subscription = subscription
    delivery.qos = qos
    delivery.retain = retain
    delivery.options = options
    delivery.fate = fate
  }

  deliveriesOf(hop: Hop): Delivery[] {
    return this.deliveries.slice(hop.first, hop.end)
  }
}
