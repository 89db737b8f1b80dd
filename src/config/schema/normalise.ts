import { parse, resolve } from 'node:path'
import type { GroupConfig, PermitRule, PrincipalConfig, RealmConfig, RoleConfig } from '../../auth/principals.js'
import type { QoS } from '../../mqtt/packet.js'
import type { BridgeConfig, Config, ListenerConfig, PluginConfig, RouteConfig } from '../config.js'
import { DEFAULT_SESSION_EXPIRY } from '../config.js'
import { defaultDataFolder } from '../data-folder.js'
import type { KeyPath, Locate } from '../diagnostic.js'
import { memoryLimits, thisMachine } from './memory-limits.js'
import { DEFAULTS, LOG_DEFAULTS, type Settings } from './schema.js'

type Principal = Settings['principals'][number]
export type Realm = Pick<Settings, 'principals' | 'anonymous' | 'others'>
type LineOf = (...path: KeyPath) => number | undefined

type RulesOf = (holder: Pick<Principal, 'role' | 'permissions'>, path: KeyPath) => PermitRule[]

const DAY_MS = 86_400_000

/**
 * Converts the settings as written into the `Config` that the broker uses. Lists keep the holes that invalid items
 * left.
 */
export function normalise(settings: Settings, locate: Locate): Config {
  const { name, certificate, api, message, sessions, storage, logger, status, metrics } = settings
  const lineOf: LineOf = (...path) => locate(path)?.line
  const roles: Record<string, RoleConfig> = Object.fromEntries(
    Object.entries(settings.roles).map(([role, own]) => [
      role,
      { permissions: ownRules(own, ['roles', role], lineOf) },
    ]),
  )
  const rulesOf: RulesOf = (holder, path) => [
    ...(roles[holder.role ?? '']?.permissions ?? []),
    ...ownRules(holder, path, lineOf),
  ]
  const statusInterval = status.logging.enable ? status.logging.interval : metrics.report.interval
  return {
    name,
    listen: settings.listen.map(listenerOf),
    certificate: certificate && {
      ca: certificate.ca,
      cert: certificate.cert,
      key: certificate.key,
      crl: certificate.crl,
    },
    origins: settings.origins,
    ...realmOf(settings, [], lineOf, rulesOf),
    realms: Object.fromEntries(
      settings.realms.flatMap((realm, index) => [[realm.name, realmOf(realm, ['realms', index], lineOf, rulesOf)]]),
    ),
    roles,
    jwt: settings.jwt,
    access: settings.access,
    routes: settings.subscriptions.map((route, index) => routeOf(route, lineOf('subscriptions', index))),
    sessions: {
      expiry: sessions.expiry ?? DEFAULT_SESSION_EXPIRY,
      expiryChosen: sessions.expiry !== undefined,
      maxKeepalive: sessions.keepalive.max,
      window: message.egress.qos1.buffer.size || DEFAULTS.window,
      retryInterval: message.egress.qos1.retry.interval || undefined,
      maxQueuedQos0: message.egress.qos0.buffer.size || undefined,
      keepQos0: sessions.queue.qos0,
      maxQueued: sessions.queue.max,
      priorities: sessions.queue.priorities,
    },
    limits: {
      ...settings.limits,
      ...memoryLimits(settings.limits, thisMachine()),
      packetSize: message.length.max || DEFAULTS.packetSize,
    },
    storage: {
      ...storage,
      dir: storage.dir ?? defaultDataFolder(name),
      retention: message.ingress.qos1.cleanup.retention || undefined,
    },
    recorder: settings.recorder,
    sys: settings.sys,
    api: api && {
      listen: api.listen.url,
      tokens: api.tokens.map((one) =>
        'token' in one ? { ...one, token: one.token.text } : { token: one.text, scope: 'admin' },
      ),
    },
    payloads: settings.payloads.map(({ topic, format }) => ({ topic, format })),
    plugins: settings.plugins.map(pluginOf),
    hooks: settings.hooks,
    bridges: settings.bridges.map((bridge, index) => bridgeOf(bridge, ['bridges', index], lineOf)),
    cluster: settings.cluster,
    logger: {
      path: logger.path,
      level: logger.level,
      format: logger.format,
      console: logger.console || logger.path === undefined,
      maxAge: (logger.age.max || LOG_DEFAULTS.days) * DAY_MS,
      maxSize: (logger.size.max || LOG_DEFAULTS.megabytes) * 2 ** 20,
      maxBackups: logger.backup.max || LOG_DEFAULTS.backups,
    },
    statusInterval: statusInterval === 0 ? DEFAULTS.status : statusInterval,
    shutdown: { timeout: settings.shutdown.timeout || DEFAULTS.shutdown },
  }
}

function listenerOf(written: Settings['listen'][number]): ListenerConfig {
  if ('transport' in written) return written
  const { url, ...options } = written
  return { ...url, ...options }
}

function realmOf(realm: Realm, path: KeyPath, lineOf: LineOf, rulesOf: RulesOf): RealmConfig {
  const group = (key: 'anonymous' | 'others'): GroupConfig | undefined =>
    realm[key] && { from: realm[key].from ?? [], permissions: rulesOf(realm[key], [...path, key]) }
  return {
    principals: realm.principals.map((principal, at) =>
      principalOf(principal, [...path, 'principals', at], lineOf, rulesOf),
    ),
    anonymous: group('anonymous'),
    others: group('others'),
  }
}

export interface WrittenRule {
  rule: PermitRule
  path: KeyPath
}

/** Lists each filter of a principal or of `anonymous`, with its key path. */
export function writtenRules({ permissions }: Pick<Principal, 'permissions'>, owner: KeyPath): WrittenRule[] {
  const written: WrittenRule[] = []
  permissions.forEach((permission, index) => {
    for (const effect of ['permit', 'deny'] as const) {
      permission[effect].forEach((filter, at) => {
        const rule = { action: permission.action, effect, filter, line: undefined }
        written.push({ rule, path: [...owner, 'permissions', index, effect, at] })
      })
    }
  })
  return written
}

function ownRules(holder: Pick<Principal, 'permissions'>, owner: KeyPath, lineOf: LineOf): PermitRule[] {
  return writtenRules(holder, owner).map(({ rule, path }) => Object.assign(rule, { line: lineOf(...path) }))
}

function principalOf(principal: Principal, path: KeyPath, lineOf: LineOf, rulesOf: RulesOf): PrincipalConfig {
  const { username, password, serialnumber, fingerprint, clientId, from = [] } = principal
  return {
    username,
    // As in OpenEdge, a principal that names a certificate cannot use a password.
    password: serialnumber || fingerprint ? undefined : password?.text,
    serialnumber,
    fingerprint,
    clientId,
    from,
    permissions: rulesOf(principal, path),
    line: lineOf(...path),
  }
}

function routeOf({ source, target }: Settings['subscriptions'][number], line: number | undefined): RouteConfig {
  const maxQos = Math.min(source.qos ?? 2, target.qos ?? 2) as QoS
  return { source: source.topic, target: target.topic, maxQos, retain: target.retain, line }
}

function pluginOf({ module, name, options }: Settings['plugins'][number]): PluginConfig {
  const isPath = /^[./]|\.[cm]?js$/.test(module)
  return { name: name ?? parse(module).name, module: isPath ? resolve(module) : module, options }
}

function bridgeOf(bridge: Settings['bridges'][number], path: KeyPath, lineOf: LineOf): BridgeConfig {
  const { protocol, ...rest } = bridge
  const rules = (direction: 'in' | 'out'): BridgeConfig['in'] =>
    bridge[direction].map((rule, index) => ({ ...rule, line: lineOf(...path, direction, index) }))
  return { ...rest, version: protocol, out: rules('out'), in: rules('in') }
}
