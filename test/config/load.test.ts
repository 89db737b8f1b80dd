import { readdirSync, readFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import fc from 'fast-check'
import { afterEach, describe, expect, test, vi } from 'vitest'
import { ConfigError, configFrom, loadConfig } from '../../src/config/load.js'
import { memoryLimits, thisMachine } from '../../src/config/schema/memory-limits.js'
import { ROOT, startProgram } from '../support/cli.js'
import { configOf, diagnose, findings, SEEDED, TEST_HASH, writeFiles } from './support.js'

const MiB = 2 ** 20
const EVERY_SECTION = {
  listen: ['tcp://127.0.0.1:1883'],
  origins: ['HTTPS://Example.org:443/'],
  certificate: {},
  principals: [{ username: 'a', password: TEST_HASH, from: ['::1'], permissions: [{ action: 'pub', permit: ['a'] }] }],
  anonymous: { permissions: [{ action: 'sub', permit: ['#'], deny: ['x'] }] },
  subscriptions: [{ source: { topic: 'a', qos: 1 }, target: { topic: 'b', qos: 2, retain: true } }],
  sessions: { keepalive: { max: '1m' }, queue: { qos0: true, priorities: [{ topic: 'a/#', priority: 9 }] } },
  api: { listen: 'http://127.0.0.1:8080', tokens: [TEST_HASH] },
  plugins: [{ module: 'audit' }],
  bridges: [{ name: 'up', url: 'mqtt://example.org', out: [{ topic: 'b' }], in: [{ topic: 'c', prefix: 'up/' }] }],
  cluster: { name: 'c', nats: ['nats://127.0.0.1:4222'], replicas: 3 },
}

afterEach(() => vi.unstubAllEnvs())

test('with no file, the defaults', () => {
  vi.stubEnv('XDG_DATA_HOME', '/data')
  expect(loadConfig(undefined)).toMatchObject({
    diagnostics: [],
    config: {
      name: 'hubctl',
      listen: [{ url: 'tcp://127.0.0.1:1883', transport: 'tcp', host: '127.0.0.1', port: 1883, loopback: true }],
      sessions: { expiry: 30 * 86_400_000, window: 1024, keepQos0: false, maxQueuedQos0: undefined },
      limits: { packetSize: 16 * MiB, unreleased: 32_768, ...memoryLimits({}, thisMachine()) },
      storage: { dir: '/data/hubctl/hubctl', max: 8192 * MiB, overflow: 'refuse', retention: undefined },
      logger: { console: true, level: 'info' },
      shutdown: { timeout: 10_000 },
    },
  })
})

test('each section takes the shape that the broker uses', () => {
  expect(configFrom(EVERY_SECTION)).toMatchObject({
    origins: ['https://example.org'],
    routes: [{ source: 'a', target: 'b', maxQos: 1, retain: true }],
    sessions: { maxKeepalive: 60_000, keepQos0: true, priorities: [{ topic: 'a/#', priority: 9 }] },
    api: { listen: 'http://127.0.0.1:8080', tokens: [{ token: TEST_HASH, scope: 'admin' }] },
    plugins: [{ name: 'audit', module: 'audit', options: {} }],
    bridges: [{ version: 5, keepalive: 60_000, out: [{ topic: 'b', prefix: '', qos: 1 }] }],
  })
  expect(() => configFrom({ limits: { queue: 0 } })).toThrow('limits.queue: 0 is out of range')
})

test('every problem is reported in one pass, in order, at its line and column', () => {
  const yaml = `listen: [tcp://127.0.0.1:1, 'tcp://127.0.0.1:1']
principals:
  - username: a
    pasword: x
  - {username: a, password: '${TEST_HASH}', permissions: [{action: write}]}
subscriptions:
  - {source: {topic: 'a/#/b'}, target: {topic: b}}
  - {source: {topic: 'c/#'}, target: {topic: c/d}}
  - source: {topic: e}
sys: {interval: 20}`
  expect(diagnose(yaml).map(({ line, column, key }) => `${line}:${column} ${key}`)).toEqual([
    '1:29 listen[1]',
    '4:5 principals[0].pasword',
    '5:5 principals[1]',
    '5:120 principals[1].permissions[0].action',
    '7:22 subscriptions[0].source.topic',
    '8:5 subscriptions[1]',
    '9:5 subscriptions[2].target',
    '10:17 sys.interval',
  ])
})

test.each([
  ['princpals: []', 'Did you mean principals?'],
  ['Listen: []', 'Did you mean listen?'],
  ['routes: []', 'Did you mean subscriptions?'],
  ['principals: [{user: a}]', 'Did you mean username?'],
  ['storage.dir: x', 'Nest it: storage: {dir: …}.'],
  ['hooks: {colour: red}', 'Check its indentation. The keys here are timeout.'],
])('the unknown key in %s gets one error and a suggestion', (yaml, fix) => {
  expect(diagnose(yaml)).toMatchObject([{ severity: 'error', fix }])
})

test.each([
  ['listener 1883', 'init --from-mosquitto'],
  ['anonymous: true', 'The keys here are from, role, permissions.'],
])('the fix for %s says what belongs there', (yaml, fix) => {
  expect(diagnose(yaml)).toMatchObject([{ severity: 'error', fix: expect.stringContaining(fix) }])
})

test.each([
  ['- a', 'the config must be keys with values, not a list'],
  ['listen: tcp://:1', 'must be a list, not a single value'],
  ['anonymous:', 'has no value'],
  ['anonymous: {from: []}', 'is an empty list'],
  ['anonymous: {from: [10.0.0.0/33]}', 'is not an address or a range'],
  ['anonymous: {permissions: [{action: sub, permit: [$dev-%c]}]}', 'cannot hold %c or %u'],
  ['anonymous: {permissions: [{action: sub, deny: [$share/g/a]}]}', 'not part of a topic'],
  ['name: ../etc', 'is not a usable name'],
  ['origins: ["*.example.org"]', 'is not an origin'],
  ['message: {length: {max: 256m}}', 'out of range'],
  ['limits: {unreleased: 65536}', 'out of range'],
  ['limits: {connections: 0}', 'out of range'],
  ['sys: {interval: 30d}', 'out of range'],
  ['subscriptions: [{source: {topic: a}, target: {topic: b/+}}]', 'contains a wildcard'],
  ['subscriptions: [{source: {topic: a}, target: {topic: $SYS/b}}]', 'starts with $'],
  ['principals: [{username: a, serialnumber: 0A1B}]', 'is not a serial number'],
  ['principals: [{username: a, fingerprint: AB}]', 'is not a SHA-256 fingerprint'],
  ["api: {listen: 'http://127.0.0.1:1'}", 'api.tokens: is missing'],
  ['listen: ["tcp://:70000"]', 'out of range'],
  ['listen: ["tcp://::1:1883"]', 'is not a URL'],
])('%s is refused', (yaml, cause) => {
  expect(findings(yaml)).toEqual([expect.stringContaining(cause)])
})

test.each([
  ['mqtt://:1883', { transport: 'tcp', host: '', loopback: false }],
  ['TCP://LocalHost', { host: 'localhost', port: 1883, loopback: true }],
  ['ws://[::1]:80/mqtt', { transport: 'ws', host: '::1', port: 80, loopback: true }],
  ['tcp://[::]:0', { host: '::', port: 0, loopback: false }],
  ['tcp://127.example.org:1', { loopback: false }],
])('the listener %s', (url, listener) => {
  expect(configFrom({ listen: [url], anonymous: {} }).listen).toMatchObject([listener])
})

describe("OpenEdge's keys", () => {
  const OLD = `mark: m
message:
  ingress: {qos0: {buffer: {size: 1}}, qos1: {buffer: {size: 1}, cleanup: {retention: 48h, interval: 1m}}}
  egress: {qos1: {buffer: {size: 100}, retry: {interval: 20s}}}
  length: {max: '255m'}
status: {logging: {enable: true}}
logger: {path: var/hub.log, age: {max: 2}, size: {max: 3}}`

  test('take effect where they have a meaning, and small buffers shrink no limit', () => {
    expect(configOf(OLD)).toMatchObject({
      sessions: { window: 100, retryInterval: 20_000 },
      limits: { ...configOf('{}').limits, packetSize: 255 * MiB },
      storage: { retention: 48 * 3_600_000 },
      statusInterval: 60_000,
      logger: { path: resolve('var/hub.log'), console: false, maxAge: 2 * 86_400_000, maxSize: 3 * MiB },
    })
  })

  test('draw a note where they have none', () => {
    expect(diagnose(OLD).map(({ severity, key }) => `${severity} ${key}`)).toEqual([
      'note mark',
      'note message.ingress.qos0.buffer.size',
      'note message.ingress.qos1.buffer.size',
      'note message.ingress.qos1.cleanup.interval',
    ])
  })

  test('read 0 as not set', () => {
    const zeros = `message:
  length: {max: 0}
  ingress: {qos1: {cleanup: {retention: 0}}}
  egress: {qos0: {buffer: {size: 0}}, qos1: {buffer: {size: 0}, retry: {interval: 0s}}}
logger: {age: {max: 0}, size: {max: 0}, backup: {max: 0}}
shutdown: {timeout: 0}`
    expect(configOf(zeros)).toEqual(configOf('{}'))
  })
})

test('--listen replaces the list, and with it the need for certificates', () => {
  const yaml = 'listen: [ssl://0.0.0.0:8883]\ncertificate: {cert: gone.pem, key: gone.key}'
  expect(findings(yaml)).toHaveLength(3)
  expect(findings(yaml, { listen: ['tcp://127.0.0.1:1'] })).toEqual([])
  expect(diagnose(yaml, { listen: ['1883'] })).toEqual([expect.objectContaining({ key: '--listen' })])
})

test('a byte order mark and CRLF change nothing, and other encodings are named', () => {
  const yaml = readFileSync(join(ROOT, 'fixtures/configs/plant.yml'), 'utf8')
  const path = writeFiles({
    windows: `\ufeff${yaml.replaceAll('\n', '\r\n')}`,
    wide: Buffer.from(`\ufeff${yaml}`, 'utf16le'),
  })
  expect(loadConfig(path('windows')).config).toEqual({ ...configOf(yaml), file: path('windows') })
  expect(() => loadConfig(path('wide'))).toThrow('is UTF-16, not UTF-8 text')
  expect(() => loadConfig(path('absent'))).toThrow(ConfigError)
})

test('any value at any key gives a config or diagnostics', () => {
  const pathsIn = (value) =>
    typeof value === 'object'
      ? Object.keys(value).flatMap((key) => [[key], ...pathsIn(value[key]).map((p) => [key, ...p])])
      : []
  const edit = fc.tuple(
    fc.constantFrom(...pathsIn(EVERY_SECTION)),
    fc.option(fc.jsonValue({ maxDepth: 2 }), { nil: undefined }),
  )
  fc.assert(
    fc.property(fc.array(edit, { minLength: 1, maxLength: 3 }), (edits) => {
      const input = structuredClone(EVERY_SECTION)
      for (const [path, value] of edits) {
        Object(path.slice(0, -1).reduce((node, key) => node?.[key], input))[path.at(-1)] = value
      }
      for (const { message } of diagnose(input)) expect(message).not.toContain('undefined')
    }),
    { ...SEEDED, numRuns: 1000 },
  )
})

test.each(readdirSync(join(ROOT, 'fixtures/configs')))('the example %s has nothing to report', (name) => {
  vi.stubEnv('CLOUD_PASSWORD', 'secret')
  expect(loadConfig(join(ROOT, 'fixtures/configs', name)).diagnostics).toEqual([])
})

test.each(['configuration', 'security', 'migrating'])('the YAML in docs/%s.md has nothing to report', (page) => {
  const blocks = [...readFileSync(join(ROOT, `docs/${page}.md`), 'utf8').matchAll(/```yaml\n(.*?)```/gs)]
  expect(blocks.length).toBeGreaterThan(0)
  for (const [, yaml] of blocks) expect(findings(yaml)).toEqual([])
})

test('the JSON Schema and the key reference are current', async () => {
  const check = startProgram(process.execPath, [join(ROOT, 'bin/write-config-reference.js'), '--check'])
  expect(await check.done).toMatchObject({ code: 0, stderr: '' })
})

test('an item of listen is a URL, or keys with a url', () => {
  expect(configOf("listen: [{url: 'ws://127.0.0.1:81'}]").listen).toEqual(
    configOf('listen: [ws://127.0.0.1:81]').listen,
  )
  expect(findings({ listen: [{ url: 'x', port: 1 }] })).toEqual([
    'error listen[0].url: is not a URL',
    'error listen[0].port: is not a known key',
  ])
})
