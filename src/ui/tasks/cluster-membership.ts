import { existsSync } from 'node:fs'
import { Writable } from 'node:stream'
import { Flags } from '@oclif/core'
import { ApiClient } from '../../api/client/client.js'
import { findBroker } from '../../api/client/discovery.js'
import type { LeaveResult } from '../../api/operations/cluster-leave.js'
import { Registry } from '../../auth/registry/registry.js'
import type { Table } from '../../broker/ports/store.js'
import { countIdCollisions, writeSeed } from '../../cluster/backup/seed.js'
import { withBus } from '../../cluster/nats/direct-bus.js'
import { publishEntries } from '../../cluster/registry/registry-stream.js'
import { awaitHandover } from '../../cluster/takeover/await-takeover.js'
import type { Config } from '../../config/config.js'
import { findConfigFile, loadConfig } from '../../config/load.js'
import { loadEntries } from '../../registry/stored-entries.js'
import { checkStore } from '../../store/check.js'
import { membershipOf } from '../../store/node-folder.js'
import { Snapshot } from '../../store/pages/snapshot.js'
import { withReadOnlyStore } from '../../store/read-only.js'
import { UserError } from '../../text/user-error.js'
import { type LocalChoice, localIdentity } from '../command/local-broker.js'
import { settingsOf } from './cluster-backup.js'

export const localNodeFlags = {
  config: Flags.string({ char: 'c', helpValue: 'FILE', summary: "The node's config (default: the running broker's)" }),
  node: Flags.string({ helpValue: 'NAME', summary: 'Pick the running broker of this name' }),
  json: Flags.boolean({ summary: 'Print the result as JSON' }),
}

export interface RestoreResult {
  cluster: string
  sessions: number
  retained: number
  /** How many of its client ids and retained topics the cluster already had. */
  collisions: number
  /** False if no node is running. The first node to start then takes the sessions. */
  takenOver: boolean
}

export async function restoreCluster(choice: LocalChoice, dir: string): Promise<RestoreResult> {
  const { config } = loadConfig(findConfigFile(choice.config ?? (await localIdentity(choice))?.configFile))
  if (!existsSync(dir))
    throw new UserError(`There is no folder ${dir}`, 'Name one that `cluster backup` or `store backup` made.')
  if (await membershipOf(dir))
    throw new UserError(
      `${dir} is the data folder of a node, and no backup`,
      'Start the node on it, or name a folder from `cluster backup`.',
    )
  const { ok, problems, tables } = await checkStore(dir)
  if (!ok)
    throw new UserError(
      `${dir} is damaged: ${problems[0]}`,
      'Use another backup, or copy this one with `store backup --salvage`.',
    )
  return withBus(config, async (bus, signal) => {
    await bus.createStreams(signal)
    const seeded = await withReadOnlyStore(dir, async (file) => {
      const snapshot = await Snapshot.take(file)
      const source = { read: (table: Table) => snapshot.rows(table) }
      const registry = new Registry()
      await loadEntries(registry, source)
      await publishEntries(bus, registry.entries(), signal)
      const idCollisions = await countIdCollisions(bus, source, signal)
      const settings = { ...settingsOf(config), config: { ...config, name: 'backup' } }
      return { ...(await writeSeed(bus, source, settings, signal)), idCollisions }
    })
    let takenOver = true
    for (const store of seeded.stores) takenOver &&= await awaitHandover(bus, store, signal)
    const { sessions } = seeded
    const collisions = seeded.idCollisions + seeded.retainedCollisions
    return { cluster: config.cluster?.name as string, sessions, retained: tables.retained.rows, collisions, takenOver }
  })
}

export async function leave(choice: LocalChoice): Promise<LeaveResult> {
  // Not relayed through another node, because the leaving node could not send its answer back.
  if (await localIdentity(choice))
    return ((await findBroker(choice)) as ApiClient).at(undefined).call('cluster.leave', {})
  const { config } = loadConfig(findConfigFile(choice.config))
  const { dir } = config.storage
  const membership = await membershipOf(dir)
  if (membership === undefined)
    throw new UserError(`The broker of ${dir} is in no cluster`, "Give a node's config with --config FILE.")
  if (config.cluster === undefined)
    throw new UserError(
      'The config has no cluster key, so NATS cannot be reached',
      'Put the key back until the node has left.',
    )
  return leaveWhileStopped({
    ...config,
    listen: [],
    api: undefined,
    cluster: { ...config.cluster, name: membership.cluster ?? config.cluster.name },
  })
}

/** The node runs for a moment, with no listeners, because only a member can hand over what its folder holds. */
async function leaveWhileStopped(config: Config): Promise<LeaveResult> {
  const [{ Hub }, { createLog }] = await Promise.all([import('../../hub.js'), import('../../observe/log/log.js')])
  await withBus(config, async () => {})
  const noConsole = new Writable({ write: (_line, _encoding, done) => done() })
  const hub = await Hub.start(config, { log: createLog(config.logger, noConsole) })
  try {
    return await new ApiClient({ name: config.name, dial: () => hub.api.connect() }).call('cluster.leave', {})
  } finally {
    await hub.stop()
  }
}
