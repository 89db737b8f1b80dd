import type { ApiContext, NextConfig } from './api/context.js'
import { ApiServer } from './api/server/server.js'
import { type AccessRules, createAccess, createAccessInSlices } from './auth/rules.js'
import { Bridges } from './bridge/bridges.js'
import { Broker, restore, TICK_MS } from './broker/index.js'
import type { Clock } from './broker/ports/clock.js'
import { Signal } from './broker/ports/signal.js'
import type { Store } from './broker/ports/store.js'
import type { Cluster } from './cluster/cluster.js'
import type { MemberStore } from './cluster/replication/member-store.js'
import { applyChanges, type Changes } from './config/changes.js'
import type { ClusterConfig, Config } from './config/config.js'
import type { Diagnostic, LoadedConfig, Overrides } from './config/load.js'
import { logEvents } from './observe/log/event-log.js'
import { createLog, type HubLog } from './observe/log/log.js'
import { Monitor } from './observe/monitoring/monitor.js'
import { BrokerPayloads } from './observe/payloads/broker-payloads.js'
import { BrokerRecorder } from './observe/recorder/broker-recorder.js'
import { Serial } from './pacing/serial.js'
import { Slices } from './pacing/slices.js'
import { SYSTEM_CLOCK } from './pacing/system-clock.js'
import { within } from './pacing/within.js'
import { Plugins } from './plugins/plugins.js'
import { StoredRegistry } from './registry/stored-registry.js'
import { type LmdbStore, openStore } from './store/lmdb-store.js'
import { refuseNodeFolder } from './store/node-folder.js'
import { messageOf, UserError } from './text/user-error.js'
import { Listeners, type TransportFault } from './transport/listeners.js'

export interface HubOptions {
  /** What flags put in place of the file's keys, for a reload to do the same. */
  overrides?: Overrides
  log?: HubLog
  clock?: Clock
  /** For a program that embeds the broker: runs before any plugin loads or client connects. */
  prepare?(hub: Hub): void
}

export interface Staged {
  /** Called as the config takes effect, with no client's packet in between. */
  commit(): Promise<void>
  abandon(): Promise<void>
}

/** A part that starts and stops with the hub. */
export interface Service {
  start?(): void | Promise<void>
  /** Gets ready for a new config, changing nothing yet. If it throws, the reload is refused. */
  stage?(config: Config): Promise<Staged>
  /** The new config is in force. */
  reload?(config: Config): void | Promise<void>
  /** Also called if `start` threw. */
  stop(): void | Promise<void>
}

export interface ReloadResult extends Changes {
  diagnostics: Diagnostic[]
}

/** The composition root: a running broker, with its store, listeners and all that watches it. */
export class Hub implements ApiContext {
  readonly broker: Broker
  readonly listeners: Listeners
  readonly recorder: BrokerRecorder
  readonly payloads: BrokerPayloads
  readonly monitor: Monitor
  readonly plugins: Plugins
  readonly bridges: Bridges
  readonly api: ApiServer
  readonly registry: StoredRegistry
  cluster: Cluster | undefined = undefined
  readonly transportFaults = new Signal<[fault: TransportFault]>()
  /** As `stop` is first called, which an operation such as `cluster leave` may do. */
  readonly stopBegan = new Signal<[]>()
  /** On the wall clock. */
  readonly startedAt = Date.now()
  access: AccessRules
  /** These stop after the broker, in reverse order, so that they see its last events. */
  private readonly services: Service[] = []
  private readonly reloads = new Serial()
  private stopping: Promise<void> | undefined

  private constructor(
    config: Config,
    readonly log: HubLog,
    readonly store: LmdbStore,
    private readonly options: HubOptions,
    brokerStore: Store,
  ) {
    this.access = createAccess(config)
    this.broker = new Broker(config, this.access, brokerStore, options.clock ?? SYSTEM_CLOCK)
    this.registry = new StoredRegistry(this, this.access.registry)
    this.listeners = new Listeners(
      config,
      (wire) => this.broker.accept(wire),
      (fault) => this.transportFaults.emit(fault),
    )
    this.monitor = new Monitor(this)
    this.recorder = new BrokerRecorder(this)
    this.plugins = new Plugins(this)
    this.payloads = new BrokerPayloads(this.broker, log, this.plugins.decode)
    this.bridges = new Bridges(this)
    this.api = new ApiServer(this)
  }

  /** Resolves once it listens. If it throws, nothing is left open. */
  static async start(config: Config, options: HubOptions = {}): Promise<Hub> {
    const log = options.log ?? createLog(config.logger)
    const store = await openStore(config.storage.dir).catch(async (error: unknown) => {
      await log.close()
      throw error
    })
    // Without a cluster, nothing of it or of NATS is loaded.
    const memberStore = config.cluster && new (await import('./cluster/replication/member-store.js')).MemberStore()
    const hub = new Hub(config, log, store, options, memberStore ?? store)
    try {
      await hub.startParts(memberStore)
    } catch (error) {
      await hub.stop().catch(() => {})
      throw error
    }
    return hub
  }

  get config(): Config {
    return this.broker.config
  }

  /** Reads the config file again, or takes the given config. If it is bad this throws, and nothing has changed. */
  reload(config?: Config): Promise<ReloadResult> {
    const reloaded = this.reloads.run(() => this.apply(config))
    reloaded.catch((error) => {
      this.log.error({ why: messageOf(error) }, 'reload refused; the running config stays')
      this.recorder.note({ type: 'reloaded', changed: [], changes: 0, refused: messageOf(error) })
    })
    return reloaded
  }

  async nextConfig(given?: Config): Promise<NextConfig> {
    const loaded = given ? { config: given, diagnostics: [] } : await this.readConfigFile()
    const next = await applyChanges(this.config, loaded.config)
    await this.registry.check(next.config)
    return { ...next, access: await createAccessInSlices(next.config, this.access), diagnostics: loaded.diagnostics }
  }

  /** Stops accepting, tells the clients, and flushes. */
  stop(): Promise<void> {
    this.stopping ??= this.stopParts()
    return this.stopping
  }

  private async startParts(memberStore: MemberStore | undefined): Promise<void> {
    const { broker, log } = this
    if (memberStore === undefined) await refuseNodeFolder(this.config.storage.dir)
    logEvents(broker, log)
    this.transportFaults.on((fault) => log.warn({ ...fault }, 'connection failed'))

    await this.run(this.registry)
    // Made before the plugins start, so that what they publish at once is not taken for stored.
    if (this.config.cluster && memberStore) await this.makeCluster(this.config.cluster, memberStore)
    // These come first, to see the wills left by a crash.
    await this.run(this.recorder)
    await this.run(this.payloads)
    await restore(broker, () => {
      this.options.prepare?.(this)
      return this.run(this.plugins)
    })
    // One timer for both, because each wake-up costs an idle broker more than its work does.
    const ticker = setInterval(() => {
      this.monitor.tick()
      broker.tick()
    }, TICK_MS)
    this.services.push({ stop: () => clearInterval(ticker) })
    if (this.cluster) await this.run(this.cluster)
    await this.run(this.bridges)
    await this.listeners.start()
    await this.run(this.monitor)
    await this.run(this.api)
  }

  private async makeCluster(config: ClusterConfig, memberStore: MemberStore): Promise<void> {
    const { Cluster } = await import('./cluster/cluster.js')
    const { systemPlatform } = await import('./cluster/platform/platform.js')
    const { broker, log, store, monitor, api, registry } = this
    const host = { broker, log, store, alarms: monitor.alarms, api, registry }
    const cluster = new Cluster(config, memberStore, host, systemPlatform(this.config))
    this.cluster = cluster
    monitor.sys.nodeNames = () => cluster.nodeNames
  }

  private async run(service: Service): Promise<void> {
    this.services.push(service)
    await service.start?.()
  }

  private async readConfigFile(): Promise<LoadedConfig> {
    const { file } = this.config
    if (file === undefined) {
      throw new UserError('This broker was started without a config file', 'Restart it with --config FILE.')
    }
    const { loadInBackground } = await import('./config/load-in-background.js')
    return loadInBackground({ file, overrides: this.options.overrides })
  }

  private async apply(given: Config | undefined): Promise<ReloadResult> {
    const { config, access, ...changes } = await this.nextConfig(given)
    if (this.stopping) throw new UserError('The broker is shutting down')
    const staged: Staged[] = []
    try {
      for (const service of this.services) if (service.stage) staged.push(await service.stage(config))
      this.log.reload(config.logger)
      this.listeners.reload(config)
    } catch (error) {
      for (const each of staged) await each.abandon()
      this.log.reload(this.config.logger)
      throw error
    }
    await new Slices().each(config.routes, (route) => this.broker.subscriptions.routes.prepare(route))
    this.access = access
    await Promise.all([this.broker.reconfigure(config, access), ...staged.map((each) => each.commit())])
    for (const service of this.services) await service.reload?.(config)
    const named = changes.changed.slice(0, 20)
    this.recorder.note({ type: 'reloaded', changed: named, changes: changes.changed.length })
    const changed = named.join(', ') || 'nothing'
    this.log.info({ changed, needsRestart: changes.needsRestart.join(', ') || undefined }, 'config reloaded')
    return changes
  }

  private async stopParts(): Promise<void> {
    this.stopBegan.emit()
    this.listeners.stopAccepting()
    // All that was acknowledged is stored already. What could be missed is that some of it has been delivered.
    const flushed = this.broker.stop().then(() => undefined, messageOf)
    const why = await within(this.config.shutdown.timeout / 2, flushed, () => 'the store did not answer in time')
    if (why !== undefined) this.log.error({ why }, 'the last changes were not stored')
    for (const service of this.services.reverse()) await service.stop()
    await this.listeners.stop()
    await this.store.close()
    await this.log.close()
  }
}
