import type { QoS } from '../mqtt/packet.js'
import { NO_IDENTIFIERS } from '../mqtt/publish-head.js'
import type { RequestedFilter } from '../topics/filter.js'
import type { Saved } from './journal.js'
import type { Origin } from './origin.js'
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
}

/** What a waiting message remembers of the subscriptions that matched it. */
export interface Tag {
  identifiers: readonly number[]
  /** The shared subscription, as requested. */
  group?: string
  trusted?: boolean
}

export interface SavedSubscription extends SubscriptionOptions {
  session: number
  /** Its retained messages had not all been sent. */
  replaying?: boolean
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
  readonly tag: Tag | undefined
  /** The permits do not cover all of the filter, so each message is checked. */
  guarded = false
  sharedGroup: SharedGroup | undefined = undefined
  /** Its place in its audience or shared group. */
  index = 0
  replay: Replay | undefined = undefined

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
    if (this.identifier !== undefined || group !== undefined || this.trusted) {
      const identifiers = this.identifier === undefined ? NO_IDENTIFIERS : [this.identifier]
      this.tag = { identifiers, group: group && this.requested, trusted: this.trusted || undefined }
    }
    this.checkPermits()
  }

  get options(): SubscriptionOptions {
    const { requested, qos, noLocal, retainAsPublished, identifier, trusted } = this
    return { requested, qos, noLocal, retainAsPublished, identifier, trusted }
  }

  checkPermits(): void {
    const { allowed, partly } = this.session.permits.judgeFilter(this.filter)
    this.guarded = !this.trusted && (partly || !allowed)
  }

  /** No Local. A route's copy is a new message, which the publisher of the original does get. [MQTT-3.8.3-3] */
  excludes({ kind, clientId }: Origin): boolean {
    if (!this.noLocal) return false
    const { session } = this
    return kind === 'bridge'
      ? clientId === session.bridge
      : (kind === 'client' || kind === 'will') && clientId === session.clientId
  }

  encode(): Buffer {
    const saved: SavedSubscription = { session: this.session.key, ...this.options, replaying: this.replay && true }
    return Buffer.from(JSON.stringify(saved))
  }
}
