import type { QoS } from '../mqtt/packet.js'
import { NO_IDENTIFIERS } from '../mqtt/publish-head.js'
import type { RequestedFilter } from '../topics/filter.js'
import type { Saved } from './journal.js'
import { COST, textBytes } from './memory-budget.js'
import type { Message } from './message.js'
import type { Replay } from './pump.js'
import type { Session } from './session.js'
import type { SharedGroup } from './shared-group.js'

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
export interface Tag {
  identifiers: readonly number[]
  /** The shared subscription, as requested. */
  group?: string
  trusted?: boolean
  /** It came from another member of the group, so its id is older than those of messages ahead of it. */
  handedOn?: true
}

export interface SavedSubscription extends SubscriptionOptions {
  session: number
  /** Its retained messages had not all been sent. */
  replaying?: boolean
}

/** What a subscription takes in memory, apart from its nodes in the trie. */
export function subscriptionCost(requested: string, tagged: boolean): number {
  return COST.subscription + (tagged ? COST.tag : 0) + textBytes(requested)
}

export class Subscription implements Saved {
  readonly requested: string
  readonly filter: string
  readonly group: string | undefined
  readonly local: boolean
  readonly qos: QoS
  readonly noLocal: boolean
  readonly retainAsPublished: boolean
  readonly identifier: number | undefined
  readonly trusted: boolean
  readonly grantedBy: string | undefined
  readonly tag: Tag | undefined
  /** The permits do not cover all of the filter, so each message is checked. */
  guarded = false
  /** The permits do not allow the filter at all. */
  revoked = false
  sharedGroup: SharedGroup | undefined = undefined
  /** Its place in its audience or shared group. */
  index = 0
  replay: Replay | undefined = undefined
  /** Its session is parked, and the replay is to start again afterwards. */
  owesRetained = false
  private tagOfHandedOn: Tag | undefined = undefined

  /** `key` is 0 unless the session is stored. */
  constructor(
    readonly session: Session,
    readonly key: number,
    options: SubscriptionOptions,
    { filter, group, local }: RequestedFilter,
  ) {
    this.requested = options.requested
    this.filter = filter
    this.group = group
    this.local = local
    this.qos = options.qos
    this.noLocal = options.noLocal === true
    this.retainAsPublished = options.retainAsPublished === true
    this.identifier = options.identifier
    this.trusted = options.trusted === true
    this.grantedBy = options.grantedBy
    if (this.identifier !== undefined || group !== undefined || this.trusted) {
      const identifiers = this.identifier === undefined ? NO_IDENTIFIERS : [this.identifier]
      this.tag = { identifiers, group: group && this.requested, trusted: this.trusted || undefined }
    }
  }

  get cost(): number {
    return subscriptionCost(this.requested, this.tag !== undefined)
  }

  /** For messages that come from another member of its group. */
  get handedOnTag(): Tag {
    this.tagOfHandedOn ??= { ...(this.tag as Tag), handedOn: true }
    return this.tagOfHandedOn
  }

  get options(): SubscriptionOptions {
    const { requested, qos, noLocal, retainAsPublished, identifier, trusted, grantedBy } = this
    return { requested, qos, noLocal, retainAsPublished, identifier, trusted, grantedBy }
  }

  checkPermits(grantors: Set<string>): void {
    const { allowed, partly } = this.session.permits.judgeFilter(this.filter)
    const exempt = this.trusted && (this.grantedBy === undefined || grantors.has(this.grantedBy))
    this.revoked = !exempt && !allowed
    // A session's own node checks its permits. Elsewhere they only steer a shared group's choice.
    this.guarded = !exempt && (partly || !allowed) && (!this.session.mirror || this.group !== undefined)
  }

  /** No Local. A route's copy is a new message, which the publisher of the original does get. [MQTT-3.8.3-3] */
  excludes(message: Message): boolean {
    if (!this.noLocal) return false
    const { kind, clientId } = message.origin
    const { session } = this
    return kind === 'bridge'
      ? clientId === session.bridge
      : (kind === 'client' || kind === 'will') && clientId === session.clientId
  }

  get saved(): SavedSubscription {
    return {
      session: this.session.key,
      ...this.options,
      replaying: this.replay !== undefined || this.owesRetained || undefined,
    }
  }

  encode(): Buffer {
    return Buffer.from(JSON.stringify(this.saved))
  }
}
