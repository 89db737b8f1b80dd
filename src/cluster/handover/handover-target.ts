import type { Session } from '../../broker/index.js'
import { type Ending, ending } from '../../broker/model/endings.js'
import type { Mirrors } from '../forwarding/mirrors.js'
import { LinkFailure, type PeerLink } from '../forwarding/peer-link.js'
import type { Claimant, SessionSnapshot } from '../forwarding/protocol.js'
import type { MemberContext } from '../member-context.js'
import { Lease } from '../membership/lease.js'
import { FAILURE_TIMEOUT_MS, type MembershipEntry } from '../membership/membership.js'
import { coalesced } from '../pacing.js'
import type { Claim, Claims } from './claims.js'
import { setMoves } from './move-history.js'
import { importPage, importSnapshot } from './session-transfer.js'

/** Copying waits for a commit whenever this much is pending. */
const PENDING_BYTES = 16 * 1024 * 1024
const MISSING = ending('unavailable', 'NATS has lost its session, and the node that has a copy is away')

export interface HandoverTargetContext extends Omit<MemberContext, 'name' | 'repaired'> {
  readonly claims: Pick<Claims, 'held' | 'locks' | 'lose' | 'read' | 'tidy' | 'write'>
  readonly mirrors: Pick<Mirrors, 'holding' | 'misses'>
}

/** The side of a move that claims a client id and fetches its session. `Claims` describes the steps. */
export class HandoverTarget {
  constructor(private readonly member: HandoverTargetContext) {}

  /**
   * Claims the client id, or returns a refusal. `admit` runs before any other member can ask for the id.
   * With no `claimant`, a client that is connected to another node keeps its id.
   */
  take(clientId: string, claimant: Claimant | undefined, admit: () => void): Promise<Ending | undefined> {
    const { claims, broker } = this.member
    return claims.locks.hold(clientId, async () => {
      while (!claims.held.has(clientId)) {
        let claim = await claims.read(clientId)
        if (!claimant?.cleanStart && this.awaitsRepair(claim)) {
          const allRepaired = await this.requestRepair().then(() => this.offeredStores().length === 0)
          claim = await claims.read(clientId)
          if (this.isMissing(clientId, claim, allRepaired)) return MISSING
        }
        const refusal = await this.attempt(clientId, claim, claimant)
        if (refusal !== undefined) return refusal
      }
      await broker.turn.run(admit)
      claims.tidy(clientId)
      return undefined
    })
  }

  /** Moves an offline session to this member, if `store` still owns it. */
  inherit(clientId: string, store: string): Promise<void> {
    const { claims } = this.member
    return claims.locks.hold(clientId, async () => {
      const claim = await claims.read(clientId)
      if (claim.store === store) await this.attempt(clientId, claim, undefined)
      claims.tidy(clientId)
    })
  }

  /** Whether the client may have a session in a store that has not been repaired yet. */
  private awaitsRepair({ store }: Claim): boolean {
    const { membership, mirrors } = this.member
    if (store !== undefined) return membership.entries.get(store)?.record.awaited === true
    return mirrors.holding || [...membership.entries.values()].some(({ record }) => record.offered !== undefined)
  }

  /** Whether the client's session is in a store that cannot be repaired yet. Only sessions with a mirror are known. */
  private isMissing(clientId: string, claim: Claim, allRepaired: boolean): boolean {
    const { mirrors } = this.member
    if (claim.store !== undefined) return this.awaitsRepair(claim)
    return !allRepaired || (mirrors.holding && mirrors.misses(clientId))
  }

  private offeredStores(): MembershipEntry[] {
    const { membership, generation } = this.member
    return membership.suspects(generation.id).filter(({ record }) => record.offered !== undefined)
  }

  /** Asks for a repair from the copies offered so far, without waiting for nodes that may have newer ones. */
  private readonly requestRepair = coalesced(async () => {
    const { member } = this
    const { bus, signal } = member
    for (const { record, revision } of this.offeredStores())
      await Lease.take(bus, { ...record, wanted: true }, revision, signal)
    const deadline = bus.clock.monotonic() + FAILURE_TIMEOUT_MS
    while (this.offeredStores().length > 0 && bus.clock.monotonic() < deadline) await member.backOff()
    await member.sync()
  })

  /** May end with neither a refusal nor the claim, if another member was quicker or the owner was taken over. */
  private async attempt(clientId: string, claim: Claim, claimant: Claimant | undefined): Promise<Ending | undefined> {
    const { member } = this
    try {
      const link = await this.linkToOwner(claim)
      const { refusal, dossier, revision = claim.revision } = (await link?.call('yield', { clientId, claimant })) ?? {}
      if (refusal !== undefined) return refusal
      if (link === undefined || dossier === undefined) {
        // A lost claim looks the same as no session. A heartbeat fails if NATS has lost over a second.
        if (!claimant?.cleanStart) await member.lease.verify().then(() => member.lossWatch?.checkAllNodes())
        await member.claims.write(clientId, revision)
      } else {
        await this.move(dossier, revision, link)
        // Until the other nodes know where the session is, they drop its QoS 0 messages.
        if (claimant !== undefined) await member.barrier()
      }
    } catch (error) {
      if (!(error instanceof LinkFailure)) throw error
      await member.backOff()
    }
    return undefined
  }

  /** Undefined if no other member owns the client id, or the owner's store awaits repair. */
  private async linkToOwner({ store }: Claim): Promise<PeerLink | undefined> {
    if (store === undefined || store === this.member.store) return undefined
    if (this.member.membership.entries.get(store)?.record.awaited) return undefined
    const link = this.member.linkTo(store)
    if (link === undefined && (await this.member.isMember(store))) throw new LinkFailure('it has only just joined')
    return link
  }

  private async move(dossier: SessionSnapshot, revision: number, link: PeerLink): Promise<void> {
    const { broker, claims } = this.member
    const { clientId, passport } = dossier.session
    const moves = passport?.moves
    try {
      const session = await broker.turn.run(() => {
        const unclaimed = broker.sessions.get(clientId)
        if (unclaimed !== undefined) claims.lose(unclaimed)
        const copy = importSnapshot(broker, dossier)
        setMoves(broker, copy, undefined)
        return copy
      })
      const copied = await this.copyMessages(session, link, moves).catch(() => false)
      const won = copied && (await claims.write(clientId, revision, session))
      if (!won) await broker.turn.run(() => broker.sessions.discard(session))
    } finally {
      // The source keeps its copy until ours is stored as the one in use, in case NATS loses the claim.
      const conclude = (): Promise<unknown> => link.call('conclude', { clientId })
      broker
        .saved()
        .then(conclude, conclude)
        .catch(() => {})
    }
  }

  /** Resolves once the messages are stored here. False if the session has ended. */
  private async copyMessages(session: Session, link: PeerLink, moves: string[] | undefined): Promise<boolean> {
    const { broker } = this.member
    for (;;) {
      const { done, failed, bytes } = await link.call('page', { clientId: session.clientId })
      if (bytes !== undefined) await broker.turn.run(() => session.ended || importPage(broker, session, bytes))
      if (done && !failed) setMoves(broker, session, moves)
      if (done || broker.journal.pendingBytes > PENDING_BYTES) await broker.saved()
      if (done) return !failed
    }
  }
}
