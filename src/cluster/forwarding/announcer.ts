import type { Broker, Session, Subscription } from '../../broker/index.js'
import type { ClusterClock } from '../platform/clock.js'
import { sharedSubscriptions } from './mirrors.js'
import type { PeerLink } from './peer-link.js'
import type { AnnouncedState, SessionEvent } from './protocol.js'

interface Announced {
  handle: number
  epoch: number
}

/** Tells the other members of this node's sessions. One that never subscribed to anything is no concern of theirs. */
export class Announcer {
  /** Those that take deliveries now. */
  readonly byHandle = new Map<number, Session>()
  private readonly announced = new Map<Session, Announced>()
  private readonly full = new Set<Session>()
  private lastHandle = 0

  constructor(
    private readonly broker: Broker,
    private readonly clock: ClusterClock,
    private readonly links: Map<string, PeerLink>,
    private readonly epochOf: (clientId: string) => number,
    signal: AbortSignal,
  ) {
    const { events } = broker
    const stops = [
      events.subscribed.on((subscription) => this.subscribed(subscription)),
      events.unsubscribed.on(({ session, requested, local }) => {
        if (!local && !session.ended) this.tell(session, (handle) => ({ kind: 'unsubscribed', handle, requested }))
      }),
      // A bridge's session is announced even with no subscription, so that other nodes know who has it.
      events.sessionCreated.on((session) => session.bridge !== undefined && this.announce(session)),
      events.connected.on((_connection, session) => this.tellState(session)),
      events.disconnected.on((_connection, session) => broker.turn.later(() => this.tellState(session))),
      events.sessionEnded.on((session) => this.withdraw(session, 'ended')),
    ]
    signal.addEventListener('abort', () => {
      for (const stop of stops) stop()
    })
  }

  /** Under a new handle, so that whatever was sent to an earlier one is sent again. */
  announce(session: Session): void {
    if (session.deadLetters !== undefined) return
    if (session.passport === undefined && session.bridge === undefined && sharedSubscriptions(session).length === 0)
      return
    this.ensureUid(session)
    this.byHandle.delete(this.announced.get(session)?.handle ?? 0)
    do this.lastHandle = (this.lastHandle % 0x7fffffff) + 1
    while (this.byHandle.has(this.lastHandle))
    this.announced.set(session, { handle: this.lastHandle, epoch: this.epochOf(session.clientId) })
    this.byHandle.set(this.lastHandle, session)
    this.tell(session, () => this.describe(session))
  }

  /** Returns the session's id in the cluster. */
  ensureUid(session: Session): string {
    const uid = session.passport?.uid ?? this.clock.uuid()
    if (session.passport === undefined) this.broker.cluster.identify(session, uid)
    return uid
  }

  /** Call once the session is parked. */
  pause(session: Session): void {
    this.byHandle.delete(this.announced.get(session)?.handle ?? 0)
    this.tellState(session)
  }

  withdraw(session: Session, kind: 'ended' | 'moved'): void {
    // Or the other node would hand on to a shared group what this one has taken, and hands on itself.
    if (kind === 'ended' && session.stored) for (const link of this.links.values()) link.settleFirst()
    this.tell(session, (handle) => ({ kind, handle }))
    this.byHandle.delete(this.announced.get(session)?.handle ?? 0)
    this.announced.delete(session)
    this.full.delete(session)
  }

  /** Tells a new member of every session. */
  introduce(link: PeerLink): void {
    for (const session of this.announced.keys()) link.tell(this.describe(session))
  }

  /** What another node has acknowledged cannot be refused here, so that node is told to refuse further publishes. */
  checkFull(session: Session): void {
    const full = this.broker.quota.refusalToStoreFor(session.deliveryQueue) !== undefined
    if (full === this.full.has(session)) return
    if (full) this.full.add(session)
    else this.full.delete(session)
    this.tellState(session)
  }

  recheckFull(): void {
    for (const session of this.full) this.checkFull(session)
  }

  private subscribed({ session, options, local }: Subscription): void {
    if (local) return
    if (!this.announced.has(session) && !session.parked) this.announce(session)
    else this.tell(session, (handle) => ({ kind: 'subscribed', handle, subscription: options }))
  }

  private stateOf(session: Session): AnnouncedState {
    return { online: session.online, full: this.full.has(session), paused: session.parked }
  }

  private describe(session: Session): SessionEvent {
    const { clientId, identity, bridge, remote } = session
    const uid = this.ensureUid(session)
    const subscriptions = sharedSubscriptions(session)
    const announced = this.announced.get(session) as Announced
    return {
      kind: 'session',
      ...announced,
      uid,
      clientId,
      identity,
      bridge,
      remote,
      subscriptions,
      ...this.stateOf(session),
    }
  }

  private tellState(session: Session): void {
    this.tell(session, (handle) => ({ kind: 'state', handle, ...this.stateOf(session) }))
  }

  private tell(session: Session, newsFor: (handle: number) => SessionEvent): void {
    const announced = this.announced.get(session)
    if (announced === undefined || this.links.size === 0) return
    const news = newsFor(announced.handle)
    for (const link of this.links.values()) link.tell(news)
  }
}
