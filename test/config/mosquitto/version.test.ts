import { describe, expect, test } from 'vitest'
import { Topic } from '../../../src/topics/topic.js'
import { hashPartsOf, importFiles, passwordsOf } from './support.js'

const withAcl = (acl, user = 'bob') => ({
  'mosquitto.conf': 'listener 1\npassword_file passwords\nacl_file acl\n',
  passwords: passwordsOf(user),
  acl,
})
const withRole = (acls, more = {}) => ({
  'mosquitto.conf': 'listener 1\nplugin mosquitto_dynamic_security.so\nplugin_opt_config_file dynamic.json\n',
  'dynamic.json': JSON.stringify({
    defaultACLAccess: { publishClientReceive: true },
    clients: [{ username: 'bob', ...hashPartsOf('bob'), roles: [{ rolename: 'r' }] }],
    roles: [
      { rolename: 'r', acls: acls.map(([topic, allow = true]) => ({ acltype: 'subscribePattern', topic, allow })) },
    ],
    ...more,
  }),
})
const reads = (files, version, topic, user = 'bob') =>
  importFiles(files, version).access.permitsOfUser(user, 'id').mayReceive(Topic.of(topic))

describe.each([
  ['a permit with %c inside a level', withAcl('pattern cmnd/%c_fb/#'), 'cmnd/id_fb/a', '2.0'],
  ['a deny with %u inside a level', withAcl('pattern a/#\npattern deny a/to-%u/%c'), 'a/x/id', '2.0'],
  ['%u for a name with a slash', withAcl('pattern a/%u', 'b/c'), 'a/b/c', '2.0', 'b/c'],
  ['a deny with %u for a name with a slash', withAcl('pattern #\npattern deny a/%u', 'b/c'), 'a/b/c', '2.1', 'b/c'],
  ["a role's #", withRole([['#']]), '$SYS/broker/uptime', '2.0'],
  ["a role's deny of #", withRole([['#', false], ['$SYS/#']]), '$SYS/broker/uptime', '2.1'],
  ["a role's deny that starts with +", withRole([['+/broker/#', false], ['$SYS/#']]), '$SYS/broker/uptime', '2.1'],
  ["a role's deny with %u", withRole([['a/%u', false], ['a/#']]), 'a/ann', '2.1'],
  ['%u in a file that 2.1 once saved', withRole([['a/%u']], { changeIndex: 3 }), 'a/bob', '2.1'],
])('%s', (_what, files, topic, granting, user) => {
  test('stops the import while the version is not known', () => {
    expect(() => importFiles(files)).toThrow('covers different topics in Mosquitto 2.0 and 2.1')
  })

  test(`lets the user read ${topic} only for ${granting}`, () => {
    expect(['2.0', '2.1'].filter((version) => reads(files, version, topic, user))).toEqual([granting])
  })
})

test.each([
  ['1.6.12', '', true],
  ['1.6.12', 'allow_anonymous false', false],
  ['1.6.12', 'password_file passwords', false],
  ['2.0', '', false],
  [undefined, '', false],
])('anonymous clients get in by default only on an open 1.x: %s, with "%s"', (version, line, open) => {
  const imported = importFiles({ 'mosquitto.conf': `listener 1\n${line}`, passwords: passwordsOf('bob') }, version)
  expect(imported.config.anonymous !== undefined).toBe(open)
})

test('rules that mean the same in each version need none', () => {
  expect(reads(withAcl('pattern a/%u/%c/#'), undefined, 'a/bob/id')).toBe(true)
  expect(reads(withRole([['a/#']]), undefined, 'a/b')).toBe(true)
})

test.each(['global_max_clients 9', 'plugin /lib/mosquitto_persist_sqlite.so'])('%s shows that it was 2.1', (line) => {
  const files = withAcl('pattern cmnd/%c_fb/#')
  files['mosquitto.conf'] += line
  expect(reads(files, undefined, 'cmnd/id_fb')).toBe(false)
  expect(() => importFiles(files, '2.0.18')).toThrow('conf:4: Mosquitto 2.0.18 cannot run this line')
})

test('a version is taken as Mosquitto prints it, and an unknown one is refused', () => {
  const files = withAcl('pattern cmnd/%c_fb/#')
  expect(['1.6.9', '2.0.11', '2.1.2'].map((version) => reads(files, version, 'cmnd/id_fb'))).toEqual([
    true,
    true,
    false,
  ])
  for (const version of ['2', '2.10', '3.0', '']) expect(() => importFiles(files, version)).toThrow('is not known')
})
