import { once } from 'node:events'
import type { Duplex } from 'node:stream'
import type { Broker } from '../broker/index.js'
import { ending } from '../broker/model/endings.js'
import type { Log } from '../broker/ports/log.js'
import type { Store } from '../broker/ports/store.js'
import type { ClusterConfig } from '../config/config.js'
import { Reason } from '../mqtt/reasons.js'
import type { Alarms } from '../observe/monitoring/alarms.js'
import { messageOf, UserError } from '../text/user-error.js'
import { Admission } from './admission.js'
import { seed } from './backup/seed.js'
import { sharedSubscriptions } from './forwarding/mirrors.js'
import { Member, type SharedServices } from './member.js'
import { Lease } from './membership/lease.js'
import { HEARTBEAT_MS, isRunning, Membership, newRecord } from './membership/membership.js'
import { Tunnels } from './membership/tunnels.js'
import { Bus } from './nats/bus.js'
import { LoginRefused } from './nats/nats.js'
import { lifetime } from './pacing.js'
import type { Platform } from './platform/platform.js'
import { type RegistryCopy, RegistryFollower } from './registry/registry-stream.js'
import { LossWatch } from './repair/loss-watch.js'
import { Repair } from './repair/repair.js'
import { IdleCopies, type SavedSubscriber } from './replication/idle-copies.js'
import type { MemberStore } from './replication/member-store.js'
import { NodeState } from './replication/node-state.js'
import { ReplicatedStore } from './replication/replicated-store.js'
import { StoreLog } from './replication/store-log.js'
import { RetainedReader, RetainedWriter } from './retained/retained-stream.js'
import { awaitHandover } from './takeover/await-takeover.js'
import { FailureDetector } from './takeover/failure-detector.js'
import { warnOfCutOff, warnOfDuplicateName, warnOfMissingStores } from './warnings.js'

/** How long `start` waits for the join. After that the node runs as if cut off, and keeps trying to join. */
const START_TIMEOUT_MS = 15_000
const LEAVE_TIMEOUT_MS = 2000
const STREAM_CHECK_HEARTBEATS = 10
/** A cut-off node that has this much unsent for one peer ends its incarnation, which frees that memory. */
const MAX_UNLEASED_BYTES = 32 * 1024 * 1024
const REPLACED = 'another node has taken this one over, or NATS has lost data'
const DISK_FAILED = 'this node cannot write to its disk, so another takes over its sessions'
const OVERFLOWED = 'too many clients came and went while this node was cut off from its cluster'

export interface ClusterHost {
  broker: Broker
  log: Log
  /** The data folder's own store, which holds only what was stored before the broker joined a cluster. */
  store: Store
  alarms: Alarms
  api: { accept(stream: Duplex): void }
  /** Without it, as in a simulation, no users or bans are shared. */
  registry?: RegistryCopy
}

/** The parts of a node that last from one join until it stops or has to rejoin. */
interface Incarnation {
  member: Member
  reader: RetainedReader
  registry: RegistryFollower | undefined
  failureDetector: FailureDetector
}

/** This broker as a cluster node. It joins, and rejoins with a new store if the other nodes have taken it over. */
export class Cluster {
  membership: Membership | undefined = undefined
  incarnation: Incarnation | undefined = undefined
  private readonly life = lifetime()
  private readonly retained: RetainedWriter
  private readonly tunnels: Tunnels
  private readonly admission: Admission
  private bus: Bus | undefined = undefined
  private trouble: string | undefined = undefined
  /** The mirrors that the last incarnation had. Its copy may lack the newest, which were not committed yet. */
  private lastMirrors: SavedSubscriber[] = []
  private running: Promise<void> = Promise.resolve()
  private stopWatchdog: () => void = () => {}
  private started: () => void = () => {}

  constructor(
    readonly config: ClusterConfig,
    private readonly store: MemberStore,
    private readonly host: ClusterHost,
    private readonly platform: Platform,
  ) {
    const { broker } = host
    this.retained = new RetainedWriter(broker, true)
    this.tunnels = new Tunnels(platform.clock, (tunnel) => host.api.accept(tunnel))
    this.admission = new Admission(broker, platform.clock, () => this.incarnation)
    broker.cluster.join(this.admission)
  }

  /** Why the node is not a working member, or undefined if it is one. */
  get cutOff(): string | undefined {
    const { broker } = this.host
    if (broker.cluster.leased) return undefined
    return this.bus === undefined
      ? (this.trouble ?? 'it is connecting')
      : (this.bus.trouble ?? this.trouble ?? 'it is still joining')
  }

  /** The nodes that are running, as far as this one knows. */
  get nodeNames(): string[] {
    const peers = [...(this.incarnation?.member.links.values() ?? [])].map(({ peer }) => peer)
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
    await this.platform.clock.within(START_TIMEOUT_MS, Promise.race([started, this.running]))
    this.running.catch(
      (error) => this.life.signal.aborted || this.host.log.error({ error }, 'this node has left the cluster'),
    )
    this.checkHealth()
    this.stopWatchdog = this.platform.clock.every(HEARTBEAT_MS / 4, () => this.checkHealth())
  }

  /** Call after the broker has stopped. Another node then takes over this node's sessions at once. */
  async stop(): Promise<void> {
    this.stopWatchdog()
    const { incarnation } = this
    // If NATS does not answer, the other nodes take over when they miss the heartbeats.
    if (incarnation !== undefined)
      await this.platform.clock.within(LEAVE_TIMEOUT_MS, this.leave(incarnation)).catch(() => {})
    this.life.abort()
    await this.running.catch(() => {})
    await this.bus?.nats.close()
  }

  /** A connection to the control API of the node with that store. */
  connect(store: string): Duplex {
    const link = this.incarnation?.member.linkTo(store)
    if (link === undefined)
      throw new UserError('That node cannot be reached from this one', 'See `hubctl cluster status`.')
    return this.tunnels.connect(link)
  }

  private async leave({ member, failureDetector }: Incarnation): Promise<void> {
    await failureDetector.stop()
    await this.platform.clock.within(LEAVE_TIMEOUT_MS / 2, member.barrier())
    await member.lease.vacate()
    await member.bus.nats.flush()
  }

  private async run(): Promise<void> {
    const { signal } = this.life
    const { copies } = this.platform
    const state = await NodeState.open(copies, this.config.name, this.host.broker.config.name)
    try {
      // We hold the data folder's lock, so no process that wrote these copies can still be running.
      const idle = new IdleCopies(copies, this.host.log)
      await idle.load()
      const bus = await this.connectToNats()
      state.history.layout = await bus.createStreams(signal, state.history.layout)
      this.maintainStreams(bus, state).catch(() => {})
      while (!signal.aborted) {
        await this.serve(bus, state, idle).catch(async (error: unknown) => {
          this.trouble = messageOf(error)
          await bus.clock.sleep(HEARTBEAT_MS, signal).catch(() => {})
        })
      }
    } finally {
      await state.close()
    }
  }

  /** Recreates the streams if NATS comes back empty, or as a cluster. The repair then fills them. */
  private async maintainStreams(bus: Bus, state: NodeState): Promise<void> {
    const { signal } = this.life
    for (let beat = 1; ; beat++) {
      await bus.clock.sleep(HEARTBEAT_MS, signal)
      if (bus.trouble !== undefined || this.cutOff !== undefined || beat % STREAM_CHECK_HEARTBEATS === 0)
        state.history.layout = await bus.createStreams(signal, state.history.layout)
    }
  }

  private async connectToNats(): Promise<Bus> {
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
        await this.platform.clock.sleep(HEARTBEAT_MS / 2, this.life.signal)
      }
    }
  }

  /** Runs one incarnation, until the node stops or finds that it was taken over or that NATS has lost data. */
  private async serve(bus: Bus, state: NodeState, idle: IdleCopies): Promise<void> {
    const { broker, log } = this.host
    const { store, retained } = this
    const { clock, copies } = this.platform
    const life = lifetime(this.life.signal)
    const { signal } = life
    const ended = once(signal, 'abort')
    const record = newRecord(clock, broker.config.name)
    let failureDetector: FailureDetector | undefined
    try {
      const repair = await Repair.begin(bus, state, idle, signal)
      const { generation, tombstones } = repair
      record.generation = generation.id
      if (await seed(bus, this.host.store, broker, { copies, idle, state, generation: generation.id }, signal))
        log.info({}, 'what this broker had stored is now in the cluster')
      // Before any session arrives, which needs its user's permits.
      const registry = this.host.registry && new RegistryFollower(bus, this.host.registry, signal)
      if (registry) await registry.catchUp()
      const membership = new Membership(bus, tombstones, signal)
      this.membership = membership
      await membership.refresh()
      // If this node's last store has not been taken over, others may be down too, and their logs prove incomplete.
      const isEarly = membership.entries.size > 1 && idle.all.some((last) => membership.entries.has(last.store))
      const awaitsStores = isEarly || membership.suspects(generation.id).length > 0
      const expected = awaitsStores ? [...this.lastMirrors, ...(await idle.subscribers())] : []
      const copy = await copies.open(record.runner).catch(async (error: unknown) => {
        // The disk may be full, and the copies of stores that have been taken over are what this node can free.
        await copies.remove(record.runner)
        await repair.reviewCopies()
        throw error
      })
      const rows = new ReplicatedStore(new StoreLog(bus, record.store, signal), copy, record)
      store.rows = rows
      // An empty log would look like one that NATS has lost.
      await rows.log.append([])
      // Before the record: after a loss, the others would wait for ever for a store that has no labelled copy.
      await rows.begin()
      const lease = (await Lease.take(bus, record, 0, signal)) as Lease
      const reader = new RetainedReader(bus, broker, retained, state, signal)
      const services: SharedServices = {
        bus,
        membership,
        generation,
        tunnel: (args, link, bytes) => this.tunnels.receive(args, link, bytes),
      }
      const member = new Member(services, broker, lease, retained, signal)
      failureDetector = new FailureDetector(member, services, reader, { copies, idle, state, tombstones }, log)
      store.binding = { member, store: rows, retained, state, life }
      lease.grantsLease = false
      void lease.keep(broker, rows.log).then(() => life.abort())
      const watch = new LossWatch(member, rows, state, repair, life)
      member.lossWatch = watch
      void watch.run().then(() => life.abort())
      for (const { session, subscriptions } of expected) member.mirrors.expect(session, subscriptions)
      // The node may take over sessions as it joins, and their clients must not wait for the retained messages to load.
      await Promise.all([member.join().then(member.open), reader.loaded])
      if (!(await watch.joined())) return
      this.incarnation = { member, reader, registry, failureDetector }
      this.lastMirrors = []
      this.trouble = undefined
      lease.grantsLease = true
      lease.renewLease(broker)
      log.info({ cluster: this.config.name, nodes: member.links.size + 1 }, 'joined the cluster')
      this.started()
      await ended
    } finally {
      life.abort()
      await failureDetector?.stop()
      const opened = store.rows !== undefined
      const { gaveUp } = store
      await this.dropState()
      if (opened) await idle.add(record.runner)
      // If it joined again at once, this node would be the first to take its own store over.
      if (gaveUp) {
        this.trouble = DISK_FAILED
        await awaitHandover(bus, record.store, this.life.signal)
      }
    }
  }

  /** Drops all sessions, and publishes no will: the node that takes this store over has them all. */
  private async dropState(): Promise<void> {
    const { broker, log } = this.host
    const why = this.store.gaveUp ? DISK_FAILED : this.overflowed ? OVERFLOWED : REPLACED
    const served = this.incarnation !== undefined
    const closed = this.store.close()
    this.incarnation = undefined
    broker.cluster.revokeLease()
    if (served && !this.life.signal.aborted) log.error({ why }, 'joining the cluster afresh')
    await broker.turn.run(() => {
      broker.journal.abandon(why)
      if (served) this.retained.forget()
      broker.sessions.cleanup.finish()
      // If the node never finished joining, its clean sessions can stay.
      for (const session of broker.sessions.owned().filter(({ stored }) => served || stored)) {
        broker.wills.cancel(session)
        // DISCONNECT has no code for a server that is unavailable.
        session.connection?.close({ ...ending('unavailable', why), reason: Reason.shuttingDown })
        broker.sessions.discard(session)
      }
      const mirrors = broker.sessions.mirrors()
      if (mirrors.length > 0)
        this.lastMirrors = mirrors.map((mirror) => ({
          session: mirror.saved,
          subscriptions: sharedSubscriptions(mirror),
        }))
      for (const mirror of mirrors) broker.sessions.discard(mirror)
    })
    await closed
    // A commit that was under way has failed by now. Its writes, and these deletions, must not reach the next store.
    await broker.turn.run(() => broker.journal.abandon(why))
    await broker.saved().catch(() => {})
  }

  private get overflowed(): boolean {
    return [...(this.incarnation?.member.links.values() ?? [])].some(
      ({ unleasedBytes }) => unleasedBytes > MAX_UNLEASED_BYTES,
    )
  }

  private checkHealth(): void {
    const { incarnation, membership, cutOff, host } = this
    if (incarnation !== undefined && membership !== undefined)
      warnOfDuplicateName(host.alarms, membership, incarnation.member.lease.record, this.platform.clock.wall())
    const records = [...(membership?.entries.values() ?? [])].map(({ record }) => record)
    warnOfMissingStores(
      host.alarms,
      records.filter(({ awaited }) => awaited),
    )
    warnOfCutOff(host.alarms, cutOff, this.bus !== undefined, this.bus?.remedy)
    if (cutOff === undefined) this.admission.confirm()
    else if (this.overflowed) this.store.binding?.life.abort()
  }
}
