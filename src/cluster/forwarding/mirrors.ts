import type { Broker, MirroredSession, Session } from '../../broker/index.js'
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
/**
 * How long it waits for a takeover that takes nothing, which may be waiting for the very session that is moving.
 * Two takeovers often have copies of one session, so a member that is itself being taken over gives up sooner.
 */
const TAKEOVER_TIMEOUT_MS = { running: 120_000, takenOver: 20_000 }
const FLUSH_POLL_MS = 5

/**
 * The local proxy of another node's session. Its subscriptions are in our trie, and matching messages are stored here
 * until that node has settled them.
 */
export class Mirror implements DeliveryTarget {
  readonly maxInflight = 32_768
  readonly retries = false
  /** Undefined while no member has announced the session. */
  link: PeerLink | undefined = undefined
  handle = 0
  epoch = 0
  /** The session is moving to or from this node, so the move decides when the mirror ends. */
  pinned = false
  /** How many deliveries the session's node has settled. */
  settled = 0

  constructor(readonly session: Session) {}

  get hasRoom(): boolean {
    return (this.link as PeerLink).hasRoom
  }

  /** How many deliveries the session's node has yet to settle. */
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
  /** Mirrors whose session no member has announced. Each gets a new token whenever it becomes an orphan. */
  private readonly orphans = new Map<Mirror, object>()
  /** Orphans from a time when a store awaited its node. If one ends, its messages become dead letters. */
  private readonly awaited = new Set<Mirror>()
  /** The links that have been told of the orphans. */
  private readonly sharedWith = new WeakSet<PeerLink>()
  private sweeping = false
  /** Set while a store is suspect. An orphan may belong to that store, so it must keep its messages. */
  holding = false

  /** Resolves once other nodes have settled all that the mirrors held at the call, except for stuck mirrors. */
  readonly flushed = coalesced(async () => {
    const busy = [...this.byUid.values()].filter(({ pending }) => pending > 0)
    await this.awaitSettled(new Map(busy.map((mirror) => [mirror, mirror.settled + mirror.pending])))
  })

  constructor(
    private readonly broker: Broker,
    private readonly clock: ClusterClock,
    private readonly signal: AbortSignal,
    private readonly state: keyof typeof TAKEOVER_TIMEOUT_MS,
  ) {}

  /** Registers the mirrors that the broker restored from its store. */
  restore(): void {
    for (const session of this.broker.sessions.mirrors()) this.markOrphan(this.of(session) ?? this.register(session))
  }

  /** Creates a mirror for a session that may not be announced until a repair, so that its messages are kept. */
  expect(session: SavedSession, subscriptions: SubscriptionOptions[]): void {
    const uid = session.passport?.uid as string
    if (this.byUid.has(uid) || this.broker.sessions.get(session.clientId)?.passport?.uid === uid) return
    const mirror = this.create(uid, { clean: session.passport?.clean, ...session })
    this.setSubscriptions(mirror, subscriptions)
    this.markOrphan(mirror)
  }

  /** Call while `holding`. A member that was away when a session subscribed would not keep its messages. */
  shareOrphans(links: Iterable<PeerLink>): void {
    for (const link of links) {
      if (this.sharedWith.has(link)) continue
      this.sharedWith.add(link)
      for (const { session } of this.orphans.keys())
        link.sendEvent({
          kind: 'expected',
          handle: 0,
          session: session.saved,
          subscriptions: sharedSubscriptions(session),
        })
    }
  }

  /** Call while a store awaits its node, because that store may have the session of any orphan. */
  markAwaited(): void {
    for (const mirror of this.orphans.keys()) this.awaited.add(mirror)
  }

  /** Whether an orphan has that client id. */
  misses(clientId: string): boolean {
    for (const { session } of this.orphans.keys()) if (session.clientId === clientId) return true
    return false
  }

  /** The mirror of a local session, which has one only while it is moving. */
  of({ passport }: Session): Mirror | undefined {
    return passport && this.byUid.get(passport.uid)
  }

  /** Whether any mirror holds messages that another member has yet to settle. */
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

  applyEvent(link: PeerLink, event: SessionEvent): void {
    if (event.kind === 'session') return this.announced(link, event)
    if (event.kind === 'expected') return this.expect(event.session, event.subscriptions)
    const mirror = this.byLink.get(link)?.get(event.handle)
    const { subscriptions } = this.broker
    if (mirror === undefined) return
    if (event.kind === 'state') this.setState(mirror, event)
    else if (event.kind === 'subscribed') subscriptions.add(mirror.session, event.subscription)
    else if (event.kind === 'unsubscribed') subscriptions.remove(mirror.session, event.requested)
    else if (event.kind === 'moved') this.markOrphan(mirror)
    else this.end(mirror)
  }

  /** Pins a mirror for a local session that is about to move, to hold what is published meanwhile. */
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

  /** This node owns the session now, so the mirror stops sending to any other. */
  pin(mirror: Mirror, epoch: number): void {
    this.unlink(mirror)
    mirror.epoch = epoch
    mirror.pinned = true
  }

  discard(mirror: Mirror): void {
    this.unregister(mirror)
    this.broker.sessions.discard(mirror.session)
  }

  /**
   * Ends the mirrors that are still orphans after every member has announced its sessions. `mayBeLost`: whether NATS
   * may have lost a stored session without any running node noticing.
   */
  async sweep(sync: () => Promise<void>, mayBeLost: () => boolean): Promise<void> {
    if (this.sweeping || this.holding || this.orphans.size === 0) return
    this.sweeping = true
    const orphans = [...this.orphans]
    await sync()
    for (const [mirror, token] of orphans) {
      this.broker.turn.later(
        () =>
          !this.holding &&
          this.orphans.get(mirror) === token &&
          this.end(mirror, mayBeLost() && !mirror.session.passport?.clean),
      )
    }
    await this.broker.turn.run(() => {})
    this.sweeping = false
  }

  /** `targets`: the value that each mirror's `settled` has to reach. */
  private async awaitSettled(targets: Map<Mirror, number>): Promise<void> {
    const { broker, clock } = this
    let stuckSince = clock.monotonic()
    let lastProgressAt = stuckSince
    for (const [mirror, target] of targets) {
      // An orphan that is being held may wait for a node that never returns.
      while (mirror.pending > 0 && mirror.settled < target && !(this.holding && this.orphans.has(mirror))) {
        const { link, settled } = mirror
        // The time of an outage of NATS counts towards neither limit, and that of a takeover only towards the second.
        const canDeliver = broker.cluster.leased && link !== undefined && isRunning(link.peer)
        if (canDeliver && clock.monotonic() - stuckSince > FLUSH_TIMEOUT_MS) break
        if (clock.monotonic() - lastProgressAt > TAKEOVER_TIMEOUT_MS[this.state]) break
        await clock.sleep(FLUSH_POLL_MS, this.signal)
        const restarts = !broker.cluster.leased || mirror.settled > settled
        if (restarts) lastProgressAt = clock.monotonic()
        if (restarts || !canDeliver) stuckSince = clock.monotonic()
      }
    }
  }

  private announced(link: PeerLink, event: SessionEvent & { kind: 'session' }): void {
    const local = this.broker.sessions.get(event.clientId)
    const known = this.byUid.get(event.uid)
    if ((local?.passport?.uid === event.uid && !local.parked) || (known !== undefined && known.epoch > event.epoch))
      return
    const mirror = known ?? this.create(event.uid, event)
    this.unlink(mirror)
    Object.assign(mirror, { link, handle: event.handle, epoch: event.epoch })
    this.broker.cluster.locateMirror(mirror.session, link.peer.name, event.clientId)
    this.byLink.get(link)?.set(event.handle, mirror)
    this.setSubscriptions(mirror, event.subscriptions)
    this.setState(mirror, event)
  }

  private create(uid: string, session: MirroredSession): Mirror {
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

  private end(mirror: Mirror, mayBeLost = false): void {
    const lost = mayBeLost || this.awaited.has(mirror)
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

/** The subscriptions that other nodes must know: all but `$local` ones. */
export function sharedSubscriptions(session: Session): SubscriptionOptions[] {
  return [...session.subscriptions.values()].filter(({ local }) => !local).map(({ options }) => options)
}
