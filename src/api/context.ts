import type { Duplex } from 'node:stream'
import type { AccessRules } from '../auth/rules.js'
import type { Bridges } from '../bridge/bridges.js'
import type { Broker } from '../broker/index.js'
import type { Store } from '../broker/ports/store.js'
import type { Cluster } from '../cluster/cluster.js'
import type { Changes } from '../config/changes.js'
import type { Config } from '../config/config.js'
import type { Diagnostic } from '../config/load.js'
import type { HubLog } from '../observe/log/log.js'
import type { Monitor } from '../observe/monitoring/monitor.js'
import type { PayloadContext } from '../observe/payloads/payload-context.js'
import type { BrokerRecorder } from '../observe/recorder/broker-recorder.js'
import type { Plugins } from '../plugins/plugins.js'
import type { StoredRegistry } from '../registry/stored-registry.js'
import type { Listeners } from '../transport/listeners.js'

/** What a reload would put in force, and how it differs from what is. */
export interface NextConfig extends Changes {
  config: Config
  access: AccessRules
  diagnostics: Diagnostic[]
}

/** The parts of a running broker that the API uses. `Hub` implements it, and every operation is handed it. */
export interface ApiContext {
  readonly config: Config
  /** On the wall clock. */
  readonly startedAt: number
  readonly broker: Broker
  readonly access: AccessRules
  readonly registry: Pick<StoredRegistry, 'changes' | 'merge' | 'flush'>
  readonly cluster: Cluster | undefined
  readonly log: Pick<HubLog, 'info' | 'warn' | 'error'>
  readonly store: Pick<Store, 'commit'>
  readonly listeners: Pick<Listeners, 'list' | 'certificate' | 'stopAccepting' | 'stopOne' | 'restart'>
  readonly bridges: Pick<Bridges, 'list' | 'elsewhere' | 'switch' | 'stop'>
  readonly plugins: Pick<Plugins, 'list' | 'namesFor' | 'load' | 'unload' | 'call'>
  readonly recorder: Pick<BrokerRecorder, 'source' | 'note' | 'peers'>
  readonly payloads: PayloadContext
  readonly monitor: Pick<Monitor, 'alarms' | 'read' | 'rates' | 'history' | 'runtime' | 'prometheus'>
  /** The API's own server: its HTTP URL, and a connection to it from within this process. */
  readonly api: { readonly url: string | undefined; connect(): Duplex }
  /** Reads the config file again, and changes nothing. */
  nextConfig(): Promise<NextConfig>
  /** Reads the config file again, and applies it. */
  reload(): Promise<Changes & { diagnostics: Diagnostic[] }>
  stop(): Promise<void>
}
