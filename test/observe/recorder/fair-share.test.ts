import { expect, test } from 'vitest'
import { FairShare } from '../../../src/observe/recorder/write/fair-share.js'

/** Offers each sender's records in turn, for one second. Returns how many of each were kept. */
function second(budget, offers, bytes = 0) {
  budget.refill(1, 1)
  const kept = offers.map((count, sender) => {
    const share = budget.shareOf(`${sender}`, {})
    for (let index = 0; index < count && budget.admits(share); index++) budget.charge(share, bytes)
    budget.missed += count - share.records
    return share.records
  })
  budget.endPeriod()
  return kept
}

const lastOf = (seconds, run) => Array.from({ length: seconds }, run).at(-1)

test('a flood is sampled beside a quiet sender, and the full rate returns after it', () => {
  const budget = new FairShare({ perSecond: 2100, burst: 6000 }, { perSecond: 1, burst: 1 })
  expect(lastOf(20, () => second(budget, [2000]))).toEqual([2000])
  const [sample, quiet] = lastOf(20, () => second(budget, [100_000, 20]))
  expect([Math.round(sample / 100), quiet]).toEqual([7, 20])
  expect(lastOf(5, () => second(budget, [2000]))).toEqual([2000])
})

test('over time no more bytes are kept than the budget, and the busiest sender bears it', () => {
  const budget = new FairShare({ perSecond: 1e6, burst: 1e6 }, { perSecond: 10_000, burst: 100_000 })
  const seconds = Array.from({ length: 100 }, () => second(budget, [1000, 2], 100))
  expect(seconds.every(([, quiet]) => quiet === 2)).toBe(true)
  expect(Math.round(seconds.flat().reduce((sum, count) => sum + 100 * count, 0) / 100_000)).toBe(11)
})
