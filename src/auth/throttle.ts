import { createHash } from 'node:crypto'
import { BoundedCache } from '../pacing/bounded-cache.js'
import type { Visitor } from './access.js'
import { plainAddress } from './addresses.js'

export const FREE_FAILURES = 5
/** How many user names may fail from one address before all its unknown clients wait. */
export const FREE_USERS = 20
export const MAX_DELAY_MS = 2000
export const FORGET_AFTER_MS = 60_000
const FIRST_DELAY_MS = 125

/** Names may be long, so only digests of them are kept. */
const digestOf = (...names: string[]): string => createHash('sha1').update(names.join('\0')).digest('base64')

/** From the narrowest to the widest: one client, all clients with its user name, and all at its address. */
function keysOf({ address, username = '', clientId = '' }: Visitor): [client: string, user: string, address: string] {
  const plain = plainAddress(address)
  return [digestOf(plain, username, clientId), digestOf(plain, username), plain]
}

/**
 * Computes how long a login must wait after failures. Many devices may share an address, and a user name too, so a
 * client that keeps failing slows only itself. A guesser who changes client ids slows that user name at that address,
 * and one who changes user names slows the address. Those two spare the clients that have logged in from there before.
 */
export class LoginThrottle {
  private readonly failures = new BoundedCache<string, { count: number; last: number }>()
  private readonly proven = new BoundedCache<string, true>()

  constructor(private readonly now: () => number = () => performance.now()) {}

  delayFor(visitor: Visitor): number {
    const [client, user, address] = keysOf(visitor)
    const shared = this.proven.get(client)
      ? -1
      : Math.max(this.countOf(user) - FREE_FAILURES, this.countOf(address) - FREE_USERS)
    const excess = Math.max(this.countOf(client) - FREE_FAILURES, shared)
    return excess < 0 ? 0 : Math.min(FIRST_DELAY_MS * 2 ** excess, MAX_DELAY_MS)
  }

  /** A wider count grows only when the narrower one is new, so it counts client ids, or user names. */
  failed(visitor: Visitor): void {
    for (const key of keysOf(visitor)) {
      const count = this.countOf(key) + 1
      this.failures.set(key, { count, last: this.now() })
      if (count > 1) return
    }
  }

  succeeded(visitor: Visitor): void {
    this.proven.set(keysOf(visitor)[0], true)
  }

  private countOf(key: string): number {
    const failures = this.failures.get(key)
    return failures && this.now() - failures.last < FORGET_AFTER_MS ? failures.count : 0
  }
}
