import { setTimeout as sleep } from 'node:timers/promises'
import { type Broker, TICK_MS } from '../broker/broker.js'
import { qosOf } from '../mqtt/packet.js'
import { Announcer } from './announcer.js'
import { Arrivals } from './arrivals.js'
import { asBuffer, type Bus } from './bus.js'
import { Claims } from './claims.js'
import { type Handlers, Link, type LinkListener } from './link.js'
import { Mirrors } from './mirrors.js'
import type { RetainedWriter } from './retained-stream.js'
import type { Roster } from './roster.js'
import type { Seat } from './seat.js'
import type { StoreLog } from './store-log.js'

/** What every member in one process shares. */
export interface Surroundings {
  bus: Bus
  roster: Roster
  /** For local copies of stores. */
  folder: string
  /** Resolves once this node has the retained messages up to that sequence number. */
  reachRetained(seq: number): Promise<void>
  tunnel: Handlers['tunnel']
}

/** A broker's part in the cluster. A node is one member, and runs another for each dead node that it is winding up. */
export class Member {
  /** By runner. */
  readonly links = new Map<string, Link>()
  readonly bus: Bus
  readonly store: string
  readonly name: string
  readonly mirrors: Mirrors
  readonly announcer: Announcer
  readonly claims: Claims
  private admitRequests: () => void = () => {}
  /** Other members' requests for sessions wait for this. */
  private readonly ready = new Promise<void>((resolve) => {
    this.admitRequests = resolve
  })
  private barrier: Promise<void> | undefined = undefined
  private sweeping = false

  constructor(
    private readonly surroundings: Surroundings,
    readonly broker: Broker,
    readonly seat: Seat,
    private readonly retained: RetainedWriter,
    readonly signal: AbortSignal,
  ) {
    this.bus = surroundings.bus
    this.store = seat.record.store
    this.name = seat.record.name
    this.mirrors = new Mirrors(broker)
    this.claims = new Claims(this)
    this.announcer = new Announcer(broker, this.links, (clientId) => this.claims.held.get(clientId) ?? 0, signal)
  }

  /** Resolves once it knows its own sessions for certain, and every other member's. */
  async join(): Promise<void> {
    const { bus, roster } = this.surroundings
    this.mirrors.restore()
    await this.claims.confirmAll()
    this.signal.throwIfAborted()
    const subscription = bus.nats.subscribe(bus.subject('link', this.seat.record.runner, '*'), {
      callback: (_error, { subject, data }) => this.receive(subject, asBuffer(data)),
    })
    const timer = setInterval(() => this.tick(), TICK_MS)
    const stops = [
      roster.refreshed.on(() => this.reconcile()),
      this.broker.events.sessionEnded.on(({ clientId }) => this.claims.tidy(clientId)),
    ]
    this.signal.addEventListener('abort', () => {
      subscription.unsubscribe()
      clearInterval(timer)
      for (const stop of stops) stop()
      for (const link of this.links.values()) link.close()
    })
    await this.sync()
  }

  /** From now on it answers requests for its sessions. */
  open(): void {
    this.admitRequests()
  }

  /** Whether it holds messages that another member has yet to take. */
  get owes(): boolean {
    return [...this.mirrors.byUid.values()].some(({ owed }) => owed > 0)
  }

  /** Removes every trace of an empty member. */
  async retire(log: StoreLog): Promise<void> {
    await Promise.all([this.broker.saved(), this.caughtUp()])
    await log.erase()
    await this.seat.abolish()
  }

  /** Resolves at a moment when no other node can have taken this member's place. */
  async leased(): Promise<void> {
    while (performance.now() >= this.seat.leaseUntil) await this.pause()
  }

  linkTo(store: string): Link | undefined {
    return [...this.links.values()].find(({ peer }) => peer.store === store)
  }

  /** Asks JetStream, because the roster may be a second behind. */
  async isMember(store: string): Promise<boolean> {
    return (await this.bus.last('members', store, this.signal)) !== null
  }

  /** A short wait before trying something again. */
  pause(): Promise<undefined> {
    return sleep(TICK_MS, undefined, { signal: this.signal })
  }

  /** Resolves once every node has heard all that was said in this turn, and this node has their retained messages. */
  caughtUp(): Promise<void> {
    this.barrier ??= this.broker.turn
      .run(async () => {
        this.barrier = undefined
        // A member that is being wound up has no clients, so nobody has to wait for it.
        const nodes = [...this.links.values()].filter(({ peer }) => peer.executor === undefined && !peer.vacant)
        const answers = await Promise.all(nodes.map((link) => link.call('ping', undefined).catch(() => undefined)))
        await this.surroundings.reachRetained(Math.max(0, ...answers.map((answer) => answer?.retainedSeq ?? 0)))
      })
      .then((done) => done)
    return this.barrier
  }

  /** Resolves once every session that exists has been announced to this member. */
  private async sync(): Promise<void> {
    const { roster } = this.surroundings
    await roster.refresh()
    for (;;) {
      const links = [...this.links.values()]
      // A session that moves during the first round is announced by its new member before the second.
      for (let round = 0; round < 2; round++) {
        await Promise.allSettled([this.claims.decided(), ...links.map((link) => link.call('sync', undefined))])
      }
      await roster.refresh()
      this.signal.throwIfAborted()
      if (links.length === this.links.size && !links.some(({ closed }) => closed)) return
    }
  }

  private reconcile(): void {
    const { runner } = this.seat.record
    const records = [...this.surroundings.roster.entries.values()].map(({ record }) => record)
    const others = new Map(records.filter(({ store }) => store !== this.store).map((record) => [record.runner, record]))
    this.broker.turn.begin()
    for (const [address, link] of this.links) {
      if (others.has(address)) continue
      link.close()
      this.links.delete(address)
      this.mirrors.closed(link)
    }
    for (const [address, record] of others) {
      const known = this.links.get(address)
      const link = known ?? new Link(this.bus, this.broker, runner, record, (opened) => this.listenTo(opened))
      link.peer = record
      this.links.set(address, link)
      if (known === undefined) this.announcer.introduce(link)
    }
    this.announcer.recheckRoom()
  }

  /** Frames of a member that the roster does not show yet come again. */
  private receive(subject: string, frame: Buffer): void {
    try {
      this.links.get(subject.slice(subject.lastIndexOf('.') + 1))?.receive(frame)
    } catch (error) {
      this.broker.events.bug.emit(error)
    }
  }

  private tick(): void {
    for (const link of this.links.values()) link.tick()
    if (this.sweeping || !this.mirrors.anyAdrift) return
    this.sweeping = true
    this.mirrors
      .sweep(() => this.sync())
      .then(
        () => {
          this.sweeping = false
        },
        () => {},
      )
  }

  private listenTo(link: Link): LinkListener {
    const { announcer } = this
    const arrivals = new Arrivals(this.broker, link.peer)
    const mirrors = this.mirrors.opened(link)
    return {
      reader: {
        message: (message) => arrivals.begin(message),
        delivery: (handle, header, packetId, tag) => {
          // With no answer, the sender keeps it until the session is announced again, or has ended.
          const session = announcer.byHandle.get(handle)
          if (session === undefined) return
          const fate = arrivals.deliver(session, qosOf(header), (header & 1) === 1, tag)
          if (packetId !== 0) link.settle(handle, packetId, session.stored)
          if (fate === 'queued' && session.stored) announcer.checkRoom(session)
        },
        messageEnd: () => arrivals.finish(),
        settlement: (handle, packetId) => mirrors.get(handle)?.settle(packetId),
      },
      news: (news) => this.mirrors.hear(link, news),
      drained: () => {
        for (const { session } of mirrors.values()) session.courier.nudge()
      },
      handlers: this.handlers,
    }
  }

  private readonly handlers: Handlers = {
    ping: async () => {
      if (this.retained.busy) await this.broker.saved()
      return { retainedSeq: this.retained.lastSeq }
    },
    sync: () => this.claims.decided().then(() => ({})),
    yield: (args, link) => this.ready.then(() => this.claims.offer(args, link)),
    page: (args) => this.claims.page(args),
    conclude: (args) => {
      this.claims.conclude(args)
      return {}
    },
    tunnel: (args, link, bytes) => this.surroundings.tunnel(args, link, bytes),
  }
}
