import { describe, expect, test } from 'vitest'
import { createAuthority, serverCertificate } from '../../support/certificates.js'
import { findings, TEST_HASH, writeFiles } from '../support.js'

const saying = (...causes) => causes.map((cause) => expect.stringContaining(cause))
const user = (permissions, more) => ({ username: 'u', password: TEST_HASH, permissions, ...more })

describe('listeners', () => {
  test.each([
    ['tcp://:1', 'ws://127.0.0.1:1', true],
    ['tcp://0.0.0.0:1', 'tcp://localhost:1', true],
    ['tcp://[::]:1', 'tcp://0.0.0.0:1', true],
    ['tcp://0.0.0.0:1', 'tcp://[::1]:1', false],
    ['tcp://127.0.0.1:1', 'tcp://127.0.0.2:1', false],
    ['tcp://:0', 'ws://:0', false],
  ])('%s and %s clash: %s', (one, other, clash) => {
    expect(findings({ listen: [one, other], anonymous: {} })).toEqual(clash ? saying('already taken') : [])
  })

  test('the API has a port too, and should not send tokens in clear', () => {
    expect(findings({ api: { listen: 'http://0.0.0.0:1883', tokens: ['plain'] } })).toEqual(
      saying('already taken', 'unencrypted', 'is plain text'),
    )
  })

  test('one beyond loopback needs someone who may log in', () => {
    expect(findings({ listen: ['tcp://:1'] })).toEqual(saying('error listen[0]: tcp://:1 is not on loopback'))
    expect(findings({ listen: ['tcp://:1'], plugins: [{ module: 'login' }] })).toEqual(saying('warning listen[0]'))
    expect(findings({ listen: ['tcp://:1'], principals: [{}] })).toEqual(saying('username: is missing'))
  })
})

describe('files', () => {
  const tls = (certificate) => findings({ listen: ['mqtts://127.0.0.1'], certificate })

  test('certificates must be there, be PEM and match', () => {
    const { certificate, authority, server } = serverCertificate()
    const path = writeFiles({ cut: server.pem.cert.slice(0, 200), locked: '-----BEGIN ENCRYPTED PRIVATE KEY-----' })
    expect(tls(certificate)).toEqual([])
    expect(tls(undefined)).toEqual(saying('needs a certificate'))
    expect(tls({ ...certificate, key: authority.key })).toEqual(saying('does not match'))
    expect(tls({ ...certificate, key: path('locked') })).toEqual(saying('is encrypted'))
    expect(tls({ ca: path('gone'), cert: path('cut'), key: server.cert })).toEqual(
      saying('no such file', 'cut short', 'PEM private key'),
    )
  })

  test('expiry is a warning', () => {
    const authority = createAuthority()
    const lasting = (days) => {
      const { cert, key } = authority.server({ days })
      return tls({ cert, key })
    }
    expect(lasting(-2)).toEqual(saying('warning certificate.cert: the certificate of CN=hub expired on'))
    expect(lasting(5)).toEqual(saying('expires on'))
  })

  test('plugins, credentials and folders', () => {
    const path = writeFiles({ file: '' })
    const config = {
      plugins: [{ module: path('gone.mjs') }],
      cluster: { name: 'c', nats: ['nats://h'], credentials: path(), certificate: { cert: path('file') } },
      storage: { dir: path('file/data') },
    }
    expect(findings(config)).toEqual(
      saying('no such file', 'cluster.credentials: cannot read', 'go together', 'PEM', 'is not a folder'),
    )
  })
})

describe('principals', () => {
  test('that clash, or cannot log in', () => {
    expect(findings({ principals: [{ username: 'a' }] })).toEqual(saying('a cannot log in'))
    expect(findings({ principals: [user([], { password: 'x' })] })).toEqual(saying('is plain text'))
    const principals = [user([], { serialnumber: '255' }), { username: 'b', serialnumber: '0xFF' }]
    expect(findings({ principals })).toEqual(saying('is never accepted', 'duplicate serial 255'))
  })

  test.each([
    [{ permit: ['a/#', 'a/b'] }, ['permit a/b is pointless: permit a/# (line 1) covers it']],
    [{ permit: ['a', 'a'] }, ['permit[1]']],
    [{ permit: ['#', '+/#'] }, ['permit +/# is pointless']],
    [{ permit: ['a/+', 'a/%c'] }, ['permit a/%c is pointless']],
    [{ permit: ['a/b', 'c'], deny: ['a/#'] }, ['deny a/# (line 1) covers it']],
    [{ permit: ['a'], deny: ['b'] }, ['no permit reaches it']],
    [{ permit: ['$SYS/x'] }, ['only the broker publishes']],
    [{ permit: ['a/%c', 'a/%u', 'a/b', '$x'], deny: ['a/z'] }, []],
    [{ permit: ['#', '$x/#'] }, []],
  ])('pointless rules in %j', (rules, causes) => {
    expect(findings({ principals: [user([{ action: 'pub', ...rules }])] })).toEqual(saying(...causes))
  })

  test('%u means nothing for anonymous', () => {
    expect(findings({ anonymous: { permissions: [{ action: 'sub', permit: ['%u'] }] } })).toEqual(
      saying('no user name'),
    )
  })
})

describe('routes', () => {
  const route = (source, target) => ({ source: { topic: source }, target: { topic: target } })

  test('duplicates, and captures without a wildcard', () => {
    const subscriptions = [route('a', 'b'), route('a', 'b'), route('c/+', 'd/{2}'), route('e/+', 'f/{0}')]
    expect(findings({ subscriptions })).toEqual(saying('duplicate route a → b', '{2} names no', '{0} names no'))
  })

  test('that nobody may publish to or subscribe to', () => {
    const principals = [
      user([
        { action: 'pub', permit: ['in/#'], deny: ['in/shut'] },
        { action: 'sub', permit: ['out/%c'] },
      ]),
    ]
    const subscriptions = [
      route('in/+', 'mid/{1}'),
      route('mid/x', 'out/x'),
      route('$SYS/a', 'out/a'),
      route('in/shut', 'far'),
    ]
    expect(findings({ principals, subscriptions })).toEqual(saying('publish to in/shut', 'subscribe to far'))
  })
})

test('bridges that repeat, carry nothing or lead back here', () => {
  const out = [{ topic: 'a' }]
  const bridges = [
    { name: 'self', url: 'tcp://127.0.0.1:1883', out },
    { name: 'idle', url: 'tcp://h' },
    { name: 'idle', url: 'tcp://g', out },
    { name: 'half', url: 'tcp://f', password: 'x', out },
  ]
  expect(findings({ bridges })).toEqual(
    saying("broker's own", 'carries nothing', 'duplicate bridge', 'needs a username'),
  )
})

test.each([
  [{ in: [{ topic: 'a', prefix: '$SYS/' }] }, 'starts with $'],
  [{ in: [{ topic: 'a', target: '$SYS/a' }] }, 'starts with $'],
  [{ out: [{ topic: 'a/#', target: 'b/{2}' }] }, '{2} names no wildcard'],
  [{ out: [{ topic: 'a', prefix: 'p/', target: 'b' }] }, 'cannot go with a target'],
  [{ out: [{ topic: 'a' }], alpn: 'mqtt' }, 'is not used'],
  [{ out: [{ topic: 'a' }], status: { topic: 'a/#' } }, 'contains a wildcard'],
])('a bridge with %j', (keys, words) => {
  expect(findings({ bridges: [{ name: 'b', url: 'tcp://h', ...keys }] })).toEqual(saying(words))
})

test('two bridges with one login are named without the token in their URL', () => {
  const bridge = { url: 'wss://h/mqtt?token=secret', clientId: 'same', out: [{ topic: 'a' }] }
  const found = findings({ bridges: ['a', 'b'].map((name) => ({ name, ...bridge })) })
  expect(found).toEqual(saying('duplicate client id same at wss://h/mqtt ('))
})

test('a bad listener does not keep a bridge from being checked', () => {
  const bridges = [{ name: 'b', url: 'tcp://127.0.0.1:1', out: [{ topic: '#' }] }]
  expect(findings({ listen: ['1883', 'tcp://127.0.0.1:1'], bridges })).toEqual(saying('not a URL', "broker's own"))
})

test.each([
  [{ storage: { dir: '~/data' } }, 'warning storage.dir: ~ is not the home folder'],
  [{ principals: [user([{ action: 'sub', permit: ['#'], deny: ['keys/*'] }])] }, '* stands only for itself'],
  [{ principals: [user([{ action: 'pub', permit: ['#'], deny: ['%U/name'] }])] }, '%U stands only for itself'],
  [{ cluster: { name: 'c', nats: ['nats://127.0.0.1'], token: '{{TOKEN}}' } }, 'looks like a variable'],
])('what other programs would expand draws a warning: %j', (input, words) => {
  expect(findings(input)).toEqual(saying(words))
})
