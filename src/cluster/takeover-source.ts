import type { IdleCopies } from './idle-copies.js'
import type { LocalCopies } from './local-copies.js'
import { ReplicatedStore } from './replicated-store.js'
import type { Seat } from './seat.js'
import { IncompleteLog, type StoreLog } from './store-log.js'

/** What may be taken over: this node's copy alone; the better of that and the log; or the same, even if it is behind. */
export type Source = 'copy' | 'best' | 'whatever is left'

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
  seat: Seat,
  source: Source,
  idle: IdleCopies,
  copies: LocalCopies,
): Promise<TakenStore> {
  const { store, runner, offered = 0 } = seat.record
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
    if (repaired) seat.record = { ...seat.record, offered: used.confirmed }
    rows = new ReplicatedStore(log, await copies.open(folder), seat.record)
    await (used === undefined ? rows.loadFromLog() : rows.loadFromCopy(commits))
    return { rows, folder, commits, repaired }
  } catch (error) {
    await rows?.close()
    await idle.add(folder)
    throw error
  }
}
