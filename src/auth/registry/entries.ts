// The registry holds what operators change while the broker runs: users and bans. Entries are stored and sent as JSON.
import { crc32 } from 'node:zlib'

interface Versioned {
  name: string
  /** When it was changed, on the wall clock, but always above the version that it replaces. */
  version: number
}

/** A removed user keeps an entry with no `hash`, so that an older copy cannot bring the user back. */
export interface UserEntry extends Versioned {
  kind: 'user'
  hash?: string
  role?: string
  /** The version that set `hash`. A client that logged in with another must log in again. */
  passwordSetAt?: number
}

export const BAN_TARGETS = ['client', 'user', 'address'] as const
export type BanTarget = (typeof BAN_TARGETS)[number]

/** `name` is a client id, a user name, or a range as `canonicalRange` writes it. */
export interface BanEntry extends Versioned {
  kind: `${BanTarget}-ban`
  reason?: string
  /** On the wall clock. 0 for a ban that was lifted. */
  until?: number
}

export type Entry = UserEntry | BanEntry

/** An ended ban is remembered for this long, so that a node that was away learns that it ended. */
const ENDED_BAN_MS = 30 * 86_400_000

const PARTITIONS = 1024

export const keyOf = ({ kind, name }: Pick<Entry, 'kind' | 'name'>): string => `${kind} ${name}`

export const targetOf = ({ kind }: BanEntry): BanTarget => kind.slice(0, -'-ban'.length) as BanTarget

export const isInForce = ({ until = Number.POSITIVE_INFINITY }: BanEntry, now: number): boolean => now < until

export const isObsolete = (entry: Entry, now: number): boolean =>
  entry.kind !== 'user' && !isInForce(entry, now - ENDED_BAN_MS) && entry.version < now - ENDED_BAN_MS

/** Every node picks the same one of two entries for a name, in whatever order it meets them. */
export function supersedes(entry: Entry, other: Entry | undefined): boolean {
  if (other === undefined || entry.version !== other.version) return entry.version > (other?.version ?? -1)
  return JSON.stringify(entry) > JSON.stringify(other)
}

/** A cluster keeps each partition in one message, so a batch of changes is cheapest if it touches few. */
export const partitionOf = (entry: Pick<Entry, 'kind' | 'name'>): number => crc32(keyOf(entry)) % PARTITIONS
