import type { Lease } from '../membership/lease.js'
import type { LocalCopies } from '../platform/local-copies.js'
import type { IdleCopies } from '../replication/idle-copies.js'
import { ReplicatedStore } from '../replication/replicated-store.js'
import { IncompleteLog, type StoreLog } from '../replication/store-log.js'

/** What may be taken over: this node's copy alone; the better of that and the log; or the same, even if it is behind. */
export type TakeoverSource = 'copy' | 'best' | 'whatever is left'

export interface TakenStore {
  rows: ReplicatedStore
  /** Its name for `LocalCopies`. */
  folder: string
  /** How many commits it had. */
  commits: number
  /** The copy had commits that NATS had confirmed, and then lost. */
  repaired: boolean
}

/** Shuts a store's last writer out, and loads the store. Throws IncompleteLog if there is no source that will do. */
export async function takeStore(
  log: StoreLog,
  lease: Lease,
  source: TakeoverSource,
  idle: IdleCopies,
  copies: LocalCopies,
): Promise<TakenStore> {
  const { store, runner, offered = 0 } = lease.record
  await log.fence()
  const copy = idle.of(store)
  // One with no generation has no label, so nothing says how far it had come.
  const fits = copy !== undefined && copy.generation !== 0 && copy.commits >= Math.max(log.commits, offered)
  const used = source === 'copy' || fits ? copy : undefined
  if (used === undefined && (source === 'copy' || (source === 'best' && log.commits < offered)))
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
