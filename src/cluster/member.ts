import { type Broker, forgetCursors, type Session, TICK_MS } from '../broker/index.js'
import { Announcer } from './forwarding/announcer.js'
import { listenerFor } from './forwarding/link-listener.js'
import { Mirrors } from './forwarding/mirrors.js'
import { type CallHandlers, PeerLink } from './forwarding/peer-link.js'
import { Claims } from './handover/claims.js'
import { HandoverSource } from './handover/handover-source.js'
import { HandoverTarget } from './handover/handover-target.js'
import { mergeSession } from './handover/merge.js'
import { isParkedForMove } from './handover/move-history.js'
import type { LossChecks, MemberContext } from './member-context.js'
import type { Lease } from './membership/lease.js'
import { ABSENCE_MS, isRunning, type MemberRecord, type Membership } from './membership/membership.js'
import type { Bus } from './nats/bus.js'
import type { Generation } from './repair/generation.js'
import type { RetainedWriter } from './retained/retained-stream.js'

/** Shared by all the members in one process. */
export interface SharedServices {
  bus: Bus
  membership: Membership
  generation: Generation
  tunnel: CallHandlers['tunnel']
}

/**
 * One broker's role in the cluster: a link to each other member, and the parts that use those links.
 * A node is one member, and runs one more for each node that it is taking over.
 */
export class Member implements MemberContext {
  /** By runner. */
  readonly links = new Map<string, PeerLink>()
  readonly bus: Bus
  readonly membership: Membership
  readonly generation: Generation
  readonly store: string
  readonly name: string
  readonly mirrors: Mirrors
  readonly announcer: Announcer
  readonly claims: Claims
  readonly handoverTarget = new HandoverTarget(this)
  readonly handoverSource = new HandoverSource(this)
  /** Call it to begin answering other members' requests for sessions. */
  open: () => void = () => {}
  /** Unset for a member that is being taken over. */
  lossWatch: LossChecks | undefined = undefined
  mayBeBehind = false
  /** The members that this one is taking over. */
  readonly takeovers = new Set<Member>()
  private readonly opened = new Promise<void>((resolve) => {
    this.open = resolve
  })
  private round: Promise<number> | undefined = undefined
  private roundSaves = false

  constructor(
    private readonly services: SharedServices,
    readonly broker: Broker,
    readonly lease: Lease,
    private readonly retained: RetainedWriter,
    readonly signal: AbortSignal,
  ) {
    this.bus = services.bus
    this.membership = services.membership
    this.generation = services.generation
    this.store = lease.record.store
    this.name = lease.record.name
    this.mirrors = new Mirrors(broker, this.bus.clock, signal, lease.record.executor ? 'takenOver' : 'running')
    this.claims = new Claims(this)
    this.announcer = new Announcer(
      broker,
      this.bus.clock,
      this.links,
      (clientId) => this.claims.held.get(clientId) ?? 0,
      signal,
    )
  }

  get repaired(): boolean {
    return this.lease.record.offered !== undefined
  }

  /** Resolves once this member has confirmed its own sessions, and knows those of every other member. */
  async join(): Promise<void> {
    const { bus, membership } = this.services
    this.mirrors.restore()
    // After a loss no claim says which copy of a moving session counts, so a copy that was in use gets the first chance.
    const wasParked = (session: Session): boolean => this.repaired && isParkedForMove(session)
    // Otherwise the announcement of the other copy would be ignored, and the mirror would end with its messages.
    for (const session of this.broker.sessions.owned().filter(wasParked)) this.broker.cluster.park(session)
    await this.claims.confirmAll(wasParked)
    this.signal.throwIfAborted()
    const unsubscribe = bus.nats.subscribe(bus.subject('link', this.lease.record.runner, '*'), (subject, frame) =>
      this.receive(subject, frame),
    )
    const stops = [
      unsubscribe,
      bus.clock.every(TICK_MS, () => this.tick()),
      membership.refreshed.on(() => this.reconcile()),
      this.broker.events.sessionEnded.on(({ clientId }) => this.claims.tidy(clientId)),
      this.broker.events.deadLetterQueueClosed.on(({ clientId }) => this.claims.tidy(clientId)),
    ]
    this.signal.addEventListener('abort', () => {
      for (const stop of stops) stop()
      for (const link of this.links.values()) link.close()
    })
    // A member answers only once it has come this far.
    if (this.broker.sessions.owned().some(wasParked))
      await this.claims.confirmAllAfter(this.askAll((links) => callEach(links, 'ping')))
    await this.sync()
  }

  /** Resolves once the lease is valid, which means that no other node can have taken this member over by timeout. */
  async leased(): Promise<void> {
    while (this.bus.clock.monotonic() >= this.lease.leaseUntil) await this.backOff()
  }

  linkTo(store: string): PeerLink | undefined {
    return [...this.links.values()].find(({ peer }) => peer.store === store)
  }

  /** Asks JetStream, because the membership list may be a second behind. Asks twice, because one read may be stale. */
  async isMember(store: string): Promise<boolean> {
    const { bus, signal } = this
    if ((await bus.last('members', store, signal)) !== null) return true
    await bus.clock.sleep(ABSENCE_MS, signal)
    return (await bus.last('members', store, signal)) !== null
  }

  backOff(): Promise<void> {
    return this.bus.clock.sleep(TICK_MS, this.signal)
  }

  barrier(saved = false): Promise<number> {
    this.roundSaves ||= saved
    this.round ??= this.broker.turn.run(() => this.pingNodes()).then((seq) => seq)
    return this.round
  }

  private async pingNodes(): Promise<number> {
    const args = this.roundSaves ? ({ saved: true } as const) : undefined
    this.round = undefined
    this.roundSaves = false
    // A member that is being taken over has no clients, so there is no need to wait for it.
    const nodes = [...this.links.values()].filter(({ peer }) => isRunning(peer))
    const answers = await Promise.all(nodes.map((link) => link.call('ping', args).catch(() => undefined)))
    return Math.max(0, ...answers.map((answer) => answer?.retainedSeq ?? 0))
  }

  sync(): Promise<void> {
    return this.askAll(async (links) => {
      // A session that moves during the first round is announced by its new member before the second.
      for (let round = 0; round < 2; round++) await Promise.all([this.claims.decided(), callEach(links, 'sync')])
    })
  }

  /** Repeats `ask` until the members were the same before and after it. */
  private async askAll(ask: (links: PeerLink[]) => Promise<unknown>): Promise<void> {
    const { membership } = this.services
    await membership.refresh()
    for (;;) {
      const links = [...this.links.values()]
      await ask(links)
      await membership.refresh()
      this.signal.throwIfAborted()
      if (links.length === this.links.size && !links.some(({ closed }) => closed)) return
    }
  }

  /** Matches the links to the membership list. A member that was taken over has a new runner, so it gets a new link. */
  private reconcile(): void {
    const { entries } = this.services.membership
    for (const link of this.links.values()) {
      const { store, runner } = link.peer
      const record = entries.get(store)?.record
      if (record?.runner === runner && !record.awaited) continue
      link.close()
      this.links.delete(runner)
      this.mirrors.closed(link)
      if (!entries.has(store)) forgetCursors(this.broker, store)
    }
    for (const { record } of entries.values()) {
      const link = this.links.get(record.runner)
      if (link !== undefined) link.peer = record
      else if (record.store !== this.store && !record.awaited) this.openLink(record)
    }
    const suspects = this.membership.suspects(this.generation.id)
    this.mirrors.holding = suspects.length > 0
    if (this.mirrors.holding) this.mirrors.shareOrphans(this.links.values())
    if (suspects.some(({ record }) => record.awaited)) this.mirrors.markAwaited()
    this.announcer.recheckFull()
  }

  private openLink(peer: MemberRecord): void {
    const { bus, broker, lease, handlers } = this
    const link = new PeerLink(bus, broker, lease.record.runner, peer, (made) => listenerFor(this, made, handlers))
    this.links.set(peer.runner, link)
    this.announcer.announceAll(link)
  }

  /** Frames from a member that is not listed yet are dropped, and their sender retransmits them. */
  private receive(subject: string, frame: Buffer): void {
    try {
      const link = this.links.get(subject.slice(subject.lastIndexOf('.') + 1))
      // Members of two generations do not honour each other's claims.
      if ((link?.peer.generation ?? this.generation.id) === this.generation.id) link?.receive(frame)
    } catch (error) {
      this.broker.events.bug.emit(error)
    }
  }

  private tick(): void {
    for (const link of this.links.values()) link.tick()
    const mayBeLost = (): boolean => this.lossWatch?.hadGapWithin(0) ?? this.mayBeBehind
    const sync = (): Promise<void> => this.sync().then(() => this.lossWatch?.checkAfterGap())
    // This fails only if the member has ended.
    this.mirrors.sweep(sync, mayBeLost).catch(() => {})
  }

  private readonly handlers: CallHandlers = {
    ping: async (args) => {
      if (args?.saved || this.retained.busy) await this.broker.saved()
      return { retainedSeq: this.retained.lastSeq }
    },
    sync: () => Promise.all([this.claims.decided(), this.lossWatch?.checkAfterGap()]).then(() => ({})),
    yield: (args, link) => this.opened.then(() => this.handoverSource.offer(args, link)),
    page: (args) => this.handoverSource.page(args),
    conclude: (args) => this.handoverSource.conclude(args),
    merge: (args, link) => mergeSession(this, args, link),
    tunnel: (args, link, bytes) => this.services.tunnel(args, link, bytes),
  }
}

function callEach(links: PeerLink[], name: 'ping' | 'sync'): Promise<unknown> {
  return Promise.allSettled(links.map((link) => link.call(name, undefined)))
}
