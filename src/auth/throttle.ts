import { BoundedCache } from '../pacing/bounded-cache.js'
import { plainAddress } from './addresses.js'

export const FREE_FAILURES = 5
export const MAX_DELAY_MS = 2000
export const FORGET_AFTER_MS = 60_000
const FIRST_DELAY_MS = 125

/** Counts failed logins by address, and computes how long the next attempt from an address must wait. */
export class LoginThrottle {
  private readonly failures = new BoundedCache<string, { count: number; last: number }>()

  constructor(private readonly now: () => number = () => performance.now()) {}

  delayFor(address: string): number {
    const excess = this.countOf(plainAddress(address)) - FREE_FAILURES
    return excess < 0 ? 0 : Math.min(FIRST_DELAY_MS * 2 ** excess, MAX_DELAY_MS)
  }

  failed(reported: string): void {
    const address = plainAddress(reported)
    this.failures.set(address, { count: this.countOf(address) + 1, last: this.now() })
  }

  private countOf(address: string): number {
    const failures = this.failures.get(address)
    return failures && this.now() - failures.last < FORGET_AFTER_MS ? failures.count : 0
  }
}
