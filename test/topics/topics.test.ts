import fc from 'fast-check'
import { expect, test } from 'vitest'
import { covers, filterFault, overlaps } from '../../src/topics/filter.js'
import { namesMatching } from '../../src/topics/names.js'
import { hashLevel, Topic, topicFault } from '../../src/topics/topic.js'
import { Trie } from '../../src/topics/trie.js'
import { matches } from './naive.js'

const SEEDED = { seed: 1, numRuns: 300 }

/** Levels with one hash, found anew because the hash is seeded anew in each process. */
function colliding() {
  const seen = new Map()
  for (let count = 1; ; count++) {
    const level = (Math.imul(count, 0x9e3779b1) >>> 0).toString(36)
    const other = seen.get(hashLevel(level))
    if (other !== undefined) return [other, level]
    seen.set(hashLevel(level), level)
  }
}

const path = (levels, maxLength) => fc.array(fc.constantFrom(...levels), { maxLength })
const named = (parts) => parts.map((levels) => levels.join('/')).filter((name) => name !== '')
const filtersOf = (levels) =>
  named(fc.tuple(path([...levels, '+', '+'], 3), path(['#'], 1)).map((parts) => parts.flat()))
const LEVELS = ['a', '', '$s', 'é', 'twelve bytes', 'twelve bytesé', 'twelve bytesè', ...colliding()]
const topic = named(path(LEVELS, 4))
const filter = filtersOf(LEVELS)

/** Adds and deletes names in a trie and in a set. */
function fill(added, deleted) {
  const trie = new Trie()
  for (const name of added) trie.ensure(name, () => name)
  const gone = [...deleted, ...added.filter((_, index) => index % 3 === 0)]
  for (const name of gone) trie.delete(name)
  return { trie, kept: [...new Set(added)].filter((name) => !gone.includes(name)).sort() }
}

const many = (name) => fc.array(name, { maxLength: 60, size: 'max' })

test('the trie finds what a naive matcher finds, and gives back every node', () => {
  const property = fc.property(many(filter), fc.array(filter), fc.array(topic), (added, deleted, topics) => {
    const { trie, kept } = fill(added, deleted)
    expect([trie.size, [...trie.values()].sort()]).toEqual([kept.length, kept])
    for (const name of topics)
      expect(trie.matching(Topic.of(name)).sort()).toEqual(kept.filter((one) => matches(one, name)))
    for (const name of kept) trie.delete(name)
    expect([trie.root.leaf, trie.bytes]).toEqual([true, 0])
  })
  fc.assert(property, SEEDED)
})

test('namesMatching finds what a naive matcher finds', () => {
  const property = fc.property(many(topic), fc.array(topic), filter, (added, deleted, filter) => {
    const { trie, kept } = fill(added, deleted)
    expect([...namesMatching(trie, filter)].filter(Boolean).sort()).toEqual(
      kept.filter((name) => matches(filter, name)),
    )
    for (const name of kept) expect(trie.get(Topic.of(name))).toBe(name)
  })
  fc.assert(property, SEEDED)
})

test('namesMatching finds each lasting name once, while others come and go', () => {
  const property = fc.property(many(topic), many(topic), (lasting, others) => {
    const { trie, kept } = fill(lasting, [])
    const passing = others.filter((name) => !kept.includes(name))
    const found = []
    for (const value of namesMatching(trie, '#')) {
      found.push(value)
      const name = passing[found.length]
      if (name !== undefined) trie.ensure(name, () => name)
      trie.delete(passing[found.length - 2] ?? 'none')
    }
    expect(found.filter((name) => kept.includes(name)).sort()).toEqual(kept.filter((name) => matches('#', name)))
  })
  fc.assert(property, SEEDED)
})

test('a trie that shrinks keeps its filters, their order, and the walks and nodes that are in use', () => {
  const nameOf = (index) => `site/${index % 3}/${index % 2 ? 'a long name of device ' : 'd'}${index}/+/#`
  const names = Array.from({ length: 6000 }, (_, index) => nameOf(index))
  const property = fc.property(fc.nat(1500), fc.integer({ min: 5, max: 50 }), (stepsBefore, keepEvery) => {
    const trie = new Trie()
    for (const name of names) trie.ensure(name, () => name)
    const all = [...trie.values()]
    const kept = new Set(names.filter((_, index) => index % keepEvery === 0))
    const nodes = all.map((name) => trie.node(name))
    const walk = trie.values()
    const before = Array.from({ length: stepsBefore }, () => walk.next().value)
    for (const name of names) if (!kept.has(name)) trie.delete(name)
    // These take the rows of the deleted ones.
    for (let index = 0; index < 500; index++) trie.set(`new/${index}`, 'new')

    const lasting = (list) => list.filter((name) => kept.has(name))
    expect([...walk].filter((name) => name !== 'new')).toEqual(lasting(all.slice(before.length)))
    expect(nodes.map(({ value }) => value)).toEqual(all.map((name) => (kept.has(name) ? name : undefined)))
    for (const name of names) expect(trie.matching(Topic.of(name.replace('+/#', 'x')))).toEqual(lasting([name]))
  })
  fc.assert(property, { ...SEEDED, numRuns: 5 })
})

test('a node gives its level as it was written, and is found by it', () => {
  const level = fc.string({ unit: fc.constantFrom('a', '0', 'é', 'ÿ', '\ufeff', '😀'), maxLength: 30, size: 'max' })
  const property = fc.property(fc.uniqueArray(level), (levels) => {
    const trie = new Trie()
    for (const each of levels) trie.set(`${each}/x`, each)
    expect(Array.from(trie.root.children(), (child) => child.level)).toEqual(levels)
    for (const each of levels) expect(trie.root.child(each).child('x').value).toBe(each)
  })
  fc.assert(property, SEEDED)
})

test('a trie holds filters that are longer or deeper than a client may send', () => {
  const trie = new Trie()
  const longest = 'a'.repeat(65_535)
  const filters = [
    longest,
    `${longest}a`,
    `${longest}😀`,
    '€'.repeat(341),
    '€'.repeat(342),
    '/'.repeat(128),
    '/'.repeat(300),
  ]
  for (const [index, filter] of filters.entries()) trie.set(filter, index)
  expect(filters.map((filter) => [trie.get(filter), trie.node(filter).value])).toEqual(filters.map((_, at) => [at, at]))
})

test('covers and overlaps agree with trying every topic', () => {
  // One level more than the filters have, and one name that they do not use.
  const deeper = (paths) => paths.flatMap((path) => ['a', '', '$s', 'other'].map((level) => [...path, level]))
  const depths = [deeper([[]])]
  while (depths.length < 4) depths.push(deeper(depths.at(-1)))
  const all = depths.flat().map((levels) => levels.join('/'))
  const small = filtersOf(['a', '', '$s'])
  const property = fc.property(small, small, (outer, inner) => {
    const inside = all.filter((name) => matches(inner, name))
    expect(covers(outer, inner)).toBe(inside.every((name) => matches(outer, name)))
    expect(overlaps(outer, inner)).toBe(inside.some((name) => matches(outer, name)))
  })
  fc.assert(property, { ...SEEDED, numRuns: 1000 })
})

test.each([
  ['128 levels', '/'.repeat(127), undefined],
  ['129 levels', '/'.repeat(128), 'has more than 128 levels'],
  ['65535 bytes [MQTT-4.7.3-3]', `${'é'.repeat(32_767)}a`, undefined],
  ['65536 bytes', 'é'.repeat(32_768), 'is longer than 65535 bytes'],
  ['a lone surrogate', 'a\ud800', 'contains U+D800, a control character or non-character'],
])('a topic or filter of %s', (_name, name, fault) => {
  expect([topicFault(name), filterFault(name)]).toEqual([fault, fault])
})
