import { readFileSync } from 'node:fs'
import { hostname } from 'node:os'
import { join } from 'node:path'
import fc from 'fast-check'
import { describe, expect, test } from 'vitest'
import { importMosquitto } from '../../../src/config/mosquitto/import.js'
import { UserError } from '../../../src/text/user-error.js'
import { covers } from '../../../src/topics/filter.js'
import { Topic } from '../../../src/topics/topic.js'
import { outcomeOf } from '../../auth/support.js'
import { serverCertificate } from '../../support/certificates.js'
import { ROOT } from '../../support/cli.js'
import { allTopics, filterOf, findings, mutationsOf, SEEDED, writeFiles } from '../support.js'
import { hashPartsOf, importFiles } from './support.js'

const read = (name) => readFileSync(join(ROOT, 'fixtures/mosquitto', name), 'utf8')
const SAMPLE = Object.fromEntries(['mosquitto.conf', 'passwords', 'acl'].map((name) => [name, read(name)]))
const HASH = /\$6.*/.exec(SAMPLE.passwords)[0]

const carry = (files, version = '2.0') => importFiles({ ...SAMPLE, ...files }, version)
const carryConf = (...lines) => importFiles({ ...SAMPLE, 'mosquitto.conf': lines.join('\n') })
const loginAt = ({ access, config }, index, username, password) =>
  outcomeOf(access, username, password, { rules: config.listen[index] })

test('listeners, passwords and the ACL are carried over', async () => {
  const { urls, access, config, text, complete } = carry({})
  expect(urls).toEqual(['tcp://127.0.0.1:1883', 'ws://127.0.0.1:8083'])
  expect(await outcomeOf(access, 'alice', 'alice-pw')).toBe('alice')
  expect(await outcomeOf(access, 'bob', 'bob-pw')).toBe('bob')
  expect(await outcomeOf(access, 'bob', 'alice-pw')).toBe('bad-credentials')
  const readers = (topic) =>
    ['alice', 'bob', undefined].map((name) => access.permitsOfUser(name, 'id').mayReceive(Topic.of(topic)))
  expect(readers('plant/bob/t')).toEqual([true, false, false])
  expect(readers('plant/keys/k')).toEqual([false, false, false])
  expect(readers('public/x')).toEqual([false, false, true])
  expect(readers('inbox/to-bob')).toEqual([false, true, false])
  expect(readers('devices/id')).toEqual([true, true, true])
  expect(config).toMatchObject({ origins: ['*'], sessions: { maxKeepalive: 120_000 } })
  expect([complete, findings(text)]).toEqual([true, []])
})

test('files saved on Windows give the same config', () => {
  const saved = Object.entries(SAMPLE).map(([name, text]) => [name, `\ufeff${text.replaceAll('\n', ' \r\n')}`])
  expect(carry(Object.fromEntries(saved)).config).toEqual(carry({}).config)
})

test.each([
  [[], ['tcp://127.0.0.1:1883'], 'anonymous'],
  [['password_file passwords'], ['tcp://127.0.0.1:1883'], 'anonymous'],
  [['allow_anonymous false'], ['tcp://127.0.0.1:1883'], 'not-authorized'],
  [['listener 1883'], ['tcp://:1883'], 'not-authorized'],
  [
    ['port 1884', 'bind_address ::1', 'listener 2', 'allow_anonymous true'],
    ['tcp://[::1]:1884', 'tcp://:2'],
    'anonymous',
  ],
  [
    ['listener 0 /run/m.sock', 'listener 1', 'socket_domain ipv4'],
    ['unix:///run/m.sock', 'tcp://0.0.0.0:1'],
    'not-authorized',
  ],
  [['listener 1 ::', 'listener 1 0.0.0.0'], ['tcp://:1'], 'not-authorized'],
])('%j listens on %j, and a client with no name is %s', async (lines, urls, outcome) => {
  const carried = carryConf(...lines)
  // Loopback includes ::1 on a machine that has it.
  expect(carried.urls.filter((url) => url !== 'tcp://[::1]:1883')).toEqual(urls)
  expect([await loginAt(carried, 0), await outcomeOf(carried.access)]).toEqual([outcome, outcome])
  // A listener where nobody can log in is reported.
  expect(carried.complete).toBe(outcome === 'anonymous')
})

test('include_dir is read in order', () => {
  const files = { 'd/B.conf': 'listener 8\nprotocol websockets', 'd/a.conf': 'listener 9', 'd/c.off': 'listener 7' }
  expect(carry({ 'mosquitto.conf': 'include_dir d', ...files }).urls).toEqual(['tcp://:9', 'ws://:8'])
})

test("an option in one file does not reach another file's listener", async () => {
  const files = { 'd/a.conf': 'listener 9', 'd/b.conf': 'allow_anonymous true' }
  const { access, report } = carry({ 'mosquitto.conf': 'per_listener_settings true\ninclude_dir d', ...files })
  expect(await outcomeOf(access)).toBe('not-authorized')
  expect(report).toContain('on port 1883 is left out: allow_anonymous follows no listener')
})

test.each(['listener 9883 127.0.0.1', 'listener 9883'])("the dashboard's %s is not taken for MQTT", async (line) => {
  const { urls, access, report } = carryConf(
    ...['per_listener_settings true', line, 'protocol http_api', 'allow_anonymous true'],
    ...['listener 1883 127.0.0.1', 'password_file passwords'],
  )
  expect(urls).toEqual(['tcp://127.0.0.1:1883'])
  expect([await outcomeOf(access), await outcomeOf(access, 'bob', 'bob-pw')]).toEqual(['not-authorized', 'bob'])
  expect(report).toContain(':9883 is left out: its protocol')
  expect(report).toContain('Do not add it to listen')
})

test.each([
  ['user bob\ntopic #\ntopic deny a\u00a0', 'a\u00a0'],
  ['user bob\u00a0\ntopic a', 'a'],
  ['user bob\ntopic $CONTROL/#', '$CONTROL/a'],
  ['user bob\ntopic %u/#', 'bob/a'],
  ['pattern %cafe', 'idafe'],
  ['pattern #\npattern deny %cafe', 'idafe'],
])('the ACL %j does not let bob read %j', (acl, topic) => {
  expect(carry({ acl }).access.permitsOfUser('bob', 'id').mayReceive(Topic.of(topic))).toBe(false)
})

test("one listener's anonymous access does not spread to another", async () => {
  const carried = carryConf(
    ...['per_listener_settings true', 'listener 1 127.0.0.1', 'allow_anonymous true'],
    ...['listener 2', 'password_file passwords'],
  )
  expect([await loginAt(carried, 0), await loginAt(carried, 1)]).toEqual(['anonymous', 'not-authorized'])
  expect(await loginAt(carried, 1, 'bob', 'bob-pw')).toBe('bob')
})

test.each([
  'mount_point a/',
  'plugin go-auth.so',
  'clientid_prefixes ok-',
  'bind_interface nothing0',
  'psk_hint h',
  'require_certificate true',
])('a listener that %s restricts is left out', (line) => {
  const { urls, report, complete } = carryConf('listener 1', 'allow_anonymous true', line)
  expect([urls, complete]).toEqual([[], false])
  expect(report).toContain('error: the listener tcp://:1 is left out')
})

test("Mosquitto 2.1's plugins are read like the options that they replace", async () => {
  const carried = carryConf(
    ...['global_plugin /lib/mosquitto_persist_sqlite.so', 'plugin_opt_db_file a.db'],
    ...['plugin_load pw /lib/mosquitto_password_file.so', 'plugin_opt_password_file passwords'],
    ...['plugin_load acl /lib/mosquitto_acl_file.so', 'plugin_opt_acl_file acl'],
    ...['listener 1', 'plugin_use pw', 'plugin_use acl', 'listener 2', 'listener_allow_anonymous true'],
  )
  expect([await loginAt(carried, 0), await loginAt(carried, 0, 'bob', 'bob-pw'), await loginAt(carried, 1)]).toEqual([
    'not-authorized',
    'bob',
    'anonymous',
  ])
  const may = (topic) => carried.access.permitsOfUser('bob', 'id').mayReceive(Topic.of(topic))
  expect(['devices/id', 'inbox/to-bob', 'plant/a'].map(may)).toEqual([true, false, false])
  expect(carried.complete).toBe(true)
  expect(carried.report).toContain('that mosquitto_persist_sqlite.so stored are not imported')
})

const DYNAMIC_CONF = 'listener 1\nplugin mosquitto_dynamic_security.so\nplugin_opt_config_file dynamic.json'
const dynamicOf = (role) =>
  JSON.stringify({
    defaultACLAccess: { publishClientReceive: true },
    clients: [{ username: 'bob', ...hashPartsOf('bob'), roles: [{ rolename: 'r' }] }],
    roles: [{ rolename: 'r', ...role }],
  })
const subscribe = (kind, topic, allow) => ({ acltype: `subscribe${kind}`, topic, allow })

test.each([
  [{ acls: [subscribe('Literal', 'a/#', true)] }, [true, true, false], true],
  [{ acls: [subscribe('Pattern', 'a/b', false), subscribe('Pattern', '#', true)] }, [false, true, true], true],
  [{ acls: [subscribe('Pattern', '#', true), subscribe('Literal', 'a/#', false)] }, [false, false, true], false],
  [
    { allowwildcardsubs: false, acls: [subscribe('Pattern', '#', true), subscribe('Literal', 'b', true)] },
    [false, false, true],
    false,
  ],
])('the role %j reads a/b, a/c and b: %j; nothing is left out: %s', (role, readable, complete) => {
  const carried = carry({ 'mosquitto.conf': DYNAMIC_CONF, 'dynamic.json': dynamicOf(role) })
  const may = (topic) => carried.access.permitsOfUser('bob', 'id').mayReceive(Topic.of(topic))
  expect([['a/b', 'a/c', 'b'].map(may), carried.complete]).toEqual([readable, complete])
})

test('TLS options are carried over', () => {
  const { certificate } = serverCertificate()
  const tls = [
    'listener 8883',
    `cafile ${certificate.ca}`,
    `certfile ${certificate.cert}`,
    `keyfile ${certificate.key}`,
  ]
  const { config } = carryConf(...tls, 'tls_version tlsv1.3', 'ciphers HIGH', 'max_connections 9')
  expect(config.listen).toMatchObject([
    { certificate, login: 'password', minTls: 'TLSv1.3', ciphers: 'HIGH', connections: 9 },
  ])
})

test('limits, expiry, storage and logging are carried over, and what is harmless takes one line', () => {
  const {
    config,
    findings: found,
    path,
    database,
  } = carryConf(
    ...[
      'pid_file p',
      'user m',
      'log_timestamp true',
      'autosave_interval 9',
      'persistence true',
      'persistence_location data/',
    ],
    ...['log_dest file logs/m.log', 'log_dest stdout', 'log_type error', 'log_type warning', 'retain_available false'],
    ...['persistent_client_expiration 2w', 'max_packet_size 5000', 'max_inflight_messages 5', 'sys_interval 0'],
  )
  expect(config).toMatchObject({
    storage: { dir: path('data/hubctl'), overflow: 'refuse' },
    logger: { path: path('logs/m.log'), console: true, level: 'warn' },
    sessions: { expiry: 14 * 86_400_000, window: 5, maxQueued: 1000 },
    limits: { packetSize: 5000 },
    sys: { interval: 0 },
  })
  expect(database).toBe(path('data/mosquitto.db'))
  expect(found.map(({ severity, message }) => `${severity}: ${message}`)).toEqual([
    'warning: clients can now retain messages',
    'note: not needed here: pid_file, user, log_timestamp, autosave_interval',
  ])
})

test.each(['acl/m.log', '/dev/null'])('a log in %s, which is no file to write, goes to the console', (file) => {
  const { input, report, complete } = carryConf(`log_dest file ${file}`, 'log_dest stdout')
  expect([input.logger, complete]).toEqual([undefined, true])
  expect(report).toContain('warning: the log now goes to the console')
})

const BRIDGES = `connection up
address hub.example:1884 spare.example
topic # both 1 site/ sites/7/
topic +/t out 2 "" all/ # a comment
topic "" in 0 time clock/now
topic $aws/things/#
connection psk
address ::1:8883
bridge_psk 0a
bridge_identity me
topic a`

test('a bridge keeps its id, its notices and its remapping', () => {
  const { config, report, complete, access } = carryConf(BRIDGES)
  const clientId = `${hostname()}.up`
  expect(config.bridges).toMatchObject([
    {
      url: 'mqtt://hub.example:1884',
      clientId,
      status: { topic: `$SYS/broker/connection/${clientId}/state`, online: '1', offline: '0', at: 'both' },
      out: [
        { topic: 'site/#', target: 'sites/7/{1}', qos: 1 },
        { topic: '+/t', prefix: 'all/', qos: 2 },
        { topic: '$aws/things/#', qos: 0 },
      ],
      in: [
        { topic: 'sites/7/#', target: 'site/{1}' },
        { topic: 'clock/now', target: 'time' },
      ],
    },
  ])
  expect(access.permitsOfUser(undefined, 'id').mayPublish(Topic.of('$aws/things/a'))).toBe(true)
  expect(complete).toBe(false)
  expect(report).toMatch(/^error: the bridge psk is left out.*\nwarning: the bridge now uses only its first address/)
})

test('no password reaches the report', () => {
  const { text, report, config } = carry({
    'mosquitto.conf': 'password_file passwords\nconnection up\naddress a\ntopic a\nusername u\npassword {{hunter2',
    passwords: `a:hunter2\nhunter2\nb:${HASH}\nb:${HASH}\nc:${HASH}`,
  })
  expect(config.principals.map(({ username }) => username)).toEqual(['c'])
  expect(report.split('\n')).toHaveLength(4)
  expect(text + report).not.toContain('hunter2')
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
  [{ 'mosquitto.conf': 'listener "1883"' }, 'without quotes'],
  [{ 'mosquitto.conf': 'max_packet_size "9"' }, 'without quotes'],
  [{ 'mosquitto.conf': '# Mine\rpassword_file passwords\r' }, 'carriage return'],
  [{ acl: 'user bob\n# not now\rtopic a' }, 'acl:2: a carriage return'],
  [{ 'mosquitto.conf': 'connection a\naddress a\ntopic a sideways' }, 'in, out or both'],
  [{ 'mosquitto.conf': DYNAMIC_CONF, 'dynamic.json': '{"clients": [' }, 'not valid JSON'],
  [
    { 'mosquitto.conf': DYNAMIC_CONF, 'dynamic.json': dynamicOf({ acls: [subscribe('Regex', 'a')] }) },
    'roles.0.acls.0.acltype',
  ],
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
    const bind = (filter) => filter.replace(/%[cu]/g, (name) => (name === '%c' ? clientId : username))
    return decide('topic', (filter) => filter) ?? decide('pattern', bind) ?? false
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

  test('every listener that is carried over lets in those whom Mosquitto let in there', async () => {
    const barring = [
      ...['protocol http_api', 'protocol mqttsn', 'protocol quic', 'accept_protocol_versions 5', 'socket_domain ipv6'],
      ...['enable_proxy_protocol 2', 'websockets_origin https://a.example', 'tls_keyform engine'],
      ...['use_identity_as_username true', 'use_subject_as_username true', 'mount_point a/'],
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
        const imported = carry(files, '2.1')
        for (const [index, { port }] of imported.config.listen.entries()) {
          const { host, bar } = all[port - 1]
          const [mine, scope] = [inForce[port - 1], own ? inForce[port - 1] : inForce.flat()]
          const setting = own
            ? mine.findLast((line) => line.includes('allow_anonymous'))
            : (mine.findLast((line) => line.startsWith('listener_allow')) ??
              scope.findLast((line) => /^allow/.test(line)))
          const anonymous = setting?.endsWith('true') === true
          const passwords = scope.includes('password_file passwords')
          expect([bar, host === ' ::']).toEqual([undefined, false])
          const getsIn = async (...login) => /^(anonymous|bob)$/.test(await loginAt(imported, index, ...login))
          expect([await getsIn(), await getsIn('bob', 'bob-pw')]).toEqual([anonymous, passwords || anonymous])
          expect(await getsIn('bob', 'wrong')).toBe(anonymous && !passwords)
          for (const user of [undefined, 'bob']) {
            const identity = imported.access.identityAt(imported.config.listen[index], user)
            const permits = identity && imported.access.permitsOf(identity, 'id')
            if (permits) expect(permits.mayReceive(Topic.of('plant/keys/k'))).toBe(!scope.includes('acl_file acl'))
          }
          carried++
        }
      },
    )
    await fc.assert(property, { ...SEEDED, numRuns: 250 })
    expect(carried).toBeGreaterThan(50)
  })

  const acls = [subscribe('Pattern', 'a/%u/#', true), subscribe('Literal', 'a/+', false)]
  const SITES = [
    ...Object.keys(SAMPLE).map((name) => [name, SAMPLE]),
    ['mosquitto.conf', { 'mosquitto.conf': `${BRIDGES}\npersistent_client_expiration 2d\nmax_packet_size 100` }],
    ['dynamic.json', { 'mosquitto.conf': DYNAMIC_CONF, 'dynamic.json': dynamicOf({ acls, allowwildcardsubs: true }) }],
  ]

  test.each(SITES)('a damaged %s gives a config that passes --strict, or a clear error', (name, files) => {
    const pieces = [...'#+/:$*\n \'"[', '%c', '%u', '{{.A}}', '{1}', '\u2028', '\u0007']
    fc.assert(
      fc.property(mutationsOf(files[name], pieces), (text) => {
        const file = writeFiles({ ...files, [name]: text })('mosquitto.conf')
        let imported = ''
        try {
          imported = importMosquitto(file, '2.0').text
        } catch (error) {
          return void expect(error).toBeInstanceOf(UserError)
        }
        expect(findings(imported)).toEqual([])
      }),
      { ...SEEDED, numRuns: 300 },
    )
  })
})
