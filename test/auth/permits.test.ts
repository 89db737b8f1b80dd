import fc from 'fast-check'
import { expect, test } from 'vitest'
import { RuleSet } from '../../src/auth/permits.js'
import { createAccess } from '../../src/auth/rules.js'
import { covers } from '../../src/topics/filter.js'
import { Topic } from '../../src/topics/topic.js'
import { allTopics, configOf, filterOf, SEEDED, TEST_HASH } from '../config/support.js'
import { accessOf } from './support.js'

function permitsOf(permit, { deny = [], clientId = 'c', username = 'u' } = {}) {
  const permissions = ['pub', 'sub'].map((action) => ({ action, permit, deny }))
  return accessOf({ principals: [{ username, password: TEST_HASH, permissions }] }).permitsOfUser(username, clientId)
}

test.each([
  ['a/+', 'a/b', true],
  ['a/+', 'a/+', true],
  ['a/+', 'a/#', false],
  ['+', '#', false],
  ['a/#', 'a', true],
  ['a/#', '+/b', false],
  ['+/#', '#', true],
  ['#', '$SYS/#', false],
  ['$SYS/#', '$SYS/a/+', true],
  ['a/%c', 'a/c', true],
  ['a/%c', 'a/+', false],
  ['a/%c', 'a/%c', false],
])('permit %s takes the filter %s: %s', (permit, filter, allowed) => {
  expect(permitsOf([permit]).judgeFilter(filter)).toMatchObject({ allowed, partly: false })
})

test('a deny refuses a filter inside it, and withholds the denied topics from one that overlaps it', () => {
  const permits = permitsOf(['#'], { deny: ['secret/#'] })
  expect(permits.judgeFilter('secret/+')).toMatchObject({ allowed: false, why: 'deny secret/#' })
  expect(permits.judgeFilter('+/#')).toMatchObject({
    allowed: true,
    partly: true,
    why: 'permit #, except deny secret/#',
  })
  expect(['secret', 'secret/a', 'open'].map((name) => permits.mayReceive(Topic.of(name)))).toEqual([false, false, true])
})

test.each(['+', '#', 'a/b', '', '$SYS'])('the name "%s" widens nothing', (name) => {
  const permits = permitsOf(['%c/#', '%u/#'], { clientId: name, username: name || '+' })
  for (const topic of ['a', 'a/b', '/a', '$SYS/a']) expect(permits.mayReceive(Topic.of(topic))).toBe(false)
  for (const filter of ['#', '+/#', 'a/b/#', '$SYS/#']) expect(permits.judgeFilter(filter).allowed).toBe(false)
})

test('a name that is not one level does not evade a deny', () => {
  expect(permitsOf(['#'], { deny: ['own/%c/#'], clientId: 'a/b' }).mayPublish(Topic.of('own/a/b'))).toBe(false)
})

test('nobody publishes under $SYS', () => {
  const open = accessOf({})
  const everyone = [
    permitsOf(['$SYS/#', '$SYSTEM']),
    ...['open', 'trusted'].map((kind) => open.permitsOf({ kind }, 'c')),
  ]
  for (const permits of everyone) {
    expect(['$SYS', '$SYS/a', '$SYSTEM'].map((name) => permits.mayPublish(Topic.of(name)))).toEqual([
      false,
      false,
      true,
    ])
    expect(permits.explainPublish(Topic.of('$SYS/a')).why).toBe('only the broker publishes under $SYS')
    expect(permits.mayReceive(Topic.of('$SYS/a'))).toBe(true)
  }
})

const PLANT = createAccess(
  configOf(`principals:
  - username: sensor
    password: ${TEST_HASH}
    permissions:
      - action: pub
        permit:
          - office/door
          - plant/%c/#
        deny: [plant/+/keys]
  - {username: admin, password: ${TEST_HASH}, permissions: [{action: pub, permit: ['#']}]}
anonymous: {}`),
)

test.each([
  ['sensor', 'plant/s1/t', 'permit plant/%c/# (line 8)'],
  ['sensor', 'plant/s1/keys', 'deny plant/+/keys (line 9)'],
  [
    'sensor',
    'plant/s2/t',
    'no pub permit of sensor matches; the nearest is permit plant/%c/# (line 8), which for this client is plant/s1/#',
  ],
  ['sensor', 'Office/door', 'no pub permit of sensor matches; the nearest is permit office/door (line 7)'],
  [
    'admin',
    '$x',
    'no pub permit of admin matches; the nearest is permit # (line 10), but a wildcard does not cover $ topics',
  ],
  [undefined, 'a', 'anonymous has no pub permit'],
])('%s publishing to %s is explained', (username, topic, why) => {
  expect(PLANT.permitsOfUser(username, 's1').explainPublish(Topic.of(topic)).why).toBe(why)
})

test('who may publish to a topic, and with which client id', () => {
  const who = (topic) =>
    [...PLANT.publishersOf(Topic.of(topic))]
      .filter(Boolean)
      .map(({ identity, clientId }) => [identity.username, clientId])
  expect(who('plant/s7/t')).toEqual([
    ['sensor', 's7'],
    ['admin', undefined],
  ])
  expect(who('plant/s7/keys')).toEqual([['admin', undefined]])
  expect(PLANT.permitsOfUser('stranger', 'c')).toBeUndefined()
  expect([...accessOf({}).publishersOf(Topic.of('a'))].filter(Boolean)).toMatchObject([{ identity: { kind: 'open' } }])
})

test('permits agree with a plain reading of the rules, and a granted filter leaks nothing', () => {
  const rules = fc.array(filterOf('a', 'é', '+', '%c', '%u', '$x'), { maxLength: 4 })
  const topics = allTopics(['a', 'é', '$x'], 3)
  fc.assert(
    fc.property(
      rules,
      rules,
      fc.constantFrom('a', 'é'),
      filterOf('a', 'é', '+', '$x'),
      (permit, deny, clientId, filter) => {
        const permits = permitsOf(permit, { deny, clientId, username: 'a' })
        const any = (list, subject) =>
          list.some((rule) => covers(rule.replaceAll('%c', clientId).replaceAll('%u', 'a'), subject))
        const judged = permits.judgeFilter(filter)
        expect(judged.allowed).toBe(any(permit, filter) && !any(deny, filter))
        for (const name of topics) {
          const topic = Topic.of(name)
          const allowed = any(permit, name) && !any(deny, name)
          const answers = [permits.mayPublish(topic), permits.mayReceive(topic), permits.explainPublish(topic).allowed]
          expect(answers).toEqual([allowed, allowed, allowed])
          if (judged.allowed && !judged.partly && covers(filter, name)) expect(allowed).toBe(true)
        }
      },
    ),
    SEEDED,
  )
})

test('users without denies share one empty index', () => {
  const [one, other] = ['a', 'b'].map(
    (name) => new RuleSet([{ action: 'pub', effect: 'permit', filter: name }], name, {}),
  )
  expect(one.pub.denies).toBe(other.sub.denies)
  expect(one.pub.permits).not.toBe(other.pub.permits)
})
