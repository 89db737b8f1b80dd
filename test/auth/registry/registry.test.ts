import fc from 'fast-check'
import { expect, test } from 'vitest'
import { plainAddress, rangeTest } from '../../../src/auth/addresses.js'
import { canonicalRange } from '../../../src/auth/registry/ranges.js'
import { Registry } from '../../../src/auth/registry/registry.js'

test.each([
  ['10.1.2.3', '10.1.2.3/32'],
  ['10.1.2.3/9', '10.0.0.0/9'],
  ['::ffff:10.1.2.3/120', '10.1.2.0/24'],
  ['FD00:0:0:1::9/64', 'fd00:0:0:1::/64'],
  ['64:ff9b::10.0.0.1', '64:ff9b::a00:1/128'],
])('%s is the range %s', (written, range) => {
  expect(canonicalRange(written)).toBe(range)
})

test('a banned range covers the addresses that a from list would', () => {
  const near = (groups, most, join) =>
    fc.array(fc.constantFrom(0, 1, most >> 1, most - 1), { minLength: groups, maxLength: groups }).map(join)
  const v4 = near(4, 255, (groups) => groups.join('.'))
  const v6 = near(8, 0xffff, (groups) => groups.map((group) => group.toString(16)).join(':'))
  const range = fc.oneof(fc.tuple(v4, fc.nat(32)), fc.tuple(v6, fc.nat(128))).map((parts) => parts.join('/'))
  const agrees = fc.property(fc.array(range, { minLength: 1, maxLength: 4 }), fc.oneof(v4, v6), (ranges, address) => {
    const registry = new Registry()
    for (const each of ranges) registry.merge({ kind: 'address-ban', name: canonicalRange(each), version: 1 })
    return (registry.banOn({ address: plainAddress(address) }, 0) !== undefined) === rangeTest(ranges)(address)
  })
  fc.assert(agrees, { seed: 1, numRuns: 2000 })
})

test('nodes that meet the same entries in any order end up the same', () => {
  const entry = fc.record({
    kind: fc.constant('user'),
    name: fc.constantFrom('a', 'b'),
    version: fc.nat(3),
    hash: fc.constantFrom('x', 'y', undefined),
  })
  const after = (entries) => {
    const registry = new Registry()
    for (const each of entries) registry.merge(each)
    return [registry.bytes, ...['a', 'b'].map((name) => registry.find({ kind: 'user', name }))]
  }
  fc.assert(
    fc.property(fc.array(entry), (entries) => void expect(after(entries)).toEqual(after(entries.toReversed()))),
    { seed: 1 },
  )
})
