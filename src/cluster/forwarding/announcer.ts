import type { Broker, Session, Subscription } from '../../broker/index.js'
import type { ClusterClock } from '../platform/clock.js'
import { sharedSubscriptions } from './mirrors.js'
import type { PeerLink } from './peer-link.js'
import type { AnnouncedState, SessionEvent } from './protocol.js'

interface Announced {
  handle: number
  epoch: number
}

/** Announces this node's sessions to the other members, except for sessions that never subscribed to anything. */
export class Announcer {
  /** The sessions that accept deliveries now. */
  readonly byHandle = new Map<number, Session>()
  private readonly announced = new Map<Session, Announced>()
  private readonly full = new Map<Session, AnnouncedState['full']>()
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
        if (!local && !session.ended) this.broadcast(session, (handle) => ({ kind: 'unsubscribed', handle, requested }))
      }),
      // A bridge's session is announced even with no subscription, so that other nodes know where it runs.
      events.sessionCreated.on((session) => session.bridge !== undefined && this.announce(session)),
      events.connected.on((_connection, session) => this.broadcastState(session)),
      events.disconnected.on((_connection, session) => broker.turn.later(() => this.broadcastState(session))),
      events.sessionEnded.on((session) => this.withdraw(session, 'ended')),
    ]
    signal.addEventListener('abort', () => {
      for (const stop of stops) stop()
    })
  }

  /** Announces the session under a new handle, so that unsettled deliveries to its old handle are sent again. */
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
    this.broadcast(session, () => this.describe(session))
  }

  /** Returns the session's cluster-wide id, and assigns one if it has none. */
  ensureUid(session: Session): string {
    const uid = session.passport?.uid ?? this.clock.uuid()
    if (session.passport === undefined) this.broker.cluster.identify(session, uid)
    return uid
  }

  /** Call once the session is parked. */
  pause(session: Session): void {
    this.byHandle.delete(this.announced.get(session)?.handle ?? 0)
    this.broadcastState(session)
  }

  withdraw(session: Session, kind: 'ended' | 'moved'): void {
    // Settlements go first. Otherwise both nodes would pass the same messages to another member of a shared group.
    if (kind === 'ended' && session.stored) for (const link of this.links.values()) link.settleFirst()
    this.broadcast(session, (handle) => ({ kind, handle }))
    this.byHandle.delete(this.announced.get(session)?.handle ?? 0)
    this.announced.delete(session)
    this.full.delete(session)
  }

  /** Announces every session to a new member. */
  announceAll(link: PeerLink): void {
    for (const session of this.announced.keys()) link.sendEvent(this.describe(session))
  }

  /**
   * This node cannot refuse what another has acknowledged, so it asks the others to refuse while the backlog is full.
   */
  checkFull(session: Session): void {
    const refusal = this.broker.quota.refusalToStoreFor(session.deliveryQueue)
    const full = refusal === 'store-failing' ? refusal : refusal !== undefined
    if (full === (this.full.get(session) ?? false)) return
    if (full) this.full.set(session, full)
    else this.full.delete(session)
    this.broadcastState(session)
  }

  recheckFull(): void {
    for (const session of this.full.keys()) this.checkFull(session)
  }

  private subscribed({ session, options, local }: Subscription): void {
    if (local) return
    if (!this.announced.has(session) && !session.parked) this.announce(session)
    else this.broadcast(session, (handle) => ({ kind: 'subscribed', handle, subscription: options }))
  }

  private stateOf(session: Session): AnnouncedState {
    return { online: session.online, full: this.full.get(session) ?? false, paused: session.parked }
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
      clean: session.stored ? undefined : true,
      subscriptions,
      ...this.stateOf(session),
    }
  }

  private broadcastState(session: Session): void {
    this.broadcast(session, (handle) => ({ kind: 'state', handle, ...this.stateOf(session) }))
  }

  private broadcast(session: Session, eventFor: (handle: number) => SessionEvent): void {
    const announced = this.announced.get(session)
    if (announced === undefined || this.links.size === 0) return
    const event = eventFor(announced.handle)
    for (const link of this.links.values()) link.sendEvent(event)
  }
}
