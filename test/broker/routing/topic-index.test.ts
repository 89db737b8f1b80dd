import { expect, test } from 'vitest'
import { CAPACITY, TopicIndex } from '../../../src/broker/routing/topic-index.js'
import { Topic } from '../../../src/topics/topic.js'

test('TopicIndex finds each topic that it holds, and no other, past its capacity too', () => {
  const index = new TopicIndex()
  const topics = Array.from({ length: 2 * CAPACITY }, (_, n) => Topic.of(`${'x'.repeat(n % 130)}${n.toString(36)}`))
  const owners = []
  for (const topic of topics) {
    const [cell = owners.length] = index.evictionCandidates(topic.hash)
    index.put(topic, cell)
    owners[cell] = topic
  }
  const cells = new Map(owners.map((topic, cell) => [topic, index.holds(topic) ? cell : -1]))
  expect(owners.length).toBeLessThanOrEqual(CAPACITY)
  expect(topics.filter((topic) => index.find(topic) !== (cells.get(topic) ?? -1))).toEqual([])
})

test('TopicIndex tells apart topics with the same hash, by any one byte', () => {
  const name = 'plant/line/sensor/1'
  const index = new TopicIndex()
  const known = Topic.of(name)
  index.put(known, 0)
  const others = [...name].flatMap((_, at) => [`${name.slice(0, at)}?${name.slice(at + 1)}`, name.slice(0, at || 1)])
  const found = [name, ...others].map((each) => index.find(Object.assign(Topic.of(each), { hash: known.hash })))
  expect(found).toEqual([0, ...others.map(() => -1)])
})
