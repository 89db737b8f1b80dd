import { Slices } from '../pacing/slices.js'
import type { BridgeConfig, Config } from './config.js'

export interface Changes {
  /** A description of each change that has taken effect. */
  changed: string[]
  /** Keys whose new values wait for a restart. */
  needsRestart: string[]
}

const textOf = (value: unknown): string | undefined =>
  JSON.stringify(value, (key, inner) => (key === 'line' ? undefined : inner))

/** Moving an entry within the file changes nothing. */
export const differ = (one: unknown, other: unknown): boolean => textOf(one) !== textOf(other)

const SECTIONS = [
  'anonymous',
  'others',
  'realms',
  'roles',
  'jwt',
  'access',
  'origins',
  'certificate',
  'sessions',
  'limits',
  'storage',
  'recorder',
  'sys',
  'api',
  'payloads',
  'hooks',
  'logger',
  'shutdown',
] as const

/**
 * Returns the config to run after a reload, and what changed. Settings that need a restart keep their running values.
 */
export async function applyChanges(running: Config, wanted: Config): Promise<Changes & { config: Config }> {
  const { name, listen, cluster } = running
  const api = running.api && { listen: running.api.listen, tokens: wanted.api?.tokens ?? [] }
  const config = { ...wanted, name, listen, cluster, api, storage: { ...wanted.storage, dir: running.storage.dir } }
  const needsRestart = [
    ...(['name', 'listen', 'cluster'] as const).filter((key) => differ(running[key], wanted[key])),
    ...(running.storage.dir === wanted.storage.dir ? [] : ['storage.dir']),
    ...(running.api?.listen === wanted.api?.listen ? [] : ['api.listen']),
  ]
  const changed = [
    ...(await listChanges(running.principals, config.principals, ({ username }) => `user ${username}`)),
    ...(await listChanges(running.routes, config.routes, ({ source, target }) => `route ${source} -> ${target}`)),
    ...(await listChanges(running.bridges, config.bridges, (bridge) => `bridge ${bridge.name}`, lostOutFilters)),
    ...(await listChanges(running.plugins, config.plugins, (plugin) => `plugin ${plugin.name}`)),
    ...SECTIONS.filter((key) => differ(running[key], config[key])).map((key) => `${key} changed`),
    ...(running.statusInterval === config.statusInterval ? [] : ['status logging changed']),
  ]
  return { config, changed, needsRestart }
}

function lostOutFilters(old: BridgeConfig, { out }: BridgeConfig): string {
  const lost = new Set(old.out.map(({ topic }) => topic))
  for (const { topic } of out) lost.delete(topic)
  if (lost.size === 0) return ''
  return `: it no longer has an out rule for ${[...lost].join(', ')}. Messages that match no rule are not queued`
}

async function listChanges<Entry>(
  before: Entry[],
  after: Entry[],
  nameOf: (entry: Entry) => string,
  detailOf: (old: Entry, entry: Entry) => string = () => '',
): Promise<string[]> {
  const slices = new Slices()
  const left = new Map<string, Entry>()
  const changes: string[] = []
  await slices.each(before, (entry) => left.set(nameOf(entry), entry))
  await slices.each(after, (entry) => {
    const name = nameOf(entry)
    const old = left.get(name)
    left.delete(name)
    if (old === undefined) changes.push(`${name} added`)
    else if (differ(old, entry)) changes.push(`${name} changed${detailOf(old, entry)}`)
  })
  await slices.each(left.keys(), (name) => changes.push(`${name} removed`))
  return changes
}
