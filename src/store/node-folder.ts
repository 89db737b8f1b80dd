import { existsSync, readdirSync } from 'node:fs'
import { join } from 'node:path'
import { Snapshot } from './snapshot.js'
import { visit } from './visit.js'

/** Where a node of a cluster keeps its stores. The data folder's own store is then empty. */
export const clusterFolder = (dir: string): string => join(dir, 'cluster')

/** The data folders within a node's own, none for a broker that runs alone. */
export function nodeStores(dir: string): string[] {
  const folder = clusterFolder(dir)
  const all = existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : []
  return all.filter((each) => existsSync(join(each, 'store.mdb')))
}

/** The name of the cluster that the data folder's broker has joined, and not left. */
export async function joinedCluster(dir: string): Promise<string | undefined> {
  const state = join(clusterFolder(dir), 'node')
  if (!nodeStores(dir).includes(state)) return undefined
  return visit(state, async (file) => {
    const { value: rows } = await (await Snapshot.take(file)).rows('sessions').next()
    const { cluster, generation } = rows?.[0].key === 0 ? JSON.parse(rows[0].value.toString()) : ({} as never)
    return generation === undefined ? undefined : cluster
  })
}
