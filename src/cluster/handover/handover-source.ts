import { type Session, sameUser } from '../../broker/index.js'
import { type Ending, ending } from '../../broker/model/endings.js'
import type { Announcer } from '../forwarding/announcer.js'
import type { Mirrors } from '../forwarding/mirrors.js'
import type { PeerLink } from '../forwarding/peer-link.js'
import type { CallArgs, CallResult, Claimant } from '../forwarding/protocol.js'
import type { MemberContext } from '../member-context.js'
import type { Claims } from './claims.js'
import { beginMove } from './move-history.js'
import { pagesOf, snapshotOf } from './session-transfer.js'

export interface HandoverSourceContext extends Pick<MemberContext, 'barrier' | 'broker' | 'bus' | 'name'> {
  readonly announcer: Pick<Announcer, 'ensureUid' | 'pause'>
  readonly claims: Pick<Claims, 'confirm' | 'held' | 'locks'>
  readonly mirrors: Pick<Mirrors, 'flushed' | 'pinForMove'>
}

/** A session that another member has asked for, and may yet not get. */
interface Offer {
  session: Session
  pages: AsyncGenerator<Buffer>
  conclude(): void
}

/** Answers the members that ask for this one's client ids. `Claims` has the steps of a move. */
export class HandoverSource {
  private readonly offers = new Map<string, Offer>()

  constructor(private readonly member: HandoverSourceContext) {}

  /** Answers `yield`. The lock is held past the answer, until the other member concludes or is gone. */
  offer({ clientId, claimant }: CallArgs<'yield'>, link: PeerLink): Promise<CallResult<'yield'>> {
    const { member } = this
    const { broker, claims, mirrors } = member
    return new Promise((answer, reject) => {
      const offered = claims.locks.hold(clientId, async () => {
        const refusal = await broker.turn.run(() => this.disconnect(clientId, claimant))
        if (refusal !== undefined) return answer({ refusal })
        // What the client published here, and its will, must not be overtaken by what it publishes there.
        await Promise.all([broker.saved(), mirrors.flushed(), claimant && member.barrier()])
        // Without a lease, a clean client may have been let in meanwhile.
        const late =
          broker.sessions.get(clientId)?.connection &&
          (await broker.turn.run(() => this.disconnect(clientId, claimant)))
        if (late !== undefined) return answer({ refusal: late })
        const revision = claims.held.get(clientId)
        claims.held.delete(clientId)
        const session = await broker.turn.run(() => this.park(clientId, revision ?? 0))
        answer({ revision, dossier: session && snapshotOf(session) })
        if (session === undefined) return
        await this.conclusion(session, link)
        await claims.confirm(session, revision)
      })
      offered.catch(reject)
    })
  }

  async page({ clientId }: CallArgs<'page'>): Promise<CallResult<'page'>> {
    const offer = this.offers.get(clientId)
    const next = await offer?.pages.next()
    if (next === undefined || offer?.session.ended) return { done: true, failed: true }
    return { done: next.done === true, bytes: next.value }
  }

  /** Has the member that holds a parked session's client id take its messages. */
  async merge(session: Session, link: PeerLink): Promise<CallResult<'merge'>> {
    this.offers.set(session.clientId, { session, pages: pagesOf(this.member.broker, session), conclude: () => {} })
    return link.call('merge', { dossier: snapshotOf(session) }).finally(() => this.offers.delete(session.clientId))
  }

  conclude({ clientId }: CallArgs<'conclude'>): object {
    this.offers.get(clientId)?.conclude()
    return {}
  }

  /** Closes the client's connection here, or says why not. */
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
    // One that is connected began while this node was cut off, and has no claim to give.
    if (session === undefined || session.connection !== undefined) return undefined
    mirrors.pinForMove(session, announcer.ensureUid(session), epoch)
    broker.cluster.park(session)
    beginMove(broker, session, this.member.bus.clock.uuid())
    announcer.pause(session)
    return session
  }

  private async conclusion(session: Session, link: PeerLink): Promise<void> {
    let forget = (): void => {}
    await new Promise<void>((conclude) => {
      this.offers.set(session.clientId, { session, pages: pagesOf(this.member.broker, session), conclude })
      forget = link.whenClosed(conclude)
    })
    forget()
    this.offers.delete(session.clientId)
  }
}
