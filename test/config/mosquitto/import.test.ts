import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { createAccess } from '../../../src/auth/rules.js'
import { importMosquitto } from '../../../src/config/mosquitto/import.js'
import { UserError } from '../../../src/text/user-error.js'
import { covers } from '../../../src/topics/filter.js'
import { Topic } from '../../../src/topics/topic.js'
import { outcomeOf } from '../../auth/support.js'
import { serverCertificate } from '../../support/certificates.js'
import { ROOT } from '../../support/cli.js'
import { allTopics, configOf, filterOf, findings, mutationsOf, SEEDED, writeFiles } from '../support.js'

const read = (name) => readFileSync(join(ROOT, 'fixtures/mosquitto', name), 'utf8')
const SAMPLE = Object.fromEntries(['mosquitto.conf', 'passwords', 'acl'].map((name) => [name, read(name)]))
const HASH = /\$6.*/.exec(SAMPLE.passwords)[0]

function carry(files) {
  const { text, findings: notCarried } = importMosquitto(writeFiles({ ...SAMPLE, ...files })('mosquitto.conf'))
  const config = configOf(text)
  const left = notCarried.map(({ message, fix = '' }) => `${message} ${fix}`).join('\n')
  return { text, config, left, access: createAccess(config), urls: config.listen.map(({ url }) => url) }
}
const carryConf = (...lines) => carry({ 'mosquitto.conf': lines.join('\n') })

test('listeners, passwords and the ACL are carried over, and the rest is listed', async () => {
  const { urls, access, config, left } = carry({})
  expect(urls).toEqual(['tcp://127.0.0.1:1883', 'ws://127.0.0.1:8083'])
  expect(await outcomeOf(access, 'alice', 'alice-pw')).toBe('alice')
  expect(await outcomeOf(access, 'bob', 'bob-pw')).toBe('bob')
  expect(await outcomeOf(access, 'bob', 'alice-pw')).toBe('bad-credentials')
  const readers = (topic) =>
    ['alice', 'bob', undefined].map((name) => access.permitsOfUser(name, 'id').mayReceive(Topic.of(topic)))
  expect(readers('plant/bob/t')).toEqual([true, false, false])
  expect(readers('plant/keys/k')).toEqual([false, false, false])
  expect(readers('public/x')).toEqual([false, false, true])
  expect(readers('inbox/to-bob')).toEqual([false, false, false])
  expect(left).toContain('inbox/to-%u is not carried over')
  expect(readers('devices/id')).toEqual([true, true, true])
  expect(config.sessions.maxKeepalive).toBe(120_000)
  expect(left).toContain('persistence is not carried over')
})

test('files saved on Windows give the same config', () => {
  const saved = Object.entries(SAMPLE).map(([name, text]) => [name, `\ufeff${text.replaceAll('\n', ' \r\n')}`])
  expect(carry(Object.fromEntries(saved)).config).toEqual(carry({}).config)
})

test.each([
  [[], ['tcp://127.0.0.1:1883'], 'anonymous'],
  [['password_file passwords'], ['tcp://127.0.0.1:1883'], 'not-authorized'],
  [['allow_anonymous false'], ['tcp://127.0.0.1:1883'], 'not-authorized'],
  [['listener 1883'], ['tcp://:1883'], 'not-authorized'],
  [
    ['port 1884', 'bind_address ::1', 'listener 2', 'allow_anonymous true'],
    ['tcp://[::1]:1884', 'tcp://:2'],
    'anonymous',
  ],
  [['listener 0 /run/m.sock', 'listener 1', 'socket_domain ipv4'], ['tcp://0.0.0.0:1'], 'not-authorized'],
])('%j listens on %j, and a client with no name is %s', async (lines, urls, outcome) => {
  const carried = carryConf(...lines)
  expect(carried.urls).toEqual(urls)
  expect(await outcomeOf(carried.access)).toBe(outcome)
})

test('include_dir is read in order', () => {
  const files = { 'd/B.conf': 'listener 8\nprotocol websockets', 'd/a.conf': 'listener 9', 'd/c.off': 'listener 7' }
  expect(carry({ 'mosquitto.conf': 'include_dir d', ...files }).urls).toEqual(['tcp://:9', 'ws://:8'])
})

test("an option in one file does not reach another file's listener", async () => {
  const files = { 'd/a.conf': 'listener 9', 'd/b.conf': 'allow_anonymous true' }
  const { access, left } = carry({ 'mosquitto.conf': 'per_listener_settings true\ninclude_dir d', ...files })
  expect(await outcomeOf(access)).toBe('not-authorized')
  expect(left).toContain('allow_anonymous is not carried over')
})

test.each(['listener 9883 127.0.0.1', 'listener 9883'])("the dashboard's %s is not taken for MQTT", async (line) => {
  const { urls, access, left } = carryConf(
    ...['per_listener_settings true', line, 'protocol http_api', 'allow_anonymous true'],
    ...['listener 1883 127.0.0.1', 'password_file passwords'],
  )
  expect(urls).toEqual(['tcp://127.0.0.1:1883'])
  expect([await outcomeOf(access), await outcomeOf(access, 'bob', 'bob-pw')]).toEqual(['not-authorized', 'bob'])
  expect(left).toContain(':9883 is not carried over: its protocol')
  expect(left).toContain('Do not add it to listen')
})

test.each([
  ['user bob\n# not now\rtopic a', 'a'],
  ['user bob\ntopic #\ntopic deny a\u00a0', 'a\u00a0'],
  ['user bob\u00a0\ntopic a', 'a'],
  ['user bob\ntopic $CONTROL/#', '$CONTROL/a'],
])('the ACL %j does not let bob read %j', (acl, topic) => {
  expect(carry({ acl }).access.permitsOfUser('bob', 'id').mayReceive(Topic.of(topic))).toBe(false)
})

test("one listener's anonymous access does not spread to another", async () => {
  const { urls, access, left } = carryConf(
    ...['per_listener_settings true', 'listener 1 127.0.0.1', 'allow_anonymous true'],
    ...['listener 2', 'password_file passwords'],
  )
  expect(urls).toEqual(['tcp://:2'])
  expect(await outcomeOf(access)).toBe('not-authorized')
  expect(left).toContain('tcp://127.0.0.1:1 is not carried over')
})

test.each([
  'mount_point a/',
  'plugin dynsec.so',
  'clientid_prefixes ok-',
  'bind_interface eth0',
  'psk_hint h',
  'require_certificate true',
])('a listener that %s restricts is left out', (line) => {
  const { urls, left } = carryConf('listener 1', 'allow_anonymous true', line)
  expect(urls).toEqual([])
  expect(left).toContain('tcp://:1 is not carried over')
})

test('TLS is carried over, and certificates log in only where they did', () => {
  const { certificate } = serverCertificate()
  const tls = [
    'listener 8883',
    `cafile ${certificate.ca}`,
    `certfile ${certificate.cert}`,
    `keyfile ${certificate.key}`,
  ]
  const login = ['password_file passwords', 'acl_file acl', 'allow_anonymous true']
  const byName = ['require_certificate true', 'use_identity_as_username true']
  expect(carryConf(...tls, ...login).config.certificate).toEqual({ ...certificate, ca: undefined })
  expect(carryConf(...tls, ...login, ...byName).config).toMatchObject({
    certificate,
    anonymous: undefined,
    principals: [
      { username: 'alice', password: undefined },
      { username: 'bob', password: undefined },
    ],
  })
  expect(carryConf(...tls, ...login, ...byName, 'crlfile revoked.pem').urls).toEqual([])
})

test('no password reaches the list of what was left', () => {
  const { text, left, config } = carry({
    'mosquitto.conf': 'password_file passwords\nconnection up\nremote_password hunter2',
    passwords: `a:hunter2\nhunter2\nb:${HASH}\nb:${HASH}\nc:${HASH}`,
  })
  expect(config.principals.map(({ username }) => username)).toEqual(['c'])
  expect(left.split('\n')).toHaveLength(5)
  expect(text + left).not.toContain('hunter2')
})

test.each([
  [{ acl: 'topic deny a/#/b' }, 'acl:1: the filter has a #'],
  [{ acl: 'usr bob\ntopic #' }, 'acl:1: a line of an ACL file is'],
  [{ acl: 'pattern $a/#\npattern deny $%c/b' }, 'no way to deny'],
  [{ 'mosquitto.conf': 'acl_fiel acl' }, 'conf:1: this is no option of Mosquitto'],
  [{ 'mosquitto.conf': 'listener 1\nport 2\nmount_point a/' }, 'may belong to either'],
  [{ 'mosquitto.conf': 'per_listener_settings true\nper_listener_settings false' }, 'both true and false'],
  [{ 'mosquitto.conf': 'acl_file acl\nper_listener_settings true' }, 'must come before'],
  [{ 'mosquitto.conf': 'acl_file package.json', 'package.json': '' }, 'needs a full path'],
  [{ acl: 'topic dney a' }, 'the access must be'],
  [{ 'mosquitto.conf': 'acl_file gone' }, 'no such file'],
  [{ 'mosquitto.conf': 'acl_file=acl' }, 'not an option and its value'],
  [{ 'mosquitto.conf': 'acl_file acl\nacl_file acl' }, 'given twice'],
  [{ 'mosquitto.conf': 'allow_anonymous no' }, 'must be true or false'],
  [{ 'mosquitto.conf': 'listener mqtt' }, 'not a port'],
])('%j stops the import', (files, cause) => {
  expect(() => carry(files)).toThrow(cause)
})

describe('whatever the files hold', () => {
  /** Mosquitto's own order: a user's denies, its other lines, then the same for the patterns. */
  function mosquittoAllows(entries, username, clientId, wanted, topic) {
    const decide = (kind, bind) => {
      const matching = entries.filter((one) => one.kind === kind && covers(bind(one.filter), topic))
      if (matching.some(({ access }) => access === 'deny')) return false
      return matching.some(({ access }) => access.includes(wanted)) || undefined
    }
    const allows = (placeholder) => {
      const bind = (filter) => filter.replace(placeholder, (name) => (name === '%c' ? clientId : username))
      return decide('topic', (filter) => filter) ?? decide('pattern', bind) ?? false
    }
    // 2.0 replaces a placeholder anywhere, and 2.1 only as a whole level.
    return allows(/%[cu]/g) && allows(/(?<=^|\/)%[cu](?=\/|$)/g)
  }

  test('the ACL grants no more than it did', () => {
    const entry = fc.record({
      kind: fc.constantFrom('topic', 'pattern'),
      access: fc.constantFrom('read', 'write', 'readwrite', 'deny'),
      filter: filterOf('a', '+', '%c', '%u', 'a%c', 'a%u'),
    })
    const topics = allTopics(['a', 'b', 'ab', '%c', 'a%u'], 3)
    let granted = 0
    fc.assert(
      fc.property(fc.array(entry, { maxLength: 5 }), fc.constantFrom('b', 'a/b', '%c'), (entries, username) => {
        const acl = [`user ${username}`, ...entries.map(({ kind, access, filter }) => `${kind} ${access} ${filter}`)]
        const permits = carry({ acl: acl.join('\n'), passwords: `${username}:${HASH}` }).access.permitsOfUser(
          username,
          'b',
        )
        for (const [wanted, may] of [
          ['read', 'mayReceive'],
          ['write', 'mayPublish'],
        ]) {
          const allowed = topics.filter((topic) => permits[may](Topic.of(topic)))
          granted += allowed.length
          expect(allowed.filter((topic) => !mosquittoAllows(entries, username, 'b', wanted, topic))).toEqual([])
        }
      }),
      { ...SEEDED, numRuns: 300 },
    )
    expect(granted).toBeGreaterThan(1000)
  })

  test('every listener that is carried over lets in only those whom Mosquitto let in there', async () => {
    const barring = [
      ...['protocol http_api', 'protocol mqttsn', 'protocol quic', 'accept_protocol_versions 5', 'socket_domain ipv6'],
      ...['enable_proxy_protocol 2', 'websockets_origin https://a.example', 'plugin_use auth', 'tls_version tlsv1.3'],
      ...['use_identity_as_username true', 'use_subject_as_username true', 'ciphers HIGH', 'mount_point a/'],
    ]
    const neutral = ['protocol websockets', 'max_connections 9', 'accept_protocol_versions 3, 4, 5', 'log_type all']
    const logins = ['true', 'false'].flatMap((value) => [
      `allow_anonymous ${value}`,
      `listener_allow_anonymous ${value}`,
    ])
    const listener = fc.record({
      host: fc.constantFrom('', ' 127.0.0.1', ' 0.0.0.0', ' ::'),
      lines: fc.shuffledSubarray([...neutral, ...logins, 'password_file passwords', 'acl_file acl'], { maxLength: 5 }),
      bar: fc.option(fc.constantFrom(...barring), { nil: undefined, freq: 2 }),
      included: fc.boolean(),
    })
    let carried = 0
    const property = fc.asyncProperty(
      fc.boolean(),
      fc.array(listener, { minLength: 1, maxLength: 3 }),
      async (own, all) => {
        const files = { 'mosquitto.conf': `per_listener_settings ${own}\n` }
        const seen = new Set()
        const inForce = all.map(({ host, lines, bar, included }, index) => {
          const once = lines.filter((line) => own || !line.includes('_file') || (!seen.has(line) && seen.add(line)))
          const text = [`listener ${index + 1}${host}`, ...once, bar ?? '', ''].join('\n')
          if (included) files[`d${index}/a.conf`] = text
          files['mosquitto.conf'] += included ? `include_dir d${index}\n` : text
          return once
        })
        const { config, access } = carry(files)
        for (const { port } of config.listen) {
          const { host, bar } = all[port - 1]
          const [mine, scope] = [inForce[port - 1], own ? inForce[port - 1] : inForce.flat()]
          const setting = own
            ? mine.findLast((line) => line.includes('allow_anonymous'))
            : (mine.findLast((line) => line.startsWith('listener_allow')) ??
              scope.findLast((line) => /^allow/.test(line)))
          const anonymous = setting?.endsWith('true') === true
          expect([bar, host === ' ::']).toEqual([undefined, false])
          if ((await outcomeOf(access)) === 'anonymous') expect(anonymous).toBe(true)
          if (config.principals.some(({ username }) => username === 'bob'))
            expect(scope).toContain('password_file passwords')
          for (const user of scope.includes('acl_file acl') ? [undefined, 'bob'] : []) {
            expect(access.permitsOfUser(user, 'id')?.mayReceive(Topic.of('plant/keys/k'))).toBeFalsy()
          }
          carried++
        }
      },
    )
    await fc.assert(property, { ...SEEDED, numRuns: 250 })
    expect(carried).toBeGreaterThan(50)
  })

  test.each(Object.keys(SAMPLE))('a damaged %s gives a config that loads, or a clear error', (name) => {
    fc.assert(
      fc.property(mutationsOf(SAMPLE[name], [...'#+/:$\n \'"[', '%c', '%u', '{{.A}}', '\u2028', '\u0007']), (text) => {
        const file = writeFiles({ ...SAMPLE, [name]: text })('mosquitto.conf')
        let imported = ''
        try {
          imported = importMosquitto(file).text
        } catch (error) {
          expect(error).toBeInstanceOf(UserError)
        }
        expect(findings(imported).filter((finding) => finding.startsWith('error'))).toEqual([])
      }),
      { ...SEEDED, numRuns: 300 },
    )
  })
})
