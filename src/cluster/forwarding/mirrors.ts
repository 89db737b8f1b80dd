import type { Broker, Session } from '../../broker/index.js'
import type { Message } from '../../broker/model/message.js'
import type { SavedSession } from '../../broker/model/saved-session.js'
import type { DeliveryOptions, SubscriptionOptions } from '../../broker/model/subscription-options.js'
import type { DeliveryTarget } from '../../broker/ports/delivery-target.js'
import { isRunning } from '../membership/membership.js'
import { coalesced } from '../pacing.js'
import type { ClusterClock } from '../platform/clock.js'
import type { PeerLink } from './peer-link.js'
import type { AnnouncedState, SessionEvent } from './protocol.js'

/** How long `flushed` waits for a running node that takes nothing. */
const FLUSH_TIMEOUT_MS = 20_000
const FLUSH_POLL_MS = 5

/**
 * A session of another node, as this node sees it: its subscriptions are in our trie, and what matches them
 * is stored here until that node has taken it.
 */
export class Mirror implements DeliveryTarget {
  readonly maxInflight = 32_768
  readonly retries = false
  /** None while no member says that it has the session. */
  link: PeerLink | undefined = undefined
  handle = 0
  epoch = 0
  /** The session is moving to or from this node, which will know what becomes of it. */
  pinned = false
  /** How many deliveries that node has taken. */
  settled = 0

  constructor(readonly session: Session) {}

  get hasRoom(): boolean {
    return (this.link as PeerLink).hasRoom
  }

  /** How many deliveries that node has yet to take. */
  get pending(): number {
    const { ended, deliveryQueue } = this.session
    return ended ? 0 : deliveryQueue.queued.length + deliveryQueue.inflight.sentCount
  }

  settle(packetId: number): void {
    const { deliveryQueue } = this.session
    if (deliveryQueue.inflight.awaits(packetId) === 0) return
    deliveryQueue.settle(packetId)
    this.settled++
  }

  fits(): boolean {
    return true
  }

  publish(message: Message, header: number, packetId: number, options: DeliveryOptions | undefined): void {
    this.link?.deliver(message, this.handle, header, packetId, options)
  }

  holdForCommit(): void {
    this.link?.holdForCommit()
  }
}

/** The mirrors of all sessions on other nodes that have subscribed to anything. */
export class Mirrors {
  readonly byUid = new Map<string, Mirror>()
  private readonly byLink = new Map<PeerLink, Map<number, Mirror>>()
  /** Those that no member has, each with a token for this spell of being so. */
  private readonly orphans = new Map<Mirror, object>()
  /** Those that were adrift while a store waited for its node. If their sessions never return, their messages are kept. */
  private readonly awaited = new Set<Mirror>()
  private sweeping = false
  /** While a store is suspect, a mirror that no member has may be of one of its sessions, and must keep its messages. */
  holding = false

  /** Resolves once other nodes have taken all that the mirrors held at the call, except from mirrors that are stuck. */
  readonly flushed = coalesced(async () => {
    const busy = [...this.byUid.values()].filter(({ pending }) => pending > 0)
    await this.awaitSettled(new Map(busy.map((mirror) => [mirror, mirror.settled + mirror.pending])))
  })

  constructor(
    private readonly broker: Broker,
    private readonly clock: ClusterClock,
    private readonly signal: AbortSignal,
  ) {}

  /** Takes charge of those that the broker's store held. */
  restore(): void {
    for (const session of this.broker.sessions.mirrors()) this.markOrphan(this.of(session) ?? this.register(session))
  }

  /** For a session that no member may be able to announce yet, so that what is published for it is kept. */
  expect(session: SavedSession, subscriptions: SubscriptionOptions[]): void {
    const uid = session.passport?.uid as string
    if (!this.byUid.has(uid)) this.setSubscriptions(this.create(uid, session), subscriptions)
  }

  /** A store waits for its node, and may have the session of any mirror that is adrift. */
  markAwaited(): void {
    for (const mirror of this.orphans.keys()) this.awaited.add(mirror)
  }

  /** Whether a session with that client id is known, but not which member has it. */
  misses(clientId: string): boolean {
    for (const { session } of this.orphans.keys()) if (session.clientId === clientId) return true
    return false
  }

  /** The one that stands in for a session that is here too, because it is moving. */
  of({ passport }: Session): Mirror | undefined {
    return passport && this.byUid.get(passport.uid)
  }

  /** Whether any holds messages that another member has yet to take. */
  get hasPending(): boolean {
    return [...this.byUid.values()].some(({ pending }) => pending > 0)
  }

  /** Returns the mirrors of that link's sessions, by handle. */
  opened(link: PeerLink): Map<number, Mirror> {
    const mirrors = new Map<number, Mirror>()
    this.byLink.set(link, mirrors)
    return mirrors
  }

  closed(link: PeerLink): void {
    for (const mirror of this.byLink.get(link)?.values() ?? []) this.markOrphan(mirror)
    this.byLink.delete(link)
  }

  applyEvent(link: PeerLink, news: SessionEvent): void {
    if (news.kind === 'session') return this.announced(link, news)
    const mirror = this.byLink.get(link)?.get(news.handle)
    const { subscriptions } = this.broker
    if (mirror === undefined) return
    if (news.kind === 'state') this.setState(mirror, news)
    else if (news.kind === 'subscribed') subscriptions.add(mirror.session, news.subscription)
    else if (news.kind === 'unsubscribed') subscriptions.remove(mirror.session, news.requested)
    else if (news.kind === 'moved') this.markOrphan(mirror)
    else this.end(mirror)
  }

  /** A mirror for a session of this node that is about to leave, to hold what is published meanwhile. */
  pinForMove(session: Session, uid: string, epoch: number): Mirror {
    const mirror = this.byUid.get(uid) ?? this.create(uid, session)
    mirror.epoch = epoch
    mirror.pinned = true
    this.setSubscriptions(mirror, sharedSubscriptions(session))
    return mirror
  }

  /** The session has left. Its new node announces it, or has already. */
  unpin(mirror: Mirror): void {
    mirror.pinned = false
    if (mirror.link === undefined && !mirror.session.ended) this.markOrphan(mirror)
  }

  /** The session is this node's now, so nothing more goes out to another. */
  pin(mirror: Mirror, epoch: number): void {
    this.unlink(mirror)
    mirror.epoch = epoch
    mirror.pinned = true
  }

  discard(mirror: Mirror): void {
    this.unregister(mirror)
    this.broker.sessions.discard(mirror.session)
  }

  /** Ends those that are still adrift once every member has said what it has. */
  async sweep(sync: () => Promise<void>): Promise<void> {
    if (this.sweeping || this.holding || this.orphans.size === 0) return
    this.sweeping = true
    const spells = [...this.orphans]
    await sync()
    for (const [mirror, spell] of spells) {
      this.broker.turn.later(() => !this.holding && this.orphans.get(mirror) === spell && this.end(mirror))
    }
    await this.broker.turn.run(() => {})
    this.sweeping = false
  }

  /** `targets`: the value that each mirror's `settled` has to reach. */
  private async awaitSettled(targets: Map<Mirror, number>): Promise<void> {
    const { broker, clock } = this
    let stuckSince = clock.monotonic()
    for (const [mirror, target] of targets) {
      // An orphan that is being held may wait for a node that never returns.
      while (mirror.pending > 0 && mirror.settled < target && !(this.holding && this.orphans.has(mirror))) {
        const { link, settled } = mirror
        // An outage of NATS and a takeover end by themselves, however long they take, so their time does not count.
        const canDeliver = broker.cluster.leased && link !== undefined && isRunning(link.peer)
        if (canDeliver && clock.monotonic() - stuckSince > FLUSH_TIMEOUT_MS) break
        await clock.sleep(FLUSH_POLL_MS, this.signal)
        if (!canDeliver || !broker.cluster.leased || mirror.settled > settled) stuckSince = clock.monotonic()
      }
    }
  }

  private announced(link: PeerLink, news: SessionEvent & { kind: 'session' }): void {
    const local = this.broker.sessions.get(news.clientId)
    const known = this.byUid.get(news.uid)
    if ((local?.passport?.uid === news.uid && !local.parked) || (known !== undefined && known.epoch > news.epoch))
      return
    const mirror = known ?? this.create(news.uid, news)
    this.unlink(mirror)
    Object.assign(mirror, { link, handle: news.handle, epoch: news.epoch })
    this.broker.cluster.locateMirror(mirror.session, link.peer.name, news.clientId)
    this.byLink.get(link)?.set(news.handle, mirror)
    this.setSubscriptions(mirror, news.subscriptions)
    this.setState(mirror, news)
  }

  private create(uid: string, session: Pick<SavedSession, 'clientId' | 'identity' | 'bridge'>): Mirror {
    return this.register(this.broker.cluster.createMirror(uid, session))
  }

  private register(session: Session): Mirror {
    const mirror = new Mirror(session)
    this.byUid.set(session.passport?.uid as string, mirror)
    return mirror
  }

  private unregister(mirror: Mirror): void {
    this.unlink(mirror)
    this.byUid.delete(mirror.session.passport?.uid as string)
  }

  private end(mirror: Mirror): void {
    const lost = this.awaited.has(mirror)
    this.unregister(mirror)
    this.broker.cluster.endMirror(mirror.session, lost)
  }

  private setSubscriptions({ session }: Mirror, wanted: SubscriptionOptions[]): void {
    const { subscriptions } = this.broker
    for (const requested of session.subscriptions.keys()) subscriptions.remove(session, requested)
    for (const options of wanted) subscriptions.add(session, options)
  }

  private setState(mirror: Mirror, state: AnnouncedState): void {
    this.broker.cluster.connectMirror(mirror.session, state.paused ? undefined : mirror, state)
  }

  private unlink(mirror: Mirror): void {
    if (mirror.link !== undefined) this.byLink.get(mirror.link)?.delete(mirror.handle)
    this.orphans.delete(mirror)
    this.awaited.delete(mirror)
    mirror.link = undefined
    this.broker.cluster.disconnectMirror(mirror.session)
  }

  private markOrphan(mirror: Mirror): void {
    this.unlink(mirror)
    if (!mirror.pinned) this.orphans.set(mirror, {})
  }
}

/** Those that other nodes should know: all but `$local` ones. */
export function sharedSubscriptions(session: Session): SubscriptionOptions[] {
  return [...session.subscriptions.values()].filter(({ local }) => !local).map(({ options }) => options)
}
