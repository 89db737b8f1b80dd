import { z } from 'zod'
import { fastHash, generatePassword, hashPassword, knownHash, type StoredPassword } from '../../../auth/password.js'
import type { Entry, UserEntry } from '../../../auth/registry/entries.js'
import { entryBytes } from '../../../auth/registry/registry.js'
import { Slices } from '../../../pacing/slices.js'
import { hashImported, IMPORT_BATCH, userNameFault } from '../../../registry/imported-users.js'
import { andMore, isoTime } from '../../../text/phrases.js'
import { UserError } from '../../../text/user-error.js'
import { fromSharedCopy } from '../../cluster/relay.js'
import type { ApiContext } from '../../context.js'
import { checkedText } from '../../fields.js'
import { listing, only } from '../../listing.js'
import { operation } from '../../operation.js'
import { ApiError, notFound } from '../../protocol.js'
import { type Changed, changeRegistry, nextVersion } from './change.js'

export interface UserRow {
  username: string
  role?: string
  /** The kind of hash that is kept of its password. */
  hashKind?: StoredPassword['kind']
  passwordSetAt: string
}

export interface ChangedUser extends UserRow, Changed {
  /** Only if hubctl made it. It cannot be shown again. */
  password?: string
  /** False if the user may log in, but may use no topic. */
  hasPermits: boolean
}

export interface ImportResult extends Changed {
  added: number
  replaced: number
  unchanged: number
  /** The passwords that hubctl made. */
  passwords: { username: string; password: string }[]
  /** The memory that these users take, and how much of `limits.state` was free for them. */
  bytes: number
  roomBytes: number
}

const username = checkedText(userNameFault)
const role = z.string().describe("One of the config's roles.")
const secret = {
  password: z.string().min(1).max(65_535).optional().describe('With neither this nor `hash`, hubctl makes a password.'),
  hash: z.string().optional().describe('A hash of any kind that a principal may have.'),
}
const newUser = z.strictObject({ username, role: role.optional(), ...secret })
type NewUser = z.output<typeof newUser>

const rowOf = ({ name, role, hash = '', passwordSetAt = 0 }: UserEntry): UserRow => ({
  username: name,
  role,
  hashKind: knownHash(hash)?.kind,
  passwordSetAt: isoTime(passwordSetAt),
})

function describe({ access }: ApiContext, user: UserEntry, changed: Changed, password?: string): ChangedUser {
  return { ...rowOf(user), password, hasPermits: access.hasPermits(user.name), ...changed }
}

const exists = (name: string): ApiError =>
  new ApiError(
    409,
    `There is already a user ${name}`,
    'Use `hubctl users passwd` or `set-role`, or import with --replace.',
  )

function refuseExisting(old: Entry): void {
  if (old.kind === 'user' && old.hash !== undefined) throw exists(old.name)
}

function refusePrincipal({ access }: ApiContext, name: string): void {
  if (access.isPrincipal(name))
    throw new ApiError(409, `${name} is a principal of the config`, 'Change it in the config, and reload.')
}

function requireUser(context: ApiContext, name: string): UserEntry {
  const user = context.access.registry.user(name)
  if (user !== undefined) return user
  refusePrincipal(context, name)
  throw notFound(`There is no user ${name}`, 'Names are case-sensitive; `hubctl users list` shows them.')
}

function requireRole({ config }: ApiContext, name: string | undefined): void {
  if (name === undefined || Object.hasOwn(config.roles, name)) return
  const known = Object.keys(config.roles)
  const fix =
    known.length > 0 ? `The roles are ${andMore(known.slice(0, 10), known.length)}.` : 'Add it under roles, and reload.'
  throw new UserError(`The config has no role ${name}`, fix)
}

function requireRoom({ broker }: ApiContext, bytes: number): void {
  if (bytes > 0 && bytes > broker.memory.registry.room)
    throw new UserError('There is no memory for more users (limits.state)', 'Raise limits.state.')
  const { shortage } = broker.journal
  if (bytes > 0 && shortage !== undefined) throw new UserError(`No user can be stored: ${shortage}`)
}

/** The hash to keep, and the password if it had to be made. */
async function secretOf(
  { username, password, hash }: NewUser,
  hashOf: (password: string) => Promise<string>,
): Promise<{ hash: string; made?: string }> {
  if (password !== undefined && hash !== undefined)
    throw new ApiError(400, `Give ${username} a password or a hash, not both`)
  if (hash !== undefined && !knownHash(hash))
    throw new ApiError(400, `The hash of ${username} is damaged, or of a kind that hubctl cannot check`)
  if (password !== undefined || hash !== undefined) return { hash: hash ?? (await hashOf(password as string)) }
  const made = generatePassword()
  return { hash: fastHash(made), made }
}

function entryOf(context: ApiContext, name: string, hash: string, role: string | undefined): UserEntry {
  const version = nextVersion(context, { kind: 'user', name })
  const old = context.access.registry.user(name)
  return { kind: 'user', name, version, hash, role, passwordSetAt: old?.hash === hash ? old.passwordSetAt : version }
}

async function changeOne(
  context: ApiContext,
  decide: () => UserEntry,
  made?: string,
  check?: typeof refuseExisting,
): Promise<ChangedUser> {
  const entries: UserEntry[] = []
  const changed = await changeRegistry(context, () => (entries.push(decide()) ? entries : []), check)
  return describe(context, entries[0], changed, made)
}

const importInput = z.strictObject({
  users: z.array(newUser).max(IMPORT_BATCH),
  replace: z.boolean().default(false).describe('Replace users that exist. Otherwise one that differs is an error.'),
  dryRun: z.boolean().default(false).describe('Only check.'),
})

async function importUsers(
  context: ApiContext,
  { users, replace, dryRun }: z.output<typeof importInput>,
  signal: AbortSignal,
): Promise<ImportResult> {
  const slices = new Slices(signal)
  const secrets = new Map<string, { hash: string; made?: string }>()
  // A dry run hashes nothing.
  const standIn = fastHash('')
  for (const user of users) {
    if (secrets.has(user.username)) throw new ApiError(400, `${user.username} is in the list twice`)
    const secret = dryRun && user.hash === undefined ? { hash: standIn } : await secretOf(user, hashImported)
    secrets.set(user.username, secret)
    if (slices.due()) await slices.pause()
  }
  const result: ImportResult = { added: 0, replaced: 0, unchanged: 0, passwords: [], bytes: 0, roomBytes: 0 }
  const decide = async (): Promise<UserEntry[]> => {
    const entries: UserEntry[] = []
    await slices.each(users, ({ username, role }) => {
      const { hash, made } = secrets.get(username) as { hash: string; made?: string }
      const old = context.access.registry.user(username)
      refusePrincipal(context, username)
      requireRole(context, role)
      if (old?.hash === hash && old.role === (role ?? old.role)) return void result.unchanged++
      if (old && !replace) throw exists(username)
      const entry = entryOf(context, username, hash, role ?? old?.role)
      result[old ? 'replaced' : 'added']++
      result.bytes += entryBytes(entry) - (old ? entryBytes(old) : 0)
      if (made !== undefined && !dryRun) result.passwords.push({ username, password: made })
      entries.push(entry)
    })
    result.roomBytes = Math.max(0, context.broker.memory.registry.room)
    requireRoom(context, result.bytes)
    return dryRun ? [] : entries
  }
  const changed = await changeRegistry(context, decide, replace ? undefined : refuseExisting)
  return { ...result, ...changed }
}

export const users = {
  'users.list': listing({
    path: '/v1/users',
    summary: "The users that were added with this API. The config's principals are not among them",
    filters: { role: role.optional() },
    across: fromSharedCopy,
    items: ({ access }, { role }) => only(access.registry.users(), (user) => role === undefined || user.role === role),
    text: ({ name }) => name,
    sorts: {
      name: ({ name }) => name,
      role: ({ role = '' }) => role,
      newest: ({ passwordSetAt = 0 }) => passwordSetAt,
    },
    row: rowOf,
  }),

  'users.add': operation({
    method: 'POST',
    path: '/v1/users',
    summary: 'Add a user',
    input: newUser,
    async run(context, input): Promise<ChangedUser> {
      const { username, role } = input
      const { hash, made } = await secretOf(input, hashPassword)
      const decide = (): UserEntry => {
        refusePrincipal(context, username)
        if (context.access.registry.user(username)) throw exists(username)
        requireRole(context, role)
        const entry = entryOf(context, username, hash, role)
        requireRoom(context, entryBytes(entry))
        return entry
      }
      return changeOne(context, decide, made, refuseExisting)
    },
  }),

  'users.passwd': operation({
    method: 'POST',
    path: '/v1/users/{username}/password',
    summary: "Change a user's password, and disconnect its clients",
    input: z.strictObject({ username, ...secret }),
    async run(context, input): Promise<ChangedUser> {
      const { hash, made } = await secretOf(input, hashPassword)
      return changeOne(
        context,
        () => entryOf(context, input.username, hash, requireUser(context, input.username).role),
        made,
      )
    },
  }),

  'users.set-role': operation({
    method: 'POST',
    path: '/v1/users/{username}/role',
    summary: "Change a user's role. Its clients stay connected, with the new permits",
    input: z.strictObject({ username, role }),
    run: (context, { username, role }): Promise<ChangedUser> =>
      changeOne(context, () => {
        requireRole(context, role)
        return entryOf(context, username, requireUser(context, username).hash as string, role)
      }),
  }),

  'users.remove': operation({
    method: 'DELETE',
    path: '/v1/users/{username}',
    summary: 'Remove a user, and disconnect its clients',
    input: z.strictObject({ username }),
    async run(context, { username }): Promise<{ username: string } & Changed> {
      const changed = await changeRegistry(context, () => {
        const { kind, name } = requireUser(context, username)
        return [{ kind, name, version: nextVersion(context, { kind, name }) }]
      })
      return { username, ...changed }
    },
  }),

  'users.import': operation({
    method: 'POST',
    path: '/v1/users/import',
    summary: `Add up to ${IMPORT_BATCH} users at once. If one of them is refused, none is added`,
    input: importInput,
    run: importUsers,
  }),
}
