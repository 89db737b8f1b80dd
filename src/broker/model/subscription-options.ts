import type { QoS } from '../../mqtt/packet.js'

export interface SubscriptionOptions {
  /** The filter as the client wrote it, with any `$share`, `$queue` or `$local` prefix. */
  requested: string
  qos: QoS
  noLocal?: boolean
  retainAsPublished?: boolean
  /** 0: send retained messages; 1: only if the subscription is new; 2: never. */
  retainHandling?: number
  identifier?: number
  /** Made by an operator or allowed by a plugin, so permits do not apply to it. */
  trusted?: boolean
  /** The plugin that allowed it. It is trusted only while that plugin is loaded. */
  grantedBy?: string
}

/** What a waiting message remembers of the subscriptions that matched it. */
export interface DeliveryOptions {
  identifiers: readonly number[]
  /** The shared subscription, as requested. */
  group?: string
  trusted?: boolean
  /** The message was reassigned from another member of the group, so its id is older than those ahead of it. */
  handedOn?: true
}

export interface SavedSubscription extends SubscriptionOptions {
  session: number
  /** Its retained messages had not all been sent. */
  replaying?: boolean
}
