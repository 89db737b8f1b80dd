import fc from 'fast-check'

export const SEEDED = { seed: 1, numRuns: 100 }

/** Random lists of `[name, index, value]`, to apply to both a data structure and a plain model of it. */
export const steps = (...names) =>
  fc.array(fc.tuple(fc.constantFrom(...names), fc.nat(40), fc.nat(100)), { maxLength: 300, size: 'max' })
