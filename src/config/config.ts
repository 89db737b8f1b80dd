import type { AccessOptions, JwtConfig, LoginRules, RealmConfig, RoleConfig } from '../auth/principals.js'
import type { QoS } from '../mqtt/packet.js'
import type { PayloadRule } from '../payload/rules.js'

export const DEFAULT_SESSION_EXPIRY = 30 * 86_400_000

/** A config that passed every check, with its defaults filled in. Durations are in ms, sizes in bytes, paths absolute. */
export interface Config extends RealmConfig {
  /** The file that the config was read from, if any. */
  file?: string
  name: string
  listen: ListenerConfig[]
  certificate?: CertificatePaths
  /** Web pages that may connect without credentials, besides those of the listener's own loopback host. */
  origins: string[]
  realms: Record<string, RealmConfig>
  roles: Record<string, RoleConfig>
  jwt?: JwtConfig
  access: AccessOptions
  /** The `subscriptions` key. */
  routes: RouteConfig[]
  sessions: SessionsConfig
  limits: LimitsConfig
  storage: StorageConfig
  recorder: RecorderConfig
  /** An `interval` of 0 turns the periodic topics off. */
  sys: { interval: number; logs: boolean }
  api?: { listen: string; tokens: ApiToken[] }
  payloads: PayloadRule[]
  plugins: PluginConfig[]
  hooks: { timeout: number }
  bridges: BridgeConfig[]
  cluster?: ClusterConfig
  logger: LoggerConfig
  /** `status.logging` and `metrics.report`: how often to log the counters. */
  statusInterval?: number
  shutdown: { timeout: number }
}

/** From the narrowest to the widest. */
export const TOKEN_SCOPES = ['metrics', 'read', 'admin'] as const
export type TokenScope = (typeof TOKEN_SCOPES)[number]

export interface ApiToken {
  /** Its hash. */
  token: string
  scope: TokenScope
}

export interface CertificatePaths {
  ca?: string
  cert?: string
  key?: string
  crl?: string
}

export interface ListenerConfig extends LoginRules {
  url: string
  transport: 'tcp' | 'tls' | 'ws' | 'wss'
  /** Without brackets; empty for every interface. */
  host: string
  /** 0 asks for any free port. */
  port: number
  loopback: boolean
  /** Set for a Unix socket, which has no host or port. */
  path?: string
  /** In place of the top-level `certificate`. */
  certificate?: CertificatePaths
  requireCertificate?: boolean
  minTls?: 'TLSv1.2' | 'TLSv1.3'
  ciphers?: string
  connections?: number
  /** The addresses and ranges whose PROXY header or X-Forwarded-For is believed. */
  proxies?: string[]
}

export interface RouteConfig {
  source: string
  /** May hold `{n}`, the nth wildcard of the source. */
  target: string
  /** The lower of `source.qos` and `target.qos`; 2 if neither is given. */
  maxQos: QoS
  retain: boolean
  line?: number
}

export interface SessionsConfig {
  /** `sessions.expiry`: how long an offline 3.1 or 3.1.1 session is kept. */
  expiry: number
  /** Whether the config sets `expiry`. If not, the backlog of an expired session is kept as dead letters. */
  expiryChosen: boolean
  /** `sessions.keepalive.max` */
  maxKeepalive?: number
  /** `message.egress.qos1.buffer.size`: unacknowledged deliveries to one client. */
  window: number
  /** `message.egress.qos1.retry.interval` */
  retryInterval?: number
  /** `message.egress.qos0.buffer.size`: QoS 0 messages waiting for one client. */
  maxQueuedQos0?: number
  /** `sessions.queue.qos0`: keep QoS 0 messages for an offline session. */
  keepQos0: boolean
  /** `sessions.queue.max`: QoS 1 and 2 messages waiting for an offline session. */
  maxQueued?: number
  /** `sessions.queue.priorities`: 0 to 255, higher leaves a queue first. */
  priorities: { topic: string; priority: number }[]
}

export interface LimitsConfig {
  /** `message.length.max` */
  packetSize: number
  /** `limits.connections` */
  connections: number
  /** `limits.sessions`: how many sessions may outlive their connections. */
  sessions: number
  /** `limits.subscriptions`, of one session. */
  subscriptions: number
  /** `limits.unreleased`: one session's QoS 2 messages awaiting PUBREL, and our Receive Maximum. */
  unreleased: number
  /** `limits.state`: the memory for everything that is kept for clients, except messages in transit. */
  state: number
  /** Computed, with no config key: the most state that the broker can load at start without running out of heap. */
  loadable: number
  /** `limits.retained`: the part of `state` for retained messages. */
  retained: number
  /** `limits.queue`: bytes waiting in memory for one client. */
  queue: number
  /** `limits.memory`: bytes waiting in memory for and from all clients. */
  memory: number
  /** `limits.rate`: publishes a second from one client. */
  rate?: number
}

export interface StorageConfig {
  dir: string
  max: number
  overflow: 'refuse' | 'drop-oldest'
  /** `message.ingress.qos1.cleanup.retention` */
  retention?: number
}

export interface RecorderConfig {
  /** 0 turns recording off. */
  max: number
  keep: number
  exclude: string[]
  pin: string[]
  payloads: boolean
}

export const RECORDER_DEFAULTS: RecorderConfig = {
  max: 256 * 2 ** 20,
  keep: 7 * 86_400_000,
  exclude: [],
  pin: [],
  payloads: true,
}

export interface PluginConfig {
  name: string
  module: string
  options: Record<string, unknown>
}

export interface BridgeRule {
  topic: string
  prefix: string
  target?: string
  qos: QoS
  line?: number
}

export interface BridgeConfig {
  name: string
  url: string
  /** The `protocol` key: '5.0' or '3.1.1'. */
  version: 4 | 5
  bridgeMode: boolean
  clientId?: string
  cleanSession: boolean
  username?: string
  password?: string
  certificate?: CertificatePaths
  alpn?: string
  keepalive: number
  rate?: number
  status?: { topic: string; online: string; offline: string; retain: boolean; at: 'remote' | 'local' | 'both' }
  out: BridgeRule[]
  in: BridgeRule[]
}

export interface ClusterConfig {
  name: string
  nats: string[]
  username?: string
  password?: string
  token?: string
  /** A NATS `.creds` file. */
  credentials?: string
  certificate?: CertificatePaths
  replicas?: number
}

export interface LoggerConfig {
  path?: string
  level: 'debug' | 'info' | 'warn' | 'error'
  format: 'text' | 'json'
  /** With no `path` the log always goes to the console. */
  console: boolean
  maxAge: number
  maxSize: number
  maxBackups: number
}
