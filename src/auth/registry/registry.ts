import { isIP } from 'node:net'
import { isoTime } from '../../text/phrases.js'
import type { Visitor } from '../access.js'
import { FAST_PREFIX, knownHash, type StoredPassword } from '../password.js'
import { type BanEntry, type Entry, isInForce, supersedes, targetOf, type UserEntry } from './entries.js'
import { rangeAround } from './ranges.js'

/** What an entry takes in the heap, apart from its text. */
const ENTRY_BYTES = 200

export const entryBytes = (entry: Entry): number =>
  ENTRY_BYTES + 2 * entry.name.length + ((entry.kind === 'user' ? entry.hash : entry.reason)?.length ?? 0)

/** An entry, and the key of its row in the store. */
export class RegistryRow {
  constructor(
    readonly key: number,
    public entry: Entry,
  ) {}

  get table(): 'users' | 'bans' {
    return this.entry.kind === 'user' ? 'users' : 'bans'
  }

  encode(): Buffer {
    return Buffer.from(JSON.stringify(this.entry))
  }
}

export function describeBan(ban: BanEntry): string {
  const until = ban.until === undefined ? '' : ` until ${isoTime(ban.until)}`
  return `${targetOf(ban)} ${ban.name} is banned${until}${ban.reason ? `: ${ban.reason}` : ''}`
}

/** The users and bans, in memory. It outlasts reloads of the config. */
export class Registry {
  /** The estimated memory of all entries. */
  bytes = 0
  /** The part of it that the bans take. */
  banBytes = 0
  /** The slowest password hash that a user has had since the start. */
  slowest: StoredPassword | undefined
  private readonly rows: Record<Entry['kind'], Map<string, RegistryRow>> = {
    user: new Map(),
    'client-ban': new Map(),
    'user-ban': new Map(),
    'address-ban': new Map(),
  }
  /** The prefix lengths of the banned ranges. An address is looked up once for each. */
  private readonly prefixes = { 4: new Set<number>(), 6: new Set<number>() }
  private lastKey = 0

  /** Stays true after the last user is removed. */
  get hasHadUsers(): boolean {
    return this.rows.user.size > 0
  }

  /** Also finds a removed user, or an ended ban. */
  find({ kind, name }: Pick<Entry, 'kind' | 'name'>): Entry | undefined {
    return this.rows[kind].get(name)?.entry
  }

  user(name: string): UserEntry | undefined {
    const user = this.rows.user.get(name)?.entry as UserEntry | undefined
    return user?.hash === undefined ? undefined : user
  }

  *users(): Generator<UserEntry> {
    for (const { entry } of this.rows.user.values()) if ((entry as UserEntry).hash) yield entry as UserEntry
  }

  /** Includes those that have ended. */
  *bans(): Generator<BanEntry> {
    for (const kind of ['client-ban', 'user-ban', 'address-ban'] as const)
      for (const { entry } of this.rows[kind].values()) yield entry as BanEntry
  }

  countAddressBans(now: number): number {
    let count = 0
    for (const { entry } of this.rows['address-ban'].values()) if (isInForce(entry as BanEntry, now)) count++
    return count
  }

  *entries(): Generator<Entry> {
    for (const rows of Object.values(this.rows)) for (const { entry } of rows.values()) yield entry
  }

  /** Takes the entry unless a newer one is known, and returns its row if it did. Pass `key` for a stored row. */
  merge(entry: Entry, key = this.lastKey + 1): RegistryRow | undefined {
    const old = this.rows[entry.kind].get(entry.name)
    if (!supersedes(entry, old?.entry)) return undefined
    this.count(entry, entryBytes(entry) - (old ? entryBytes(old.entry) : 0))
    const row = old ?? new RegistryRow(key, entry)
    row.entry = entry
    this.rows[entry.kind].set(entry.name, row)
    this.lastKey = Math.max(this.lastKey, row.key)
    if (entry.kind === 'address-ban')
      this.prefixes[entry.name.includes(':') ? 6 : 4].add(Number(entry.name.split('/')[1]))
    const hash =
      entry.kind === 'user' && entry.hash?.startsWith(FAST_PREFIX) === false ? knownHash(entry.hash) : undefined
    if (hash && hash.cost > (this.slowest?.cost ?? 0)) this.slowest = hash
    return row
  }

  /** Returns the row that the entry had. */
  forget(entry: Entry): RegistryRow | undefined {
    const row = this.rows[entry.kind].get(entry.name)
    if (row?.entry !== entry) return undefined
    this.rows[entry.kind].delete(entry.name)
    this.count(entry, -entryBytes(entry))
    return row
  }

  private count({ kind }: Entry, bytes: number): void {
    this.bytes += bytes
    if (kind !== 'user') this.banBytes += bytes
  }

  /** A ban in force that covers the visitor. */
  banOn({ clientId, username, address }: Visitor, now: number): BanEntry | undefined {
    const inForce = (kind: BanEntry['kind'], name: string | undefined): BanEntry | undefined => {
      const ban = name === undefined ? undefined : (this.find({ kind, name }) as BanEntry | undefined)
      return ban && isInForce(ban, now) ? ban : undefined
    }
    let ban = inForce('client-ban', clientId) ?? inForce('user-ban', username)
    if (this.rows['address-ban'].size === 0) return ban
    for (const bits of this.prefixes[isIP(address) as 4 | 6] ?? [])
      ban ??= inForce('address-ban', rangeAround(address, bits))
    return ban
  }
}
