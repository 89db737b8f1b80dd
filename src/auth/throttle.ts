import { plainAddress } from './addresses.js'

export const FREE_FAILURES = 5
export const MAX_DELAY_MS = 2000
export const FORGET_AFTER_MS = 60_000
const FIRST_DELAY_MS = 125
const ADDRESSES_A_GENERATION = 10_000

interface Failures {
  count: number
  last: number
}

/** Counts failed logins by address, and says how long the next attempt from there must wait. */
export class Throttle {
  // Two generations bound the memory without a sweep.
  private recent = new Map<string, Failures>()
  private older = new Map<string, Failures>()

  constructor(private readonly now: () => number = () => performance.now()) {}

  delayFor(address: string): number {
    const excess = this.countOf(plainAddress(address)) - FREE_FAILURES
    return excess < 0 ? 0 : Math.min(FIRST_DELAY_MS * 2 ** excess, MAX_DELAY_MS)
  }

  failed(reported: string): void {
    const address = plainAddress(reported)
    this.recent.set(address, { count: this.countOf(address) + 1, last: this.now() })
    if (this.recent.size < ADDRESSES_A_GENERATION) return
    this.older = this.recent
    this.recent = new Map()
  }

  private countOf(address: string): number {
    const failures = this.recent.get(address) ?? this.older.get(address)
    return failures && this.now() - failures.last < FORGET_AFTER_MS ? failures.count : 0
  }
}
