import type { Lease } from '../membership/lease.js'
import type { LocalCopies } from '../platform/local-copies.js'
import type { IdleCopies } from '../replication/idle-copies.js'
import { ReplicatedStore } from '../replication/replicated-store.js'
import { IncompleteLog, type StoreLog } from '../replication/store-log.js'

/**
 * Where a takeover may load the store from. `copy`: only this node's copy. `best`: the newer of that copy and the log.
 * `forced`: as `best`, even if another node has offered a newer copy.
 */
export type TakeoverSource = 'copy' | 'best' | 'forced'

export interface TakenStore {
  rows: ReplicatedStore
  /** The name of its local copy. */
  folder: string
  /** The store's commit count before the takeover. */
  commits: number
  /** The copy had commits that NATS had confirmed, and then lost. */
  repaired: boolean
}

/** Fences the store's last writer, and loads the store. Throws IncompleteLog if no allowed source is complete. */
export async function takeStore(
  log: StoreLog,
  lease: Lease,
  source: TakeoverSource,
  idle: IdleCopies,
  copies: LocalCopies,
): Promise<TakenStore> {
  const { store, runner, offered = 0, commits: reported = 0 } = lease.record
  await log.fence()
  const copy = idle.of(store)
  // A copy with no generation has no label, so its commit count is unknown.
  const isUpToDate = copy !== undefined && copy.generation !== 0 && copy.commits >= Math.max(log.commits, offered)
  const used = source === 'copy' || isUpToDate ? copy : undefined
  if (used === undefined && (source === 'copy' || (source === 'best' && log.commits < Math.max(offered, reported))))
    throw new IncompleteLog()
  const { commits } = used ?? log
  const repaired = used !== undefined && used.confirmed > log.commits
  const folder = used?.folder ?? runner
  if (used !== undefined) idle.take(used)
  let rows: ReplicatedStore | undefined
  try {
    if (repaired) lease.record = { ...lease.record, offered: used.confirmed }
    rows = new ReplicatedStore(log, await copies.open(folder), lease.record)
    await (used === undefined ? rows.loadFromLog() : rows.loadFromCopy(commits))
    return { rows, folder, commits, repaired }
  } catch (error) {
    await rows?.close()
    await idle.add(folder)
    throw error
  }
}
