import type { Config } from './config.js'

export interface Changes {
  /** What now holds, in words. */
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
  'origins',
  'certificate',
  'sessions',
  'limits',
  'storage',
  'sys',
  'api',
  'hooks',
  'logger',
  'shutdown',
] as const

/** The config to run on after a reload, which keeps what only a restart can change, and how it differs. */
export function applyChanges(running: Config, wanted: Config): Changes & { config: Config } {
  const { name, listen, cluster } = running
  const api = running.api && { listen: running.api.listen, tokens: wanted.api?.tokens ?? [] }
  const config = { ...wanted, name, listen, cluster, api, storage: { ...wanted.storage, dir: running.storage.dir } }
  const needsRestart = [
    ...(['name', 'listen', 'cluster'] as const).filter((key) => differ(running[key], wanted[key])),
    ...(running.storage.dir === wanted.storage.dir ? [] : ['storage.dir']),
    ...(running.api?.listen === wanted.api?.listen ? [] : ['api.listen']),
  ]
  const changed = [
    ...listChanges(running.principals, config.principals, ({ username }) => `user ${username}`),
    ...listChanges(running.routes, config.routes, ({ source, target }) => `route ${source} -> ${target}`),
    ...listChanges(running.bridges, config.bridges, (bridge) => `bridge ${bridge.name}`),
    ...listChanges(running.plugins, config.plugins, (plugin) => `plugin ${plugin.name}`),
    ...SECTIONS.filter((key) => differ(running[key], config[key])).map((key) => `${key} changed`),
    ...(running.statusInterval === config.statusInterval ? [] : ['status logging changed']),
  ]
  return { config, changed, needsRestart }
}

function listChanges<Entry>(before: Entry[], after: Entry[], nameOf: (entry: Entry) => string): string[] {
  const left = new Map(before.map((entry) => [nameOf(entry), entry]))
  const changes = after.flatMap((entry) => {
    const name = nameOf(entry)
    const old = left.get(name)
    left.delete(name)
    return old === undefined ? [`${name} added`] : differ(old, entry) ? [`${name} changed`] : []
  })
  return [...changes, ...[...left.keys()].map((name) => `${name} removed`)]
}
