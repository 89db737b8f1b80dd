import { existsSync, readdirSync } from 'node:fs'
import { readFile, rename, rm, stat } from 'node:fs/promises'
import { dirname } from 'node:path'
import { createAccess } from '../../../auth/rules.js'
import { Broker, restore } from '../../../broker/index.js'
import type { Config } from '../../../config/config.js'
import type { Diagnostic } from '../../../config/diagnostic.js'
import { systemCause } from '../../../config/formats/text-file.js'
import { type Database, readDatabase } from '../../../config/mosquitto/database/database.js'
import { SYSTEM_CLOCK } from '../../../pacing/system-clock.js'
import { flush } from '../../../store/folder.js'
import { openStore } from '../../../store/lmdb-store.js'
import { andMore, isoTime } from '../../../text/phrases.js'
import { UserError } from '../../../text/user-error.js'
import { plural } from '../../layout/format.js'
import { type BridgeSessions, DatabaseLoader, type Loaded } from './load-database.js'

export interface DataImport extends Omit<Loaded, 'ownerless' | 'refused'> {
  file: string
  /** When Mosquitto wrote it. */
  savedAt: string
  dir: string
  /** An error means that something was left out. */
  findings: Diagnostic[]
}

/**
 * Makes the config's data folder from mosquitto.db, which it only reads. The folder appears whole or not at all.
 * `localIds` has each bridge's `local_clientid`, where that was set.
 */
export async function importData(
  file: string,
  config: Config,
  localIds: Record<string, string> = {},
): Promise<DataImport> {
  const { dir } = config.storage
  if (existsSync(dir) && readdirSync(dir).length > 0) {
    const fix = 'To import afresh, move that folder away.'
    throw new UserError(`${file} was not imported, because ${dir} holds data already`, fix)
  }
  const { database, savedAt } = await read(file)
  const bridges: BridgeSessions = new Map(
    config.bridges.map((bridge) => [localIds[bridge.name] ?? `local.${bridge.clientId}`, bridge]),
  )
  const { ownerless, refused, ...counts } = await fill(dir, config, (broker, access) =>
    new DatabaseLoader(broker, access, bridges, savedAt).load(database),
  )
  const { faults, faultCount } = database
  const leftOut = [
    ...faults,
    ...(faultCount > faults.length ? [`${plural(faultCount - faults.length, 'more record')} could not be read`] : []),
    ...Object.entries(refused).map(([why, count]) => `${plural(count, 'message')} could not be kept: ${why}`),
  ]
  const findings = leftOut.map((message): Diagnostic => ({ severity: 'error', file, message }))
  if (ownerless.length > 0) {
    const message = `the users of these sessions are not in the config: ${andMore(ownerless.slice(0, 5), ownerless.length)}`
    findings.push({
      severity: 'warning',
      file,
      message,
      fix: 'They keep their messages, and get no new ones until you add the users.',
    })
  }
  return { file, savedAt: isoTime(savedAt), dir, ...counts, findings }
}

async function read(file: string): Promise<{ database: Database; savedAt: number }> {
  try {
    return { database: readDatabase(await readFile(file)), savedAt: (await stat(file)).mtimeMs }
  } catch (error) {
    if (error instanceof UserError) throw new UserError(`Cannot import ${file}: ${error.message}`)
    throw new UserError(`Cannot read ${file}: ${systemCause(error)}`, 'Run this as a user who may read it.')
  }
}

async function fill(
  dir: string,
  config: Config,
  load: (broker: Broker, access: ReturnType<typeof createAccess>) => Promise<Loaded>,
): Promise<Loaded> {
  const partial = `${dir}.partial`
  await rm(partial, { recursive: true, force: true })
  const store = await openStore(partial)
  try {
    const access = createAccess(config)
    const broker = new Broker(config, access, store, SYSTEM_CLOCK)
    const loaded = await restore(broker)
      .then(() => load(broker, access))
      .finally(() => {
        broker.halt()
        return store.close()
      })
    await rename(partial, dir)
    await flush(dirname(dir))
    return loaded
  } finally {
    await rm(partial, { recursive: true, force: true })
  }
}
