import type { Broker } from '../broker/broker.js'
import { type Ending, ending } from '../broker/endings.js'
import type { Session } from '../broker/session.js'
import { Arrivals } from './arrivals.js'
import { tokenOf } from './bus.js'
import type { Link } from './link.js'
import { LinkFailure } from './link.js'
import { dossierOf, drainMirror, pagesOf, unpackDossier, unpackPage } from './luggage.js'
import type { Member } from './member.js'
import { inParallel, Locks } from './pacing.js'
import type { Answer, Args, Claimant } from './protocol.js'

const WIDTH = 128
/** An import waits for its commit whenever this much is pending. */
const IMPORT_BYTES = 16 * 1024 * 1024

interface Claim {
  /** 0 if there is none. */
  revision: number
  store?: string
}

/** A session that another member has asked for, and may yet not get. */
interface Offer {
  session: Session
  pages: AsyncGenerator<Buffer>
  conclude(): void
}

/**
 * Which member has each client id. JetStream decides: a claim names a store, and is replaced only on top of the
 * revision that was read. A session is copied first, and moves at the moment that its claim does.
 */
export class Claims {
  /** The revisions of this member's claims. */
  readonly held = new Map<string, number>()
  private readonly locks = new Locks()
  private readonly offers = new Map<string, Offer>()
  private readonly deciding = new Set<Promise<unknown>>()
  private readonly broker: Broker

  constructor(private readonly member: Member) {
    this.broker = member.broker
  }

  /** Resolves once no claim that is being written now can still turn out to be ours. */
  async decided(): Promise<void> {
    await Promise.allSettled([...this.deciding])
  }

  /** Brings the client id here, with its session if it has one, and runs `then` before any other member can ask for it. */
  take(clientId: string, claimant: Claimant, then: () => void): Promise<Ending | undefined> {
    return this.locks.hold(clientId, async () => {
      while (!this.held.has(clientId)) {
        const refusal = await this.tryToTake(clientId, await this.read(clientId), claimant)
        if (refusal) return refusal
      }
      await this.broker.turn.run(then)
      if (this.broker.sessions.get(clientId) === undefined) this.tidy(clientId)
      return undefined
    })
  }

  /** Brings an offline session here, if that store still has it. */
  inherit(clientId: string, store: string): Promise<unknown> {
    return this.locks.hold(clientId, async () => {
      const claim = await this.read(clientId)
      if (claim.store === store) await this.tryToTake(clientId, claim, undefined)
      if (this.broker.sessions.get(clientId) === undefined) this.tidy(clientId)
    })
  }

  /** Settles every session that has no claim: those of a store just taken over, and those that began while cut off. */
  confirmAll(): Promise<void> {
    const unclaimed = [...this.broker.sessions].filter(({ clientId }) => !this.held.has(clientId))
    return inParallel(unclaimed, WIDTH, (session) =>
      this.locks.hold(session.clientId, async () => this.held.has(session.clientId) || this.confirm(session)),
    )
  }

  /** Gives the claim up, if its session has ended. */
  tidy(clientId: string): void {
    const tidied = this.locks.hold(clientId, async () => {
      const revision = this.held.get(clientId)
      if (revision === undefined || this.broker.sessions.get(clientId) !== undefined) return
      // While the session is still in the store, its claim is what tells a successor that it is not stale.
      await this.broker.saved()
      this.held.delete(clientId)
      await this.member.bus.remove('claims', revision)
    })
    tidied.catch(() => {})
  }

  /** Answers `yield`. The lock is held past the answer, until the other member concludes or is gone. */
  offer({ clientId, claimant }: Args<'yield'>, link: Link): Promise<Answer<'yield'>> {
    return new Promise((answer, reject) => {
      const offered = this.locks.hold(clientId, async () => {
        const refusal = await this.broker.turn.run(() => this.release(clientId, claimant))
        if (refusal !== undefined) return answer({ refusal })
        // What the client published here, and its will, must not be overtaken by what it publishes there.
        await Promise.all([this.broker.saved(), this.member.mirrors.flushed(), claimant && this.member.caughtUp()])
        const revision = this.held.get(clientId)
        const session = await this.broker.turn.run(() => this.park(clientId))
        answer({ revision, dossier: session && dossierOf(session) })
        if (session === undefined) return
        await this.awaitConclusion(session, link)
        await this.confirm(session)
      })
      offered.catch(reject)
    })
  }

  async page({ clientId }: Args<'page'>): Promise<Answer<'page'>> {
    const offer = this.offers.get(clientId)
    const next = await offer?.pages.next()
    return next === undefined || offer?.session.ended
      ? { done: true, failed: true }
      : { done: next.done === true, bytes: next.value }
  }

  conclude({ clientId }: Args<'conclude'>): void {
    this.offers.get(clientId)?.conclude()
  }

  private async awaitConclusion(session: Session, link: Link): Promise<void> {
    let forget = (): void => {}
    await new Promise<void>((conclude) => {
      this.offers.set(session.clientId, { session, pages: pagesOf(this.broker, session), conclude })
      forget = link.whenClosed(conclude)
    })
    forget()
    this.offers.delete(session.clientId)
  }

  /** Closes the client's connection here, or says why not. */
  private release(clientId: string, claimant: Claimant | undefined): Ending | undefined {
    const { sessions } = this.broker
    const session = sessions.get(clientId)
    if (session?.connection !== undefined && (claimant === undefined || session.bridge !== undefined)) {
      return ending('unavailable', `it is in use on node ${this.member.name}`)
    }
    const refusal = claimant && sessions.checkOwner(clientId, claimant.identity)
    if (refusal !== undefined || session === undefined) return refusal
    session.connection?.close(ending('taken-over', `another connection took its client id, from ${claimant?.from}`))
    if (claimant?.cleanStart) sessions.end(session, 'clean-start')
    return undefined
  }

  /** Lets go of the client id. Returns its session, if there is one to move. */
  private park(clientId: string): Session | undefined {
    const { announcer, mirrors } = this.member
    const session = this.broker.sessions.get(clientId)
    const epoch = this.held.get(clientId) ?? 0
    this.held.delete(clientId)
    // One that is connected began while this node was cut off, and has no claim to give.
    if (session === undefined || session.connection !== undefined) return undefined
    mirrors.standIn(session, announcer.issuePassport(session), epoch)
    this.broker.subscriptions.setParked(session, true)
    announcer.pause(session)
    return session
  }

  /** It may end with neither a refusal nor the claim: another member was quicker, or the holder has changed hands. */
  private tryToTake(clientId: string, claim: Claim, claimant: Claimant | undefined): Promise<Ending | undefined> {
    return this.fetch(clientId, claim, claimant).catch((error: unknown) => {
      if (!(error instanceof LinkFailure)) throw error
      return this.member.pause()
    })
  }

  private async fetch(clientId: string, claim: Claim, claimant: Claimant | undefined): Promise<Ending | undefined> {
    const link = await this.linkTo(claim)
    const {
      refusal,
      dossier,
      revision = claim.revision,
    } = link ? await link.call('yield', { clientId, claimant }) : ({} as Answer<'yield'>)
    if (refusal !== undefined) return refusal
    if (link === undefined || dossier === undefined) return void (await this.write(clientId, revision))
    try {
      const session = await this.broker.turn.run(() => {
        this.lose(this.broker.sessions.get(clientId))
        return unpackDossier(this.broker, dossier)
      })
      const won = await this.fetchMessages(session, link).catch(() => false)
      if (!(won && (await this.write(clientId, revision, session))))
        await this.broker.turn.run(() => this.broker.sessions.discard(session))
    } finally {
      link.call('conclude', { clientId }).catch(() => {})
    }
    // Until the other nodes know where it is, they would send its QoS 0 messages nowhere.
    if (claimant !== undefined) await this.member.caughtUp()
    return undefined
  }

  /** Resolves once they are stored here. False if the session has ended. */
  private async fetchMessages(session: Session, link: Link): Promise<boolean> {
    const { broker } = this
    for (;;) {
      const { done, failed, bytes } = await link.call('page', { clientId: session.clientId })
      if (bytes !== undefined) await broker.turn.run(() => session.ended || unpackPage(broker, session, bytes))
      if (done || broker.journal.pendingBytes > IMPORT_BYTES) await broker.saved()
      if (done) return !failed
    }
  }

  /** Finds out whether a session here is still ours. Writing the claim again beats any member that is about to. */
  private async confirm(session: Session): Promise<void> {
    const { clientId } = session
    for (;;) {
      const claim = await this.read(clientId)
      const foreign = claim.store !== undefined && claim.store !== this.member.store
      // A clean session that began while this node was cut off is newer than the claim of a member that is gone.
      if (foreign && (session.stored || (await this.member.isMember(claim.store as string)))) {
        return this.broker.turn.run(() => this.lose(session))
      }
      if (await this.write(clientId, claim.revision, session)) return
    }
  }

  private lose(session: Session | undefined): void {
    if (session === undefined) return
    const { announcer, mirrors } = this.member
    session.connection?.close(ending('taken-over', 'its client id is in use on another node'))
    announcer.withdraw(session, 'moved')
    this.broker.sessions.discard(session)
    const mirror = mirrors.byUid.get(session.passport?.uid ?? '')
    if (mirror !== undefined) mirrors.unpin(mirror)
  }

  private async read(clientId: string): Promise<Claim> {
    const last = await this.member.bus.last('claims', tokenOf(clientId), this.member.signal)
    return { revision: last?.seq ?? 0, store: last?.string() }
  }

  private async linkTo({ store }: Claim): Promise<Link | undefined> {
    if (store === undefined || store === this.member.store) return undefined
    const link = this.member.linkTo(store)
    if (link === undefined && (await this.member.isMember(store))) throw new LinkFailure('it has only just joined')
    return link
  }

  /** False if another member wrote first. With a session, that is put to use. */
  private write(clientId: string, revision: number, session?: Session): Promise<boolean> {
    const { bus, store, signal } = this.member
    const decision = bus
      .appendIf('claims', tokenOf(clientId), Buffer.from(store), revision, signal)
      .then(async (written) => {
        if (written === undefined) return false
        this.held.set(clientId, written)
        if (session !== undefined) await this.resume(session, written)
        return true
      })
    this.deciding.add(decision)
    return decision.finally(() => this.deciding.delete(decision))
  }

  private async resume(session: Session, epoch: number): Promise<void> {
    const { broker, member } = this
    const mirror = member.mirrors.byUid.get(session.passport?.uid ?? '')
    const unpark = (): void => {
      if (mirror !== undefined) member.mirrors.discard(mirror)
      if (session.ended) return this.tidy(session.clientId)
      broker.subscriptions.setParked(session, false)
      broker.ageing.sweep(session.courier)
      member.announcer.announce(session)
    }
    if (mirror === undefined) return broker.turn.run(unpark)
    member.mirrors.pin(mirror, epoch)
    await drainMirror(broker, mirror.session, session, new Arrivals(broker, member), unpark)
  }
}
