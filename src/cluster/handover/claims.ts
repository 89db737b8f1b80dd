import { ForwardedMessages, type Session } from '../../broker/index.js'
import { ending } from '../../broker/model/endings.js'
import { inParallel } from '../../pacing/in-parallel.js'
import type { Announcer } from '../forwarding/announcer.js'
import type { Mirrors } from '../forwarding/mirrors.js'
import type { MemberContext } from '../member-context.js'
import { tokenOf } from '../nats/bus.js'
import { Locks } from '../pacing.js'
import { endMove } from './move-history.js'
import { drainMirror } from './session-transfer.js'

const CONFIRMED_AT_ONCE = 128

export interface ClaimsContext
  extends Pick<
    MemberContext,
    'broker' | 'bus' | 'generation' | 'isMember' | 'lease' | 'name' | 'repaired' | 'signal' | 'store'
  > {
  readonly announcer: Pick<Announcer, 'announce' | 'withdraw'>
  readonly mirrors: Pick<Mirrors, 'discard' | 'of' | 'pin' | 'unpin'>
}

export interface Claim {
  /** 0 if there is none. */
  revision: number
  store?: string
}

/**
 * Which member has each client id. JetStream decides: a claim names a store, and is replaced only on top of the
 * revision that was read. A session moves in four steps, so that a crash between any two leaves one owner:
 *
 * 1. The `HandoverSource` parks it. From then on its messages wait in mirrors, the giver's own included.
 * 2. The `HandoverTarget` copies it, and stores the copy.
 * 3. The taker writes the claim. This is the move; then it announces the session, and the mirrors send what they hold.
 * 4. The giver confirms its own copy against the claim, and keeps or drops it. So does whoever takes either of them over.
 */
export class Claims {
  /** The revisions of this member's claims. */
  readonly held = new Map<string, number>()
  /** By client id. Whoever changes a claim, or moves its session, holds its lock. */
  readonly locks = new Locks()
  /** Sessions of a store that was put back after a loss, whose client ids other members have. They are parked. */
  readonly collided = new Set<Session>()
  private readonly deciding = new Set<Promise<unknown>>()

  constructor(private readonly member: ClaimsContext) {}

  async read(clientId: string): Promise<Claim> {
    const last = await this.member.bus.last('claims', tokenOf(clientId), this.member.signal)
    const revision = last?.seq ?? 0
    return { revision, store: revision > this.member.generation.claimsFrom ? last?.data.toString() : undefined }
  }

  /** False if another member wrote first. With a session, that is put to use. */
  write(clientId: string, revision: number, session?: Session): Promise<boolean> {
    const { bus, store, signal } = this.member
    const decide = async (): Promise<boolean> => {
      let written = await bus.appendIf('claims', tokenOf(clientId), Buffer.from(store), revision, signal)
      if (written === undefined) {
        // Our write may have landed unanswered, and then been written again by `isCurrent`.
        const now = await this.read(clientId)
        if (now.store !== store || now.revision <= revision) return false
        written = now.revision
      }
      this.held.set(clientId, written)
      if (session !== undefined) await this.resume(session, written)
      return true
    }
    const decision = decide()
    this.deciding.add(decision)
    return decision.finally(() => this.deciding.delete(decision))
  }

  /** Resolves once no claim that is being written now can still turn out to be ours. */
  async decided(): Promise<void> {
    await Promise.allSettled([...this.deciding])
  }

  /**
   * Finds out whether a session here is still ours. Writing the claim again beats any member that is about to.
   * `ours`: the revision of our last claim to it, if that is known.
   */
  async confirm(session: Session, ours = Number.POSITIVE_INFINITY): Promise<void> {
    const { member } = this
    const { clientId } = session
    for (;;) {
      const { store = member.store, revision } = await this.read(clientId)
      // The claim has gone back, so NATS may have lost data. If so, the session stays parked until the repair.
      if (Number.isFinite(ours) && revision < ours) await member.lease.verify()
      // A clean session that began while this node was cut off is newer than the claim of a member that is gone.
      // And after a loss, a claim is no proof that its member has all that this session holds.
      const repaired = member.repaired && ours === Number.POSITIVE_INFINITY
      const foreign = store !== member.store && ((session.stored && !repaired) || (await member.isMember(store)))
      if (!foreign) {
        if (await this.write(clientId, revision, session)) return
      } else if (repaired) return member.broker.turn.run(() => this.setAside(session))
      else if (!session.stored || revision > ours || (await this.isCurrent(clientId, store, revision))) {
        return member.broker.turn.run(() => this.lose(session))
      }
    }
  }

  /** Confirms every session that has no claim: those of a store just taken over, and those that began while cut off. */
  confirmAll(): Promise<void> {
    const inDoubt = (session: Session): boolean =>
      !session.ended && !this.held.has(session.clientId) && !this.collided.has(session)
    return inParallel(this.member.broker.sessions.owned().filter(inDoubt), CONFIRMED_AT_ONCE, (session) =>
      this.locks.hold(session.clientId, async () => {
        if (inDoubt(session)) await this.confirm(session)
      }),
    )
  }

  /** Drops a session whose client id is another member's. */
  lose(session: Session): void {
    const { announcer, mirrors, broker } = this.member
    session.connection?.close(ending('taken-over', 'its client id is in use on another node'))
    // A session that moved has a passport. One without is no copy of the other member's: it came with a join or a restore.
    if (session.stored && session.passport === undefined && session.deadLetters === undefined) {
      broker.wills.cancel(session)
      return broker.sessions.end(session, 'id-collision')
    }
    announcer.withdraw(session, 'moved')
    broker.sessions.discard(session)
    const mirror = mirrors.of(session)
    if (mirror !== undefined) mirrors.unpin(mirror)
  }

  /** Gives the claim up, if it has no session. */
  tidy(clientId: string): void {
    const { broker, bus, signal } = this.member
    const tidied = this.locks.hold(clientId, async () => {
      const revision = this.held.get(clientId)
      if (revision === undefined || broker.sessions.get(clientId) !== undefined) return
      // While the session is still in the store, its claim is what tells a successor that it is not stale.
      await broker.saved()
      // A member that has stood down forgets its sessions only in memory, and its successor needs their claims.
      signal.throwIfAborted()
      this.held.delete(clientId)
      await bus.remove('claims', revision)
    })
    tidied.catch(() => {})
  }

  private setAside(session: Session): void {
    const { wills, cluster } = this.member.broker
    wills.cancel(session)
    cluster.park(session)
    this.collided.add(session)
  }

  /** A deposed leader of the stream may answer a read from the past, but cannot take a write. */
  private async isCurrent(clientId: string, store: string, revision: number): Promise<boolean> {
    const { bus, signal } = this.member
    return (await bus.appendIf('claims', tokenOf(clientId), Buffer.from(store), revision, signal)) !== undefined
  }

  /** Gives the session what this member's mirror held for it, and then unparks and announces it. */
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
    await drainMirror(broker, mirror.session, session, new ForwardedMessages(broker, this.member), unpark)
  }
}
