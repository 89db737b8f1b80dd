import { isoTime } from '../../../text/phrases.js'
import type { RecordedGap } from '../format/records.js'
import { Share } from './fair-share.js'

/** Senders beyond this many share one line, so that saying what is missing stays within the budget too. */
const NAMED_SENDERS = 64

/** A gap, and the time at which it begins. */
export interface TimedGap {
  facts: RecordedGap
  wall: number
}

export const gapBetween = (reason: string, wall: number, until: number): TimedGap => ({
  facts: { type: 'gap', reason, until: isoTime(until) },
  wall,
})

/** The gaps for what these shares have missed, which is then forgotten. `unit` is the field that counts it. */
export function takeGaps(all: Iterable<Share>, reason: string, unit: 'count' | 'events'): TimedGap[] {
  const missing: Share[] = []
  for (const share of all) if (share.missing > 0) missing.push(share)
  const shares = missing.toSorted((one, other) => other.missing - one.missing)
  if (shares.length > NAMED_SENDERS) shares.push(merged(shares.splice(NAMED_SENDERS)))
  const gaps = shares.map((share) => {
    const gap = gapBetween(reason, share.firstMissingAt, share.lastMissingAt)
    Object.assign(gap.facts, share.who, { [unit]: share.missing })
    return gap
  })
  for (const share of missing) share.missing = 0
  return gaps
}

function merged(shares: Share[]): Share {
  const all = Object.assign(new Share({}), { firstMissingAt: Number.POSITIVE_INFINITY })
  for (const { missing, firstMissingAt, lastMissingAt } of shares) {
    all.missing += missing
    all.firstMissingAt = Math.min(all.firstMissingAt, firstMissingAt)
    all.lastMissingAt = Math.max(all.lastMissingAt, lastMissingAt)
  }
  return all
}
