import { appendFileSync, statSync } from 'node:fs'
import { open, type RootDatabase, type RootDatabaseOptions } from 'lmdb'
import { PAGE_SIZE } from './pages/page-file.js'

export const FILE_MODE = 0o600
/** More than LMDB's table of readers needs. */
const LOCK_FILE_BYTES = 3 * PAGE_SIZE

export const lockFileOf = (path: string): string => `${path}-lock`

const OPTIONS = {
  noSubdir: true,
  pageSize: PAGE_SIZE,
  permissionsMode: FILE_MODE,
  // With overlappingSync a write resolves before its flush.
  overlappingSync: false,
  // A batch starts immediately, and lmdb creates no internal promise whose rejection we could not catch.
  eventTurnBatching: false,
  // lmdb saves only the parts of a retained free list that seem to have changed. When the list spans pages that goes
  // wrong, and a page ends up listed twice. So retain the list only while it fits in one page.
  maxFreeSpaceToRetain: 500,
}

export function openEnvironment(path: string, options: RootDatabaseOptions = {}): RootDatabase {
  // LMDB would create its lock file sparse and map it. On a full disk, the first write to that map raises SIGBUS.
  const missing = LOCK_FILE_BYTES - (statSync(lockFileOf(path), { throwIfNoEntry: false })?.size ?? 0)
  if (missing > 0) appendFileSync(lockFileOf(path), Buffer.alloc(missing), { mode: FILE_MODE })
  return open(path, { ...OPTIONS, ...options })
}
