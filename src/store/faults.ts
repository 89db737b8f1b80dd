import { dirname } from 'node:path'
import { getSystemErrorName } from 'node:util'
import { NoRoom } from '../broker/ports/store.js'
import { messageOf, UserError } from '../text/user-error.js'

export const START_EMPTY = 'To start empty, move the whole folder away.'

export const damageFix = (file: string): string =>
  `Restore a backup, or save what is readable with \`hubctl store backup NEW --salvage --dir ${dirname(file)}\` ` +
  `and set storage.dir to NEW. ${START_EMPTY}`

/** The store file does not hold what was written to it. */
export class Damage extends UserError {
  constructor(
    file: string,
    readonly detail: string,
  ) {
    super(`The store ${file} is damaged: ${detail}`, damageFix(file))
  }
}

/** Throws to stop at the first damage, or returns to continue without the damaged part. */
export type OnDamage = (damage: Damage) => void

export const throwDamage: OnDamage = (damage) => {
  throw damage
}

export function reportDamage(error: unknown, onDamage: OnDamage): void {
  if (!(error instanceof Damage)) throw error
  onDamage(error)
}

export const diskFull = (dir: string): UserError =>
  new NoRoom(`The disk that holds ${dir} is too full`, 'Free some space on it, or use a folder on a larger disk.')

/** Node's errors have names. LMDB's have numbers: a positive errno, or a negative code of its own. */
function systemErrorName(error: unknown): string | undefined {
  const { code } = error as { code?: string | number }
  if (typeof code !== 'number') return code
  return code > 0 ? getSystemErrorName(-code) : 'MDB'
}

/**
 * Turns a system or LMDB error into a UserError with its cause and a fix. Other errors are bugs, and pass unchanged.
 */
export function explain(error: unknown, dir: string): unknown {
  if (error instanceof UserError) return error
  const fault = (cause: string, fix: string): UserError => new UserError(`Cannot use ${dir}: ${cause}`, fix)
  const noRoom = (cause: string, fix: string): UserError => new NoRoom(`Cannot use ${dir}: ${cause}`, fix)
  switch (systemErrorName(error)) {
    case undefined:
      return error
    case 'ENOSPC':
      return diskFull(dir)
    case 'EDQUOT':
      return noRoom('the disk quota is used up', 'Free some space, or raise the quota.')
    case 'EFBIG':
      return noRoom('the store has reached the limit on file size', 'Raise `ulimit -f`, or use another file system.')
    case 'EACCES':
    case 'EPERM':
      return fault('permission denied', 'Give the folder and its files to this user, or use another folder.')
    case 'EMFILE':
    case 'ENFILE':
      return fault('out of file descriptors', 'Raise the limit: `ulimit -n`, or LimitNOFILE in systemd.')
    case 'EROFS':
      return fault('its file system is read-only', 'Mount it for writing, or use another folder.')
    case 'EEXIST':
    case 'ENOTDIR':
      return fault('a file is where a folder should be', 'Move the file away, or use another folder.')
    case 'EIO':
      // LMDB reports a write that was cut short as EIO too.
      return noRoom(
        'a read or write did not complete',
        'Check the free space, the quota and `ulimit -f`, then the system log for a failing disk.',
      )
    default:
      return fault(messageOf(error), `Check the disk, and run \`hubctl store check --dir ${dir}\`.`)
  }
}

export async function explaining<T>(dir: string, work: () => Promise<T>): Promise<T> {
  try {
    return await work()
  } catch (error) {
    throw explain(error, dir)
  }
}
