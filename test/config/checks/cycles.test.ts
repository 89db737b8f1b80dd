import fc from 'fast-check'
import { expect, test } from 'vitest'
import { Route } from '../../../src/broker/routing/route.js'
import { Arena } from '../../../src/broker/runtime/arena.js'
import { TargetTopics } from '../../../src/config/checks/target-topics.js'
import { wildcardLevels } from '../../../src/config/route-target.js'
import { covers } from '../../../src/topics/filter.js'
import { Topic } from '../../../src/topics/topic.js'
import { allTopics, diagnose, filterOf, SEEDED } from '../support.js'

const yamlOf = (routes) =>
  `subscriptions:\n${routes.map(([source, target]) => `  - {source: {topic: '${source}'}, target: {topic: '${target}'}}\n`).join('')}`
const cyclesIn = (source) =>
  diagnose(source).flatMap(({ message }) => (message.startsWith('a cycle') ? message.replace(/.*?: /, '') : []))
const arena = new Arena()
const expandTarget = (route, topic) => new Route(route).name(topic, new Topic(), arena).toString()
const routesOf = (text) => text.split(', ').map((route) => route.split(' '))

test.each([
  ['t', 't/topic', 't', 't/topic'],
  ['raw/+/#', 'clean/{1}/{2}', 'raw/é/b/c', 'clean/é/b/c'],
  ['raw/+/#', 'clean/{1}/{2}', 'raw/a', 'clean/a'],
  ['raw/+/#', 'clean/{1}/{2}', 'raw/a/', 'clean/a/'],
  ['raw/#', '{1}/end', 'raw', 'end'],
  ['raw/#', 'a/{1}/{1}/z', 'raw', 'a/z'],
  ['raw/#', '{1}/{1}/z', 'raw', 'z'],
  ['raw/#', 'x-{1}', 'raw', 'x-'],
  ['+/+', '{2}-{1}/{x}', 'a/{1}', '{1}-a/{x}'],
])('%s → %s copies %s to %s', (source, target, topic, copy) => {
  expect(expandTarget({ source, target }, Topic.of(topic))).toBe(copy)
})

test.each([
  'a a',
  '# x',
  'a/# a/x, b a/y',
  'a/+ a/x-{1}',
  'a/# b/{1}, b/+/c a',
  'a/# b/{1}, b a',
  '+/in {1}/out, x/out y/in',
  'a/+ dev-{1}, dev-7 a/7',
])('%s is a cycle', (routes) => {
  expect(cyclesIn(yamlOf(routesOf(routes)))).toHaveLength(1)
})

test.each([
  't t/topic, t/topic t/topic/a',
  'a b, a c, b d, c d',
  '+/in {1}/out',
  'a/# b/{1}/z, b/+/y a/q',
  'a/+ dev-{1}, other a/7',
  'a/# b-{1}',
  '$SYS/# {1}',
])('%s is no cycle', (routes) => {
  expect(diagnose(yamlOf(routesOf(routes)))).toEqual([])
})

test('a cycle is shown with its path, and each separate one is reported', () => {
  expect(cyclesIn(yamlOf(routesOf('in a, a b, b c, c a, z z')))).toEqual([
    'a → b (line 3), then b → c (line 4), then c → a (line 5)',
    'z → z (line 6)',
  ])
})

test('a ring of 10,000 routes is found, and shown cut short', () => {
  const ring = Array.from({ length: 10_000 }, (_, n) => [`t${n}`, `t${(n + 1) % 10_000}`])
  expect(cyclesIn(yamlOf(ring))).toEqual([expect.stringMatching(/^t0 → t1 .{100,500}, and so on$/)])
})

test('a two-way bridge is no cycle, but two bridges to one broker can be', () => {
  const both = { name: 'both', url: 'mqtt://far', out: [{ topic: '#' }], in: [{ topic: '#' }] }
  expect(diagnose({ bridges: [both] })).toEqual([])
  const up = { name: 'up', url: 'mqtt://far', out: [{ topic: 'a/#', prefix: 'site/' }] }
  const down = { name: 'down', url: 'tcp://far:1883', in: [{ topic: 'site/#' }] }
  const subscriptions = [{ source: { topic: 'site/a/x' }, target: { topic: 'a/x' } }]
  expect(cyclesIn({ bridges: [up, down] })).toEqual([])
  expect(cyclesIn({ bridges: [up, { ...down, url: 'mqtt://other' }], subscriptions })).toEqual([])
  expect(cyclesIn({ bridges: [up, down], subscriptions })).toEqual([
    'site/a/x → a/x (line 1), then a/# → site/a/# out over up (line 1), then site/# → site/# in over down (line 1)',
  ])
})

const anyRoute = fc
  .tuple(
    filterOf('a', 'b', '+'),
    fc.array(fc.constantFrom('a', 'b', '{1}', '{2}', 'a{1}', '{1}{2}'), { minLength: 1, maxLength: 3 }),
  )
  .map(([source, levels]) => {
    const count = wildcardLevels(source).length
    return { source, target: levels.join('/').replace(/\{(\d)\}/g, (capture, n) => (n <= count ? capture : 'b')) }
  })
const TOPICS = allTopics(['a', 'b'], 4)
const copiesBy = (route, topics) =>
  topics
    .filter((topic) => covers(route.source, topic))
    .map((topic) => expandTarget(route, Topic.of(topic)))
    .filter(Boolean)

test('the target topics of a route include every copy that it really makes', () => {
  fc.assert(
    fc.property(anyRoute, (route) => {
      const reach = TargetTopics.ofRoute(route)
      for (const copy of copiesBy(route, TOPICS))
        expect([reach.overlapsFilter(copy), covers(reach.filter, copy)]).toEqual([true, true])
    }),
    SEEDED,
  )
})

test('under routes that are accepted, no message is copied for ever', () => {
  let accepted = 0
  fc.assert(
    fc.property(fc.array(anyRoute, { minLength: 2, maxLength: 4 }), (routes) => {
      if (cyclesIn(yamlOf(routes.map(({ source, target }) => [source, target]))).length > 0) return
      accepted++
      let topics = TOPICS
      for (const _ of [...routes, 'one hop more']) topics = routes.flatMap((route) => copiesBy(route, topics))
      expect(topics).toEqual([])
    }),
    { ...SEEDED, numRuns: 1500 },
  )
  expect(accepted).toBeGreaterThan(50)
})
