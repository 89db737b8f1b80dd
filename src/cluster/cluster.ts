import { once } from 'node:events'
import type { Duplex } from 'node:stream'
import type { Broker } from '../broker/broker.js'
import { ending } from '../broker/endings.js'
import type { Log } from '../broker/log.js'
import type { Store } from '../broker/store.js'
import type { ClusterConfig } from '../config/config.js'
import { Reason } from '../mqtt/reasons.js'
import type { Alarms } from '../observe/monitoring/alarms.js'
import { messageOf, UserError } from '../text/user-error.js'
import { Admission } from './admission.js'
import { Bus } from './bus.js'
import { Member, type Surroundings } from './member.js'
import type { MemberStore } from './member-store.js'
import { LoginRefused } from './nats.js'
import { lifetime } from './pacing.js'
import type { Platform } from './platform.js'
import { ReplicatedStore } from './replicated-store.js'
import { RetainedReader, RetainedWriter } from './retained-stream.js'
import { BEAT_MS, isRunning, newRecord, Roster } from './roster.js'
import { Seat } from './seat.js'
import { seed } from './seed.js'
import { StoreLog } from './store-log.js'
import { Succession } from './succession.js'
import { Tunnels } from './tunnels.js'
import { warnOfCutOff, warnOfNamesake } from './warnings.js'

/** How long `start` waits to have joined. After that the node serves what it can, and joins when it can. */
const START_PATIENCE_MS = 15_000
const LEAVE_PATIENCE_MS = 2000
/** A node that is cut off gives up its term once it has this much to tell another, because the next term starts with nothing. */
const STRANDED_BYTES = 32 * 1024 * 1024
const REPLACED = 'another node has taken this one over, or NATS has lost its last writes'
const OVERFLOWED = 'too many clients came and went while this node was cut off from its cluster'

export interface Host {
  broker: Broker
  log: Log
  /** The data folder's own store, which holds only what was stored before the broker joined a cluster. */
  store: Store
  alarms: Alarms
  api: { accept(stream: Duplex): void }
}

/** What a node has while it is connected and has not been replaced. */
interface Term {
  member: Member
  reader: RetainedReader
  succession: Succession
}

/** This broker as a node of a cluster: it joins, stays joined, and joins afresh if the others took it for dead. */
export class Cluster {
  roster: Roster | undefined = undefined
  term: Term | undefined = undefined
  private readonly life = lifetime()
  private readonly retained: RetainedWriter
  private readonly tunnels: Tunnels
  private readonly admission: Admission
  private bus: Bus | undefined = undefined
  private trouble: string | undefined = undefined
  private running: Promise<void> = Promise.resolve()
  private stopWatchdog: () => void = () => {}
  private started: () => void = () => {}

  constructor(
    readonly config: ClusterConfig,
    private readonly store: MemberStore,
    private readonly host: Host,
    private readonly platform: Platform,
  ) {
    const { broker } = host
    this.retained = new RetainedWriter(broker, true)
    this.tunnels = new Tunnels(platform.clock, (tunnel) => host.api.accept(tunnel))
    broker.leaseUntil = Number.NEGATIVE_INFINITY
    this.admission = new Admission(broker, platform.clock, () => this.term)
    broker.peers = this.admission
  }

  /** Why the node is not a working member, if it is not. */
  get cutOff(): string | undefined {
    const { broker } = this.host
    broker.turn.begin()
    if (broker.leased) return undefined
    return this.bus === undefined
      ? (this.trouble ?? 'it is connecting')
      : (this.bus.trouble ?? this.trouble ?? 'it is still joining')
  }

  /** The nodes that are running, as far as this one knows. */
  get nodeNames(): string[] {
    const peers = [...(this.term?.member.links.values() ?? [])].map(({ peer }) => peer)
    return [this.host.broker.config.name, ...peers.filter(isRunning).map(({ name }) => name)].sort()
  }

  get natsServer(): string | undefined {
    return this.bus?.nats.server
  }

  async start(): Promise<void> {
    const started = new Promise<void>((resolve) => {
      this.started = resolve
    })
    this.running = this.run()
    await this.platform.clock.within(START_PATIENCE_MS, Promise.race([started, this.running]))
    this.running.catch(
      (error) => this.life.signal.aborted || this.host.log.error({ error }, 'this node has left the cluster'),
    )
    this.checkHealth()
    this.stopWatchdog = this.platform.clock.every(BEAT_MS / 4, () => this.checkHealth())
  }

  /** After the broker has stopped. Another node takes over what this one holds, at once. */
  async stop(): Promise<void> {
    this.stopWatchdog()
    const { term } = this
    // Without NATS, this node's silence has the same effect later.
    if (term !== undefined) await this.platform.clock.within(LEAVE_PATIENCE_MS, this.leave(term)).catch(() => {})
    this.life.abort()
    await this.running.catch(() => {})
    await this.bus?.nats.close()
  }

  /** A connection to the control API of the node with that store. */
  connect(store: string): Duplex {
    const link = this.term?.member.linkTo(store)
    if (link === undefined)
      throw new UserError('That node cannot be reached from this one', 'See `hubctl cluster status`.')
    return this.tunnels.connect(link)
  }

  private async leave({ member, succession }: Term): Promise<void> {
    await succession.stop()
    await this.platform.clock.within(LEAVE_PATIENCE_MS / 2, member.heard())
    await member.seat.vacate()
    await member.bus.nats.flush()
  }

  private async run(): Promise<void> {
    const { signal } = this.life
    const { broker, store, log } = this.host
    const bus = await this.reachNats()
    await bus.createStreams(signal)
    // We hold the data folder's lock, so none of these runners can still be running.
    const former = await this.platform.copies.list()
    if (await seed(bus, store, broker.config.name, signal))
      log.info({}, 'what this broker had stored is now in the cluster')
    this.mendStreams(bus).catch(() => {})
    while (!signal.aborted) {
      await this.serve(bus, former).catch(async (error: unknown) => {
        this.trouble = messageOf(error)
        await bus.clock.sleep(BEAT_MS, signal).catch(() => {})
      })
    }
  }

  /** NATS may come back without its data. With the streams there again, this node finds its seat gone, and joins afresh. */
  private async mendStreams(bus: Bus): Promise<void> {
    const { signal } = this.life
    for (;;) {
      await bus.clock.sleep(BEAT_MS, signal)
      if (this.cutOff !== undefined && (await bus.createStreams(signal)))
        this.host.log.error({ cluster: this.config.name }, 'NATS has lost the data of the cluster, which starts empty')
    }
  }

  private async reachNats(): Promise<Bus> {
    for (let attempt = 0; ; attempt++) {
      try {
        this.bus = new Bus(this.config, await this.platform.connect(this.config), this.platform.clock)
        this.trouble = undefined
        return this.bus
      } catch (error) {
        if (attempt === 0 && error instanceof LoginRefused) {
          throw new UserError('NATS refused the login', 'Check cluster.username and password, token or credentials.')
        }
        this.trouble = `cannot connect: ${messageOf(error)}`
        this.started()
        await this.platform.clock.sleep(BEAT_MS / 2, this.life.signal)
      }
    }
  }

  /** One term: it ends when the node stops, or finds that it has been replaced. */
  private async serve(bus: Bus, former: string[]): Promise<void> {
    const { broker, log } = this.host
    const { store, retained } = this
    const { clock, copies } = this.platform
    const life = lifetime(this.life.signal)
    const { signal } = life
    const ended = once(signal, 'abort')
    const record = newRecord(clock, broker.config.name)
    const roster = new Roster(bus, signal)
    this.roster = roster
    let succession: Succession | undefined
    try {
      const rows = await ReplicatedStore.create(new StoreLog(bus, record.store, signal), copies, record.runner)
      store.rows = rows
      const seat = (await Seat.take(bus, record, 0, signal)) as Seat
      const reader = new RetainedReader(bus, broker, retained, signal)
      const surroundings: Surroundings = {
        bus,
        roster,
        copies,
        tunnel: (args, link, bytes) => this.tunnels.receive(args, link, bytes),
      }
      const member = new Member(surroundings, broker, seat, retained, signal)
      succession = new Succession(member, surroundings, reader, former, log)
      store.tenure = { member, store: rows, retained, life }
      seat.grantsLease = false
      void seat.keep(broker).then(() => life.abort())
      // It may inherit sessions as it joins, and their clients must not wait for its retained messages.
      await Promise.all([member.join().then(member.open), reader.loaded])
      this.term = { member, reader, succession }
      seat.grantsLease = true
      seat.renewLease(broker)
      for (const runner of former.splice(0)) await copies.remove(runner)
      log.info({ cluster: this.config.name, nodes: member.links.size + 1 }, 'joined the cluster')
      this.started()
      await ended
    } finally {
      life.abort()
      await succession?.stop()
      await this.standDown(record.runner, former)
    }
  }

  /** All that this node held is another's now, or soon will be, so it keeps none of it and publishes no will. */
  private async standDown(runner: string, former: string[]): Promise<void> {
    const { broker, log } = this.host
    const why = this.overflowed ? OVERFLOWED : REPLACED
    const served = this.term !== undefined
    const closed = this.store.close()
    this.term = undefined
    former.push(runner)
    broker.leaseUntil = Number.NEGATIVE_INFINITY
    if (served && !this.life.signal.aborted) log.error({ why }, 'joining the cluster afresh')
    await broker.turn.run(() => {
      broker.journal.abandon(why)
      if (served) this.retained.forget()
      for (const session of served ? broker.sessions.owned() : []) {
        broker.wills.cancel(session)
        // DISCONNECT has no code for a server that is unavailable.
        session.connection?.close({ ...ending('unavailable', why), reason: Reason.shuttingDown })
        broker.sessions.discard(session)
      }
      for (const mirror of broker.sessions.mirrors()) broker.sessions.discard(mirror)
    })
    await closed
    // A commit that was under way has failed by now. Its writes, and these deletions, must not reach the next store.
    await broker.turn.run(() => broker.journal.abandon(why))
    await broker.saved().catch(() => {})
  }

  private get overflowed(): boolean {
    return [...(this.term?.member.links.values() ?? [])].some(({ stranded }) => stranded > STRANDED_BYTES)
  }

  private checkHealth(): void {
    const { term, roster, cutOff, host } = this
    if (term !== undefined && roster !== undefined)
      warnOfNamesake(host.alarms, roster, term.member.seat.record, this.platform.clock.wall())
    warnOfCutOff(host.alarms, cutOff, this.bus !== undefined)
    if (cutOff === undefined) this.admission.confirm()
    else if (this.overflowed) this.store.tenure?.life.abort()
  }
}
