import type { QoS } from '../../mqtt/packet.js'
import { NO_IDENTIFIERS } from '../../mqtt/publish-head.js'
import type { RequestedFilter } from '../../topics/filter.js'
import type { Message } from '../model/message.js'
import type { DeliveryOptions, SavedSubscription, SubscriptionOptions } from '../model/subscription-options.js'
import type { Saved } from '../persistence/journal.js'
import type { RetainedMessage } from '../routing/retained-message.js'
import { COST, textBytes } from '../runtime/memory-budget.js'
import type { Session } from '../session/session.js'
import type { SharedGroup } from './shared-group.js'

/** The retained messages still to be sent to a new subscription. It holds one place in the queue, so order is kept. */
export interface Replay {
  subscription: Subscription
  slot: number
  topics: Iterator<RetainedMessage | undefined>
  /** The next message, while it waits for room to be sent. */
  next?: RetainedMessage
  /** Messages with higher ids reach the subscriber live. Unknown until the other nodes know of the subscription. */
  lastId: number | undefined
}

/** What a subscription takes in memory, apart from its nodes in the trie. */
export function subscriptionCost(requested: string, hasOptions: boolean): number {
  return COST.subscription + (hasOptions ? COST.options : 0) + textBytes(requested)
}

/** What few subscriptions have. The others all share `DEFAULT_TERMS`, which saves half of their size. */
class Terms {
  readonly noLocal: boolean
  readonly retainAsPublished: boolean
  readonly identifier: number | undefined
  readonly trusted: boolean
  readonly grantedBy: string | undefined
  readonly deliveryOptions: DeliveryOptions | undefined = undefined
  handedOnOptions: DeliveryOptions | undefined = undefined
  sharedGroup: SharedGroup | undefined = undefined

  /** `filter` is the requested one without its prefixes. */
  constructor(
    options: Partial<SubscriptionOptions>,
    readonly filter: string | undefined,
    readonly group: string | undefined,
    readonly local: boolean,
  ) {
    this.noLocal = options.noLocal === true
    this.retainAsPublished = options.retainAsPublished === true
    this.identifier = options.identifier
    this.trusted = options.trusted === true
    this.grantedBy = options.grantedBy
    if (this.identifier !== undefined || group !== undefined || this.trusted) {
      const identifiers = this.identifier === undefined ? NO_IDENTIFIERS : [this.identifier]
      this.deliveryOptions = { identifiers, group: group && options.requested, trusted: this.trusted || undefined }
    }
  }

  static of(options: SubscriptionOptions, { filter, group, local }: RequestedFilter): Terms {
    const { noLocal, retainAsPublished, identifier, trusted, grantedBy } = options
    const isDefault = !(noLocal || retainAsPublished || identifier || trusted || grantedBy || group || local)
    return isDefault ? DEFAULT_TERMS : new Terms(options, filter, group, local)
  }
}

const DEFAULT_TERMS = new Terms({}, undefined, undefined, false)

// The bits of `Subscription.flags`. As fields they would take eight bytes each.
const QOS = 3
const GUARDED = 4
const REVOKED = 8
const REPLAY_PENDING = 16

export class Subscription implements Saved {
  readonly requested: string
  private readonly terms: Terms
  private flags: number
  /** Its index in `FilterSubscribers.unshared`, or in its shared group. */
  index = 0
  replay: Replay | undefined = undefined
  /** For the recorder: where it has written the filter down. */
  recordedAs = 0

  /** `key` is 0 unless the session is stored. */
  constructor(
    readonly session: Session,
    readonly key: number,
    options: SubscriptionOptions,
    parsed: RequestedFilter,
  ) {
    this.requested = options.requested
    this.flags = options.qos
    this.terms = Terms.of(options, parsed)
  }

  get filter(): string {
    return this.terms.filter ?? this.requested
  }

  get qos(): QoS {
    return (this.flags & QOS) as QoS
  }

  /** The permits do not cover all of the filter, so each message is checked. */
  get guarded(): boolean {
    return (this.flags & GUARDED) !== 0
  }

  set guarded(on: boolean) {
    this.setFlag(GUARDED, on)
  }

  /** The permits do not allow the filter at all. */
  get revoked(): boolean {
    return (this.flags & REVOKED) !== 0
  }

  /** The session is parked, and the replay must start again afterwards. */
  get replayPending(): boolean {
    return (this.flags & REPLAY_PENDING) !== 0
  }

  set replayPending(on: boolean) {
    this.setFlag(REPLAY_PENDING, on)
  }

  get sharedGroup(): SharedGroup | undefined {
    return this.terms.sharedGroup
  }

  /** Only for a subscription that has a `group`. */
  set sharedGroup(group: SharedGroup) {
    this.terms.sharedGroup = group
  }

  get group(): string | undefined {
    return this.terms.group
  }

  get local(): boolean {
    return this.terms.local
  }

  get noLocal(): boolean {
    return this.terms.noLocal
  }

  get retainAsPublished(): boolean {
    return this.terms.retainAsPublished
  }

  get identifier(): number | undefined {
    return this.terms.identifier
  }

  get grantedBy(): string | undefined {
    return this.terms.grantedBy
  }

  get trusted(): boolean {
    return this.terms.trusted
  }

  get deliveryOptions(): DeliveryOptions | undefined {
    return this.terms.deliveryOptions
  }

  get cost(): number {
    return subscriptionCost(this.requested, this.terms !== DEFAULT_TERMS)
  }

  /** For messages that come from another member of its group. */
  get handedOnOptions(): DeliveryOptions {
    this.terms.handedOnOptions ??= { handedOn: true, ...(this.deliveryOptions as DeliveryOptions) }
    return this.terms.handedOnOptions
  }

  get options(): SubscriptionOptions {
    const { requested, qos, noLocal, retainAsPublished, identifier, trusted, grantedBy } = this
    return { requested, qos, noLocal, retainAsPublished, identifier, trusted, grantedBy }
  }

  checkPermits(grantors: Set<string>): void {
    const { allowed, partly } = this.session.permits.judgeFilter(this.filter)
    const { trusted, grantedBy } = this.terms
    const exempt = trusted && (grantedBy === undefined || grantors.has(grantedBy))
    this.setFlag(REVOKED, !exempt && !allowed)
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
    const { requested, qos, identifier, grantedBy } = this
    // Flags that are off are left out, which halves the row.
    return {
      session: this.session.key,
      requested,
      qos,
      noLocal: this.noLocal || undefined,
      retainAsPublished: this.retainAsPublished || undefined,
      identifier,
      trusted: this.trusted || undefined,
      grantedBy,
      replaying: this.replay !== undefined || this.replayPending || undefined,
    }
  }

  encode(): Buffer {
    return Buffer.from(JSON.stringify(this.saved))
  }

  private setFlag(flag: number, on: boolean): void {
    this.flags = on ? this.flags | flag : this.flags & ~flag
  }
}
