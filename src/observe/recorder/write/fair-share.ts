import type { ClientRef } from '../../trace/lines.js'

/** A sender may take this many times what it leaves to the others. */
const GREED = 8
/** A sender's first few records of a period may overdraw the budget, by this many seconds' worth. */
const QUIET_RECORDS = 4
const OVERDRAFT_SECONDS = 1
/** Above this multiple of the rate, a sample is all that can be kept. A smaller one leaves more time for the traffic. */
const FLOOD = 1.25
const SHARE_IN_FLOOD = 1 / 3

export interface Budget {
  perSecond: number
  burst: number
}

/** What one sender has had in the current period, and what was left out. */
export class Share {
  records = 0
  bytes = 0
  missing = 0
  /** Not 0: a field that changes from an integer to a float makes V8 compile the fast path again. */
  firstMissingAt = Number.MIN_VALUE
  lastMissingAt = Number.MIN_VALUE

  constructor(readonly who: ClientRef & { filter?: string }) {}

  miss(wall: number, count = 1): void {
    if (this.missing === 0) this.firstMissingAt = wall
    this.missing += count
    this.lastMissingAt = wall
  }
}

/**
 * Two token buckets, of records and of bytes on disk, shared between senders by a dynamic threshold: the emptier they
 * are, the less each sender may take in one period. So the busiest are thinned first, and leave room for the quiet.
 */
export class FairShare {
  readonly shares = new Map<string, Share>()
  private last: Share | undefined = undefined
  private lastKey = ''
  /** The records since the last refill: those that were left out, which the caller adds, and those charged. */
  missed = 0
  private charged = 0
  /** These three start as floats, for the same reason as the times of a `Share`. */
  private records = Number.MIN_VALUE
  private diskBytes = Number.MIN_VALUE
  /** The expected bytes on disk for each byte that is charged. */
  private ratio = Number.MIN_VALUE

  constructor(
    private readonly recordBudget: Budget,
    private readonly diskBudget: Budget,
  ) {
    this.records = recordBudget.burst
    this.diskBytes = diskBudget.burst
    this.ratio = 1
  }

  shareOf(key: string, who: ClientRef): Share {
    if (this.last === undefined || key !== this.lastKey) {
      this.last = this.shares.get(key) ?? this.add(key, who)
      this.lastKey = key
    }
    return this.last
  }

  endPeriod(): void {
    this.shares.clear()
    this.last = undefined
  }

  admits({ records, bytes, missing }: Share): boolean {
    if (missing > 0) return false
    if (records < GREED * this.records && bytes * this.ratio < GREED * this.diskBytes) return true
    return (
      records < QUIET_RECORDS &&
      this.records > -OVERDRAFT_SECONDS * this.recordBudget.perSecond &&
      this.diskBytes > -OVERDRAFT_SECONDS * this.diskBudget.perSecond
    )
  }

  /** For one record. */
  charge(share: Share, bytes: number): void {
    share.records++
    share.bytes += bytes
    this.records--
    this.charged++
    this.chargeBytes(bytes)
  }

  chargeBytes(bytes: number): void {
    this.diskBytes -= bytes * this.ratio
  }

  refill(seconds: number, ratio: number): void {
    const { recordBudget, diskBudget } = this
    const due = seconds * recordBudget.perSecond
    const flooded = this.missed > 0 && this.missed + this.charged > FLOOD * due
    this.missed = this.charged = 0
    this.records = Math.min(recordBudget.burst, this.records + (flooded ? SHARE_IN_FLOOD * due : due))
    this.diskBytes = Math.min(diskBudget.burst, this.diskBytes + seconds * diskBudget.perSecond)
    this.ratio = ratio
  }

  private add(key: string, { clientId, username, address }: ClientRef): Share {
    const share = new Share({ clientId, username, address })
    this.shares.set(key, share)
    return share
  }
}
