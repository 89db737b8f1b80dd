import type { ApiClient } from '../../api/client/client.js'
import { spareThreads } from '../../auth/hashes/hash-threads.js'
import { fastHash, generatePassword, hashPassword } from '../../auth/password.js'
import { partitionOf } from '../../auth/registry/entries.js'
import { inParallel } from '../../pacing/in-parallel.js'
import { IMPORT_BATCH, looksRandom, randomLengths } from '../../registry/imported-users.js'
import { UserError } from '../../text/user-error.js'
import { withProgress } from '../command/progress.js'
import { formatBytes, formatCount, formatDuration, plural } from '../layout/format.js'
import type { FileUser } from './user-file.js'

/** About what one scrypt hash takes. */
const SLOW_HASH_MS = 100
const LONG_WAIT_MS = 5000

export interface ImportTotals {
  added: number
  replaced: number
  unchanged: number
  unanswered?: string[]
}

/** Gives each user that has no password a new one, and returns those. */
export function makePasswords(users: FileUser[]): { username: string; password: string }[] {
  return users.flatMap((user) => {
    if (user.hash !== undefined || user.password !== undefined) return []
    const password = generatePassword()
    user.hash = fastHash(password)
    return [{ username: user.username, password }]
  })
}

/** Hashes here, so that no password leaves this process and the broker's cores stay free for logins. */
export async function hashPasswords(users: FileUser[], allFast: boolean, tell: (text: string) => void): Promise<void> {
  const slow: FileUser[] = []
  const lengths = randomLengths(users.flatMap(({ password }) => password ?? []))
  for (const user of users) {
    if (user.password === undefined) continue
    if (allFast || lengths.has(user.password.length) || looksRandom(user.password)) user.hash = fastHash(user.password)
    else slow.push(user)
  }
  const threads = spareThreads()
  const wait = (slow.length * SLOW_HASH_MS) / threads
  if (wait > LONG_WAIT_MS) {
    tell(
      `${plural(slow.length, 'password')} may be easy to guess, and so get a slow hash. That takes about ${formatDuration(wait)}, now and`,
    )
    tell('when they all reconnect. If a machine made them, stop this and use --fast-hash.')
  }
  let done = 0
  await withProgress((show) =>
    inParallel(slow, threads, async (user) => {
      user.hash = await hashPassword(user.password as string)
      show(`Hashed ${formatCount(++done)} of ${plural(slow.length, 'password')}`)
    }),
  )
}

/** Sends the users' hashes, never their passwords. */
export function sendUsers(
  api: ApiClient,
  users: FileUser[],
  options: { replace: boolean; dryRun: boolean },
): Promise<ImportTotals> {
  const ordered = users
    .map(({ username, role, hash }) => ({
      user: { username, role, hash },
      partition: partitionOf({ kind: 'user', name: username }),
    }))
    .sort((one, other) => one.partition - other.partition)
  return withProgress(async (show) => {
    const totals: ImportTotals = { added: 0, replaced: 0, unchanged: 0 }
    let bytes = 0
    for (let at = 0; at < ordered.length; at += IMPORT_BATCH) {
      const batch = ordered.slice(at, at + IMPORT_BATCH).map(({ user }) => user)
      const result = await api.call('users.import', { users: batch, ...options }).catch((error: unknown) => {
        if (options.dryRun || !(error instanceof UserError)) throw error
        throw new UserError(`Stopped after ${plural(at, 'user')}: ${error.message}`, 'Import again with --replace.')
      })
      for (const count of ['added', 'replaced', 'unchanged'] as const) totals[count] += result[count]
      totals.unanswered = result.unanswered
      bytes += result.bytes
      if (options.dryRun && bytes > result.roomBytes)
        throw new UserError(
          `The users need more than the ${formatBytes(result.roomBytes)} of memory that is free (limits.state)`,
          'Raise limits.state.',
        )
      show(
        `${options.dryRun ? 'Checked' : 'Imported'} ${formatCount(at + batch.length)} of ${plural(ordered.length, 'user')}`,
      )
    }
    return totals
  })
}
