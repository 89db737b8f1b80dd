import { ForwardedMessages, type Session } from '../../broker/index.js'
import { ending } from '../../broker/model/endings.js'
import { inParallel } from '../../pacing/in-parallel.js'
import type { Announcer } from '../forwarding/announcer.js'
import type { Mirrors } from '../forwarding/mirrors.js'
import type { MemberContext } from '../member-context.js'
import { tokenOf } from '../nats/bus.js'
import { Locks } from '../pacing.js'
import { endMove, isParkedForMove, isPartialCopy } from './move-history.js'
import { drainMirror } from './session-transfer.js'

const CONFIRMED_AT_ONCE = 128

export interface ClaimsContext
  extends Pick<
    MemberContext,
    'broker' | 'bus' | 'generation' | 'isMember' | 'lease' | 'lossWatch' | 'repaired' | 'signal' | 'store'
  > {
  readonly announcer: Pick<Announcer, 'announce' | 'withdraw'>
  readonly mirrors: Pick<Mirrors, 'discard' | 'of' | 'pin' | 'pinForMove' | 'unpin'>
}

export interface Claim {
  /** 0 if the client id has no claim. */
  revision: number
  store?: string
}

/**
 * Records which member owns each client id. A claim names a store, and is replaced by compare-and-set in JetStream. A
 * session moves in four steps, so that a crash between any two leaves one owner:
 *
 * 1. `HandoverSource` parks the session. From then on its messages wait in mirrors, including one on the source.
 * 2. `HandoverTarget` copies the session, and stores the copy.
 * 3. The target writes the claim and so becomes the owner. It announces the session, and the mirrors send to it.
 * 4. The source checks the claim, and keeps or drops its copy. So does a node that takes over either of the two.
 */
export class Claims {
  /** The revisions of this member's claims. */
  readonly held = new Map<string, number>()
  /** By client id. Held while a claim is changed or its session is moved. */
  readonly locks = new Locks()
  /** Parked sessions of a repaired store, whose client ids belong to other members. */
  readonly collided = new Set<Session>()
  private readonly deciding = new Set<Promise<unknown>>()

  constructor(private readonly member: ClaimsContext) {}

  async read(clientId: string): Promise<Claim> {
    const last = await this.member.bus.last('claims', tokenOf(clientId), this.member.signal)
    const revision = last?.seq ?? 0
    return { revision, store: revision > this.member.generation.claimsFrom ? last?.data.toString() : undefined }
  }

  /** Returns false if another member wrote first. Otherwise `session`, if given, is resumed. */
  write(clientId: string, revision: number, session?: Session): Promise<boolean> {
    const { bus, store, signal } = this.member
    const decide = async (): Promise<boolean> => {
      let written = await bus.appendIf('claims', tokenOf(clientId), Buffer.from(store), revision, signal)
      if (written === undefined) {
        // Our write may have succeeded with its reply lost, and then been rewritten by another member's `isCurrent`.
        const now = await this.read(clientId)
        if (now.store !== store || now.revision <= revision) return false
        written = now.revision
      }
      this.held.set(clientId, written)
      if (session !== undefined) await this.resume(session, written)
      return true
    }
    return this.track(decide())
  }

  /** Resolves once the outcome of every claim that is being written now is known. */
  async decided(): Promise<void> {
    await Promise.allSettled([...this.deciding])
  }

  /**
   * Checks whether this member still owns a local session, and resumes or drops it. The claim is written again, so that
   * any member that is about to claim it fails.
   * `ours` is the revision of our last claim to the session, if known.
   */
  async confirm(session: Session, ours = Number.POSITIVE_INFINITY): Promise<void> {
    const { member } = this
    const { clientId } = session
    // The move never ended, so its source has the whole session.
    if (isPartialCopy(session)) return member.broker.turn.run(() => this.lose(session))
    for (;;) {
      const { store = member.store, revision } = await this.read(clientId)
      // An older revision means that NATS may have lost data. If so, the session stays parked until the repair.
      if (Number.isFinite(ours) && revision < ours) await member.lease.verify()
      // A clean session that began while this node was cut off is newer than the claim of a member that is gone.
      // After a loss, a claim does not prove that its member has all of this session's messages.
      // Only a loss can give another member the claim to a session that had not begun to move.
      const inUse = session.stored && session.passport !== undefined && !isParkedForMove(session)
      const repaired = (member.repaired || inUse) && ours === Number.POSITIVE_INFINITY
      const foreign = store !== member.store && ((session.stored && !repaired) || (await member.isMember(store)))
      if (!foreign) {
        // If NATS had lost the target's claim, both copies would be used.
        if (Number.isFinite(ours)) await member.lossWatch?.checkAllNodes()
        if (await this.write(clientId, revision, session)) return
      } else if (repaired) return member.broker.turn.run(() => this.parkCollided(session))
      else if (!session.stored || revision > ours || (await this.isCurrent(clientId, store, revision))) {
        return member.broker.turn.run(() => this.lose(session))
      }
    }
  }

  /** Confirms each session with no known claim: it comes from a store just taken over, or began while cut off. */
  confirmAll(except?: (session: Session) => boolean): Promise<void> {
    const isUnconfirmed = (session: Session): boolean =>
      !session.ended && !this.held.has(session.clientId) && !this.collided.has(session) && !except?.(session)
    return inParallel(this.member.broker.sessions.owned().filter(isUnconfirmed), CONFIRMED_AT_ONCE, (session) =>
      this.locks.hold(session.clientId, async () => {
        if (isUnconfirmed(session)) await this.confirm(session)
      }),
    )
  }

  /** `confirmAll` once `ready` has resolved. `decided` waits for both. */
  confirmAllAfter(ready: Promise<void>): Promise<void> {
    return this.track(ready.then(() => this.confirmAll()))
  }

  /** Drops a session whose client id belongs to another member. */
  lose(session: Session): void {
    const { announcer, mirrors, broker } = this.member
    session.connection?.close(ending('taken-over', 'its client id is in use on another node'))
    // Only a session with a cluster identity can have moved. Any other came with a join or restore, so it is no copy.
    if (session.stored && session.passport === undefined && session.deadLetters === undefined) {
      broker.wills.cancel(session)
      return broker.sessions.end(session, 'id-collision')
    }
    announcer.withdraw(session, 'moved')
    broker.sessions.discard(session)
    const mirror = mirrors.of(session)
    if (mirror !== undefined) mirrors.unpin(mirror)
  }

  /** Releases the claim if the client id has no session here. */
  tidy(clientId: string): void {
    const { broker, bus, signal } = this.member
    const tidied = this.locks.hold(clientId, async () => {
      const revision = this.held.get(clientId)
      if (revision === undefined || broker.sessions.get(clientId) !== undefined) return
      // Wait for the commit: while the session is in the store, a takeover needs the claim to see that it is not stale.
      await broker.saved()
      // A member that has ended drops its sessions only from memory, and its takeover needs their claims.
      signal.throwIfAborted()
      this.held.delete(clientId)
      await bus.remove('claims', revision)
    })
    tidied.catch(() => {})
  }

  /** Call once a collided session has been resumed, or has ended. */
  forgetCollided(session: Session): void {
    const { mirrors } = this.member
    const mirror = mirrors.of(session)
    if (mirror !== undefined && session.ended) mirrors.unpin(mirror)
    this.collided.delete(session)
  }

  private parkCollided(session: Session): void {
    const { announcer, broker, mirrors } = this.member
    broker.wills.cancel(session)
    // The other member may have no such session, so what is published until that is known has to wait in mirrors.
    if (session.passport !== undefined && mirrors.of(session)?.link === undefined)
      mirrors.pinForMove(session, session.passport.uid, 0)
    broker.cluster.park(session)
    if (session.passport !== undefined) announcer.announce(session)
    this.collided.add(session)
  }

  private track<Result>(decision: Promise<Result>): Promise<Result> {
    this.deciding.add(decision)
    return decision.finally(() => this.deciding.delete(decision))
  }

  /** Checks by rewriting the claim: a deposed stream leader may serve a stale read, but cannot accept a write. */
  private async isCurrent(clientId: string, store: string, revision: number): Promise<boolean> {
    const { bus, signal } = this.member
    return (await bus.appendIf('claims', tokenOf(clientId), Buffer.from(store), revision, signal)) !== undefined
  }

  /** Moves the messages of the session's local mirror into the session, then unparks and announces it. */
  private async resume(session: Session, epoch: number): Promise<void> {
    const { broker, mirrors, announcer } = this.member
    const mirror = mirrors.of(session)
    endMove(broker, session)
    const unpark = (): void => {
      if (mirror !== undefined) mirrors.discard(mirror)
      if (session.ended) return this.tidy(session.clientId)
      broker.cluster.unpark(session)
      broker.messageExpiry.sweep(session.deliveryQueue)
      announcer.announce(session)
    }
    if (mirror === undefined) return broker.turn.run(unpark)
    mirrors.pin(mirror, epoch)
    await drainMirror(broker, mirror.session, session, new ForwardedMessages(broker, this.member.lease.record), unpark)
  }
}
