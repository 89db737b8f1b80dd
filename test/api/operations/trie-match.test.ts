import fc from 'fast-check'
import { expect, test } from 'vitest'
import { covers } from '../../../src/topics/filter.js'
import { apiOf } from '../../support/api.js'
import { connectClient, startHub } from '../../support/hub.js'

const pathOf = (...levels) =>
  fc.array(fc.constantFrom(...levels), { minLength: 1, maxLength: 3 }).map((path) => path.join('/'))
const matchesIn = ({ nodes }) =>
  nodes.flatMap(({ light, filter, below }) => [...(light === 'match' ? [filter] : []), ...matchesIn(below)])

test('trie.match highlights exactly the filters that match', async () => {
  const started = await startHub({ anonymous: { permissions: [{ action: 'sub', permit: ['#', '$x/#'] }] } })
  const levels = [...'abcdef', '', '$x']
  const stems = fc.sample(pathOf(...levels, '+', '+'), { seed: 1, numRuns: 300 })
  const filters = [...new Set(['#', ...stems.map((stem, at) => (at % 4 === 0 ? `${stem}/#` : stem))])].filter(Boolean)
  await (await connectClient(started.url)).subscribeAsync(filters)
  for (const topic of fc.sample(pathOf(...levels).filter(Boolean), { seed: 2, numRuns: 100 })) {
    const lit = matchesIn(await apiOf(started).call('trie.match', { topic }))
    expect(lit.sort(), topic).toEqual(filters.filter((filter) => covers(filter, topic)).sort())
  }
})
