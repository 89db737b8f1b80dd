import { z } from 'zod/v3'
import type { PermitRule } from '../../auth/principals.js'
import type { Config } from '../config.js'
import { exactDuration, exactSize } from '../formats/units.js'
import { FORMS } from './scalars.js'
import { configSchema } from './schema.js'

type Keys = Record<string, unknown>

const DAY_MS = 86_400_000

/** The opposite of `normalise`: a config with the keys and units of a file, and with its defaults spelled out. */
export const asWritten = (config: Config): Keys => write(configSchema, renamed(config)) as Keys

/** Moves what `normalise` renames back to its key. Whatever has the same name in both needs nothing here. */
function renamed(config: Config): Keys {
  const { sessions, limits, storage, logger, statusInterval } = config
  return {
    ...config,
    subscriptions: config.routes.map(({ source, target, maxQos, retain }) => ({
      source: { topic: source },
      target: { topic: target, qos: maxQos, retain },
    })),
    sessions: {
      ...sessions,
      // Setting the default would change what becomes of an expired backlog.
      expiry: sessions.expiryChosen ? sessions.expiry : undefined,
      keepalive: { max: sessions.maxKeepalive },
      queue: { qos0: sessions.keepQos0, max: sessions.maxQueued, priorities: sessions.priorities },
    },
    message: {
      length: { max: limits.packetSize },
      ingress: { qos1: { cleanup: { retention: storage.retention } } },
      egress: {
        qos0: { buffer: { size: sessions.maxQueuedQos0 } },
        qos1: { buffer: { size: sessions.window }, retry: { interval: sessions.retryInterval } },
      },
    },
    realms: Object.entries(config.realms).map(([name, realm]) => ({ name, ...realm })),
    payloads: config.payloads.map(({ schema, ...rule }) => ({ ...rule, schema: schema?.file, type: schema?.type })),
    bridges: config.bridges.map((bridge) => ({ ...bridge, protocol: bridge.version === 5 ? '5.0' : '3.1.1' })),
    logger: {
      ...logger,
      age: { max: logger.maxAge / DAY_MS },
      size: { max: logger.maxSize / 2 ** 20 },
      backup: { max: logger.maxBackups },
    },
    status: { logging: { enable: statusInterval !== undefined, interval: statusInterval } },
  }
}

function permissionsOf(rules: PermitRule[]): Keys[] {
  const permissions: Record<string, { action: string; permit: string[]; deny: string[] }> = {}
  for (const { action, effect, filter } of rules) {
    permissions[action] ??= { action, permit: [], deny: [] }
    permissions[action][effect].push(filter)
  }
  return Object.values(permissions)
}

/** Keeps what the schema has a key for. Empty lists are left out, and so are empty sections that a file may omit. */
function write(schema: z.ZodTypeAny, value: unknown): unknown {
  if (value === undefined || value === '') return undefined
  if (schema instanceof z.ZodDefault) {
    const written = write(schema.removeDefault(), value)
    return typeof written === 'object' && Object.keys(written as object).length === 0 ? undefined : written
  }
  if (schema instanceof z.ZodOptional) return write(schema.unwrap(), value)
  if (schema instanceof z.ZodEffects) return write(schema.innerType(), value)
  if (schema instanceof z.ZodUnion) return writeShortest(schema.options.at(-1), value)
  if (schema instanceof z.ZodArray) {
    const items = (value as unknown[]).map((item) => write(schema.element, item))
    return items.length > 0 ? items : undefined
  }
  if (schema instanceof z.ZodRecord)
    return writeKeys(value as Keys, Object.keys(value as Keys), () => schema.valueSchema)
  if (schema instanceof z.ZodObject)
    return writeKeys(value as Keys, Object.keys(schema.shape), (key) => schema.shape[key])
  const form = FORMS.get(schema)?.name
  return form === 'duration' ? exactDuration(value as number) : form === 'size' ? exactSize(value as number) : value
}

function writeKeys(given: Keys, keys: string[], schemaOf: (key: string) => z.ZodTypeAny): Keys {
  const written = keys.map((key) => {
    const isRules = key === 'permissions' && Array.isArray(given[key]) && schemaOf(key) instanceof z.ZodDefault
    return [key, write(schemaOf(key), isRules ? permissionsOf(given[key] as PermitRule[]) : given[key])]
  })
  return Object.fromEntries(written.filter(([, value]) => value !== undefined))
}

/** For a value with a short and a long form. The short one is the long one's first key, when it has no other. */
function writeShortest(long: z.ZodTypeAny, value: unknown): unknown {
  const written = write(long, value)
  const values = typeof written === 'object' ? Object.values(written as Keys) : []
  return values.length === 1 ? values[0] : written
}
