import { existsSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { CLIENT_TABLES, type Row, type Table } from '../broker/ports/store.js'
import { UserError } from '../text/user-error.js'
import { throwDamage } from './faults.js'
import { withReadOnlyStore } from './read-only.js'
import { readContents } from './redo/recovery.js'

/** The store in which a node records its cluster: see `NodeState`. */
const NODE_STATE = 'node'

/** Where a node of a cluster keeps its stores. The data folder's own store is then empty. */
export const clusterFolder = (dir: string): string => join(dir, 'cluster')

/** The data folders within a node's own, none for a broker that runs alone. */
export function nodeStores(dir: string): string[] {
  const folder = clusterFolder(dir)
  const all = existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : []
  return all.filter((each) => existsSync(join(each, 'store.mdb')))
}

/** Nothing if the broker has not joined a cluster, or has left it. Older versions did not record the cluster's name. */
export async function membershipOf(dir: string): Promise<{ cluster?: string } | undefined> {
  if (!existsSync(clusterFolder(dir))) return undefined
  const state = join(clusterFolder(dir), NODE_STATE)
  // Without a record, only a store that was emptied tells a node from a broker that has run alone since.
  if (!nodeStores(dir).includes(state)) return (await firstRow(dir, CLIENT_TABLES)) === undefined ? {} : undefined
  const { cluster, generation } = JSON.parse((await firstRow(state, ['sessions']))?.value.toString() ?? '{}')
  return generation === undefined ? undefined : { cluster }
}

function firstRow(dir: string, tables: readonly Table[]): Promise<Row | undefined> {
  return withReadOnlyStore(dir, async (file, folder) => {
    const contents = await readContents(folder, file, throwDamage)
    for (const table of tables) for await (const [row] of contents.rows(table)) if (row !== undefined) return row
    return undefined
  })
}

/** A node's own store is empty, so a broker that started on it alone would seem to have lost everything. */
export async function refuseNodeFolder(dir: string): Promise<void> {
  const membership = await membershipOf(dir)
  if (membership === undefined) return
  const { cluster } = membership
  const fix = 'Put the key back. To run alone, then run `hubctl cluster leave` before you remove it.'
  throw new UserError(
    `The data folder ${dir} belongs to a node of ${cluster ? `the cluster "${cluster}"` : 'a cluster'}, but the config has no cluster key`,
    cluster ? fix : `${fix} If it left long ago, delete ${clusterFolder(dir)}.`,
  )
}
