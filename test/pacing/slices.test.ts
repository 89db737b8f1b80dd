import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Slices } from '../../src/pacing/slices.js'

test('the sliced sort gives the start of what a stable sort gives', async () => {
  const lists = fc.record({ size: fc.nat(5000), count: fc.nat(6000), modulus: fc.integer({ min: 1, max: 9999 }) })
  const sameAsBuiltIn = fc.asyncProperty(lists, async ({ size, count, modulus }) => {
    const items = Array.from({ length: size }, (_, index) => ({ index, key: (index * 7919) % modulus }))
    const compare = (a, b) => a.key - b.key
    const order = (sorted) => sorted.map(({ index }) => index).join()
    expect(order(await new Slices().sort(items, compare, count))).toBe(order(items.toSorted(compare).slice(0, count)))
  })
  await fc.assert(sameAsBuiltIn, { seed: 1, numRuns: 40 })
})

test('endless work lets other events in, and ends once it is aborted', async () => {
  const aborter = new AbortController()
  setImmediate(() => aborter.abort(new Error('the reader left')))
  const endless = { [Symbol.iterator]: () => ({ next: () => ({ done: false, value: 0 }) }) }
  await expect(new Slices(aborter.signal).each(endless, () => {})).rejects.toThrow('the reader left')
})
