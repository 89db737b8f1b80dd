import type { DeadLetters } from '../dead-letters/dead-letters.js'
import type { Message } from '../model/message.js'
import type { ClusterIdentity, SavedSession } from '../model/saved-session.js'
import type { SavedSubscription } from '../model/subscription-options.js'
import type { Backlog } from '../persistence/backlog/backlog.js'
import type { Contributor, Journal } from '../persistence/journal.js'
import type { ClusterPort, Peers } from '../ports/cluster.js'
import type { DeliveryTarget } from '../ports/delivery-target.js'
import type { Turn } from '../runtime/turn.js'
import type { ImportedDelivery } from '../session/delivery-queue.js'
import type { Session } from '../session/session.js'
import type { Sessions } from '../session/sessions.js'
import type { Wills } from '../session/wills.js'
import type { Subscriptions } from '../subscription/subscriptions.js'

export interface GatewayContext {
  readonly backlog: Pick<Backlog, 'slots'>
  readonly deadLetters: Pick<DeadLetters, 'take'>
  readonly journal: Pick<Journal, 'contributors'>
  readonly sessions: Sessions
  readonly subscriptions: Pick<Subscriptions, 'add' | 'setParked'>
  readonly turn: Turn
  readonly wills: Pick<Wills, 'set'>
}

export type MirroredSession = Pick<SavedSession, 'clientId' | 'identity' | 'bridge'> & Pick<ClusterIdentity, 'clean'>

/** A session's state, as reported by the node that owns it. */
export interface MirrorState {
  online: boolean
  /** Its backlog there is full, or that node's store is failing. */
  full: Session['fullElsewhere']
}

/** The core's only interface to a cluster: the lease, the other nodes, and each change that a cluster may make. */
export class ClusterGateway implements ClusterPort {
  private joined: Peers | undefined = undefined
  /** On the monotonic clock. */
  private leaseUntil = Number.POSITIVE_INFINITY

  constructor(private readonly context: GatewayContext) {}

  get peers(): Peers | undefined {
    return this.joined
  }

  get leased(): boolean {
    return this.context.turn.now < this.leaseUntil
  }

  /** In ms; negative once it has run out. */
  get leaseLeft(): number {
    return this.leaseUntil - this.context.turn.now
  }

  /** From now on the broker holds a lease only while it is renewed. */
  join(peers: Peers): void {
    this.joined = peers
    this.revokeLease()
  }

  /** Has each commit ask the contributor for its writes. */
  joinCommits(contributor: Contributor): void {
    this.context.journal.contributors.push(contributor)
  }

  renewLease(forMs: number): void {
    const { turn, sessions } = this.context
    const hadLapsed = !this.leased
    this.leaseUntil = turn.now + forMs
    if (hadLapsed) for (const { deliveryQueue } of [...sessions, ...sessions.mirrors()]) deliveryQueue.scheduleDrain()
  }

  revokeLease(): void {
    this.leaseUntil = Number.NEGATIVE_INFINITY
  }

  /** Gives the session its id in the cluster. */
  identify(session: Session, uid: string): void {
    session.passport = { uid, cursors: {} }
    this.context.sessions.save(session)
  }

  /** Freezes a session while it moves: its subscriptions match nothing, and its queue stays as it is. */
  park(session: Session): void {
    this.context.subscriptions.setParked(session, true)
  }

  /** Stores the progress of a move with the session. */
  markMove(session: Session, marks: Pick<ClusterIdentity, 'idRange' | 'moves' | 'parkedFor'>): void {
    if (session.ended || session.passport === undefined) return
    Object.assign(session.passport, marks)
    this.context.sessions.save(session)
  }

  unpark(session: Session): void {
    this.context.subscriptions.setParked(session, false)
  }

  /** Makes a parked session, with no messages yet, from another node's. `checksums` go with `awaitingPubrel`. */
  importSession(
    saved: SavedSession,
    subscriptions: SavedSubscription[],
    awaitingPubrel: number[],
    checksums?: (number | null)[],
  ): Session {
    const session = this.context.sessions.adopt(saved)
    this.park(session)
    for (const each of subscriptions)
      this.context.subscriptions.add(session, each).replayPending = each.replaying === true
    for (const [index, id] of awaitingPubrel.entries()) session.awaitingPubrel.add(id, checksums?.[index] ?? undefined)
    return session
  }

  /** Adds a delivery to an imported session's queue. */
  importDelivery(session: Session, message: Message, delivery: ImportedDelivery): void {
    session.deliveryQueue.import(message, delivery)
  }

  /** Gives an imported session a will whose delay is already running. `dueAt` is on the wall clock. */
  importWill(session: Session, message: Message, delay: number, dueAt: number): void {
    this.context.wills.set(session, message, delay)
    if (session.will !== undefined) session.will.dueAt = dueAt
  }

  /** Makes the stand-in for a session of another node. */
  createMirror(uid: string, { clientId, identity, bridge, clean }: MirroredSession): Session {
    const { sessions, turn } = this.context
    return sessions.adopt({
      clientId,
      identity,
      bridge,
      createdAt: turn.wall,
      passport: { uid, cursors: {}, mirror: true, clean },
    })
  }

  /** Says which node has a mirror's session, and under which client id: a bridge's session can be renamed. */
  locateMirror(mirror: Session, node: string, clientId: string): void {
    mirror.node = node
    mirror.clientId = clientId
  }

  /** Sends the mirror's messages to `target`. With none, they wait. */
  connectMirror(mirror: Session, target: DeliveryTarget | undefined, { online, full }: MirrorState): void {
    const { deliveryQueue } = mirror
    mirror.fullElsewhere = full
    if (target === undefined) deliveryQueue.detach()
    else deliveryQueue.attach(target)
    this.context.sessions.setOnline(mirror, online)
    deliveryQueue.scheduleDrain()
  }

  /** What was sent but not settled will be sent again, to whichever node has the session next. */
  disconnectMirror(mirror: Session): void {
    mirror.deliveryQueue.detach()
    mirror.deliveryQueue.requeue(0)
    this.context.sessions.setOnline(mirror, false)
  }

  /**
   * Messages that no node accepted count as never sent, so that a shared group can give its QoS 2 to another member.
   * `lost`: its session was lost, not ended, so its messages become dead letters.
   */
  endMirror(mirror: Session, lost: boolean): void {
    const { deadLetters, backlog } = this.context
    mirror.deliveryQueue.forgetPacketIds()
    if (lost) {
      // A shared group's messages go to its other members.
      const own = [...mirror.deliveryQueue.queued].filter((slot) => backlog.slots.options(slot)?.group === undefined)
      deadLetters.take(mirror, own, 'session-lost')
    }
    this.context.sessions.end(mirror, 'disconnected')
  }
}
