import { type Session, sameUser } from '../../broker/index.js'
import { type Ending, ending } from '../../broker/model/endings.js'
import type { Announcer } from '../forwarding/announcer.js'
import type { Mirrors } from '../forwarding/mirrors.js'
import type { PeerLink } from '../forwarding/peer-link.js'
import type { CallArgs, CallResult, Claimant } from '../forwarding/protocol.js'
import type { MemberContext } from '../member-context.js'
import type { Claims } from './claims.js'
import { beginMove, changeIdRange } from './move-history.js'
import { pagesOf, snapshotOf } from './session-transfer.js'

export interface HandoverSourceContext
  extends Pick<MemberContext, 'barrier' | 'broker' | 'bus' | 'lossWatch' | 'mayBeBehind' | 'name'> {
  readonly announcer: Pick<Announcer, 'ensureUid' | 'pause'>
  readonly claims: Pick<Claims, 'confirm' | 'held' | 'locks'>
  readonly mirrors: Pick<Mirrors, 'flushed' | 'pinForMove'>
}

/** A session that another member has asked for, while the move is undecided. */
interface Offer {
  session: Session
  pages: AsyncGenerator<Buffer>
  conclude(): void
}

/** The side of a move that gives a session up. `Claims` describes the steps. */
export class HandoverSource {
  private readonly offers = new Map<string, Offer>()

  constructor(private readonly member: HandoverSourceContext) {}

  /** Handles `yield`. The lock stays held after the reply, until the other member calls `conclude` or is gone. */
  offer({ clientId, claimant }: CallArgs<'yield'>, link: PeerLink): Promise<CallResult<'yield'>> {
    const { member } = this
    const { broker, claims, mirrors } = member
    return new Promise((answer, reject) => {
      const offered = claims.locks.hold(clientId, async () => {
        const refusal = await broker.turn.run(() => this.disconnect(clientId, claimant))
        if (refusal !== undefined) return answer({ refusal })
        // What the client published here, and its will, must not be overtaken by what it publishes there.
        await Promise.all([broker.saved(), mirrors.flushed(), claimant && member.barrier()])
        // If the lease has lapsed, a clean client may have been admitted meanwhile.
        const late =
          broker.sessions.get(clientId)?.connection &&
          (await broker.turn.run(() => this.disconnect(clientId, claimant)))
        if (late !== undefined) return answer({ refusal: late })
        const revision = claims.held.get(clientId)
        claims.held.delete(clientId)
        const session = await broker.turn.run(() => this.park(clientId, revision ?? 0))
        answer({ revision, dossier: session && snapshotOf(session) })
        if (session === undefined) return
        await this.awaitConclude(session, link)
        await claims.confirm(session, revision)
        // The move may have succeeded after all, and been lost by NATS.
        if (member.lossWatch?.hadGapWithin(0)) changeIdRange(broker, session)
      })
      offered.catch(reject)
    })
  }

  async page({ clientId }: CallArgs<'page'>): Promise<CallResult<'page'>> {
    const offer = this.offers.get(clientId)
    const next = await offer?.pages.next()
    // If NATS loses the claim, only the mark that `beginMove` stored shows that this copy may be out of date.
    if (next?.done) await this.member.broker.saved()
    if (next === undefined || offer?.session.ended) return { done: true, failed: true }
    return { done: next.done === true, bytes: next.value }
  }

  /** Asks the member that owns a parked session's client id to merge in that session's messages. */
  async merge(session: Session, link: PeerLink): Promise<CallResult<'merge'>> {
    this.offers.set(session.clientId, { session, pages: pagesOf(this.member.broker, session), conclude: () => {} })
    return link.call('merge', { dossier: snapshotOf(session) }).finally(() => this.offers.delete(session.clientId))
  }

  conclude({ clientId }: CallArgs<'conclude'>): object {
    this.offers.get(clientId)?.conclude()
    return {}
  }

  /** Closes the client's connection to this node, or returns the reason for refusing. */
  private disconnect(clientId: string, claimant: Claimant | undefined): Ending | undefined {
    const { sessions } = this.member.broker
    const session = sessions.get(clientId)
    if (session?.bridgeRunsHere || (session?.connection !== undefined && claimant === undefined)) {
      return ending('unavailable', `it is in use on node ${this.member.name}`)
    }
    const refusal = claimant && sessions.checkOwner(clientId, claimant.identity)
    if (refusal !== undefined || session === undefined) return refusal
    session.connection?.close(ending('taken-over', `another connection took its client id, from ${claimant?.from}`))
    if (claimant?.cleanStart)
      sessions.end(session, sameUser(session.identity, claimant.identity) ? 'clean-start' : 'owner-left')
    return undefined
  }

  /** Returns the session, if there is one to move. */
  private park(clientId: string, epoch: number): Session | undefined {
    const { announcer, mirrors, broker } = this.member
    const session = broker.sessions.get(clientId)
    // A session that is still connected began while this node was cut off, so it has no claim to hand over.
    if (session === undefined || session.connection !== undefined) return undefined
    mirrors.pinForMove(session, announcer.ensureUid(session), epoch)
    broker.cluster.park(session)
    beginMove(broker, session, this.member.bus.clock.uuid())
    if (this.member.mayBeBehind) changeIdRange(broker, session)
    announcer.pause(session)
    return session
  }

  private async awaitConclude(session: Session, link: PeerLink): Promise<void> {
    let stopListening = (): void => {}
    await new Promise<void>((conclude) => {
      this.offers.set(session.clientId, { session, pages: pagesOf(this.member.broker, session), conclude })
      stopListening = link.whenClosed(conclude)
    })
    stopListening()
    this.offers.delete(session.clientId)
  }
}
