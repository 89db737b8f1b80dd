import { createHash } from 'node:crypto'
import type { PermitRule } from '../auth/principals.js'
import type { BridgeRule, Config } from './config.js'

/** What every node of a cluster must agree on: for each entry, such as `user ann`, a hash of each of its settings. */
export type ConfigDigest = Record<string, Record<string, string>>

const BRIDGE = 'bridge '

/** Any node that has a bridge may run it, so those must agree, but not every node needs it. */
export const isOptional = (entry: string): boolean => entry.startsWith(BRIDGE)

/** Enough to tell two passwords apart, and far too little to recover one. */
const PASSWORD_DIGITS = 4

const hash = (value: unknown): string =>
  createHash('sha256')
    .update(JSON.stringify(value ?? null))
    .digest('hex')
    .slice(0, 16)
/** Sorted, because the order of rules does not matter. */
const hashRules = (rules: PermitRule[]): string =>
  hash([...new Set(rules.map(({ action, effect, filter }) => `${action} ${effect} ${filter}`))].sort())

export function digestOf({ principals, anonymous, roles, jwt, routes, plugins, bridges }: Config): ConfigDigest {
  const digest: ConfigDigest = {}
  for (const { username, password, serialnumber, fingerprint, from, permissions } of principals) {
    digest[`user ${username}`] = {
      permits: hashRules(permissions),
      password: hash([username, password]).slice(0, PASSWORD_DIGITS),
      certificate: hash([serialnumber, fingerprint]),
      from: hash(from.toSorted()),
    }
  }
  if (anonymous)
    digest['the anonymous user'] = { permits: hashRules(anonymous.permissions), from: hash(anonymous.from.toSorted()) }
  for (const [name, { permissions }] of Object.entries(roles))
    digest[`role ${name}`] = { permits: hashRules(permissions) }
  if (jwt) {
    const { secret, publicKey, jwks, algorithms, issuer, audience, role } = jwt
    const key = hash([secret, publicKey, jwks]).slice(0, PASSWORD_DIGITS)
    digest['the jwt section'] = {
      key,
      algorithms: hash(algorithms),
      claims: hash([issuer, audience]),
      role: hash(role),
    }
  }
  for (const { source, target, maxQos, retain } of routes)
    digest[`route ${source} -> ${target}`] = { qos: hash(maxQos), retain: hash(retain) }
  for (const { name } of plugins) digest[`plugin ${name}`] = {}
  for (const bridge of bridges) {
    const hashOf = (rules: BridgeRule[]): string => hash(rules.map(({ line, ...rule }) => rule))
    digest[`${BRIDGE}${bridge.name}`] = { url: hash(bridge.url), out: hashOf(bridge.out), in: hashOf(bridge.in) }
  }
  return digest
}
