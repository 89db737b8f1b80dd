import { dirname } from 'node:path'
import { dump } from 'js-yaml'
import { printable } from '../../text/printable.js'
import { type Diagnostic, placeOf } from '../diagnostic.js'
import type { ConfigInput } from '../schema/schema.js'
import { importAccess } from './access.js'
import { importBridges, reservedTopicsOf } from './bridges.js'
import { type MosquittoConf, readConf } from './conf.js'
import { Findings } from './findings.js'
import { importListeners } from './listeners.js'
import { databaseOf, importSettings } from './settings.js'
import { NO_ACCESS_PLUGIN, nameOf } from './users/realms.js'

export interface Imported {
  text: string
  /** Errors for what was left out, warnings for what behaves differently, and one note for what is harmless. */
  findings: Diagnostic[]
  /** False if a listener, user or bridge was left out. */
  complete: boolean
  /** Where Mosquitto kept its sessions and retained messages, if it did. */
  database?: string
  /** By a bridge's name, the client id under which Mosquitto kept its backlog. */
  localIds?: Record<string, string>
}

/** A hubctl config that grants no more than this `mosquitto.conf` and the files that it names. */
export function importMosquitto(file: string, version?: string): Imported {
  const found = new Findings()
  const conf = readConf(file, version)
  const listeners = importListeners(conf, found)
  const { bridges, localIds } = importBridges(conf.bridges, found)
  const config: ConfigInput = {
    ...importAccess(listeners, conf, reservedTopicsOf(bridges), found),
    bridges: bridges.length > 0 ? bridges : undefined,
    ...importSettings(conf.general, found),
  }
  const database = databaseOf(conf.general, dirname(file))
  reportUnused(conf, found)
  const findings = found.list()
  const header = [
    `Made from ${file} by \`hubctl init --from-mosquitto\`.`,
    ...findings.map((finding) => [placeOf(finding), finding.message].filter(Boolean).join(': ')),
  ]
  const yaml = dump(withoutUnset(config), { flowLevel: 4, noRefs: true, lineWidth: -1 })
  const text = `${header.map((line) => `# ${printable(line)}\n`).join('')}${yaml}`
  return { text, findings, complete: findings.every(({ severity }) => severity !== 'error'), database, localIds }
}

function reportUnused({ listeners, shared, general }: MosquittoConf, findings: Findings): void {
  for (const plugin of [shared, ...listeners].flatMap(({ plugins }) => plugins)) {
    const name = nameOf(plugin)
    if (!NO_ACCESS_PLUGIN.test(name)) continue
    if (!name.includes('persist')) findings.changed(plugin.at, `hubctl does not do what ${name} did`)
    else
      findings.changed(
        plugin.at,
        `the sessions and messages that ${name} stored are not imported`,
        'While Mosquitto runs, `hubctl retained import --url` copies the retained messages.',
      )
  }
  for (const name of general.unread()) findings.needless(name)
}

/** Drops undefined values, and the sections that have no other. */
function withoutUnset(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutUnset)
  if (typeof value !== 'object' || value === null) return value
  const entries = Object.entries(value).map(([key, item]) => [key, withoutUnset(item)])
  const set = entries.filter(([, item]) => item !== undefined)
  return set.length > 0 ? Object.fromEntries(set) : undefined
}
