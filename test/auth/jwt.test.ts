import { generateKeyPairSync } from 'node:crypto'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { SignJWT, UnsecuredJWT } from 'jose'
import { expect, onTestFinished, test } from 'vitest'
import { configFrom } from '../../src/config/load.js'
import { codeOf, roles } from '../registry/support.js'
import { apiOf } from '../support/api.js'
import { tempFolder } from '../support/cli.js'
import { eventually, startHub } from '../support/hub.js'
import { connect, persistent, texts } from '../support/raw-client.js'

const HOUR = 3_600_000
const SECRET = 'a secret that is long enough for HS256'
const KEYS = generateKeyPairSync('ec', { namedCurve: 'P-256' })
const OTHER_KEYS = generateKeyPairSync('ec', { namedCurve: 'P-256' })
const PUBLIC_PEM = KEYS.publicKey.export({ type: 'spki', format: 'pem' })

const inHours = (hours) => Math.floor((Date.now() + hours * HOUR) / 1000)
const claims = (more) => ({ sub: 'd1', exp: inHours(1), ...more })
const sign = (more, key = Buffer.from(SECRET), header = { alg: 'HS256' }) =>
  new SignJWT(claims(more)).setProtectedHeader(header).sign(key)
const loginBy = async (token) => ({ username: 'ignored', password: Buffer.from(await token) })
const inputOf = (jwt) => ({ roles, jwt: { role: 'device', ...jwt } })

function fileOf(text) {
  const file = join(tempFolder(), 'key.pem')
  writeFileSync(file, text)
  return file
}

test("a token's subject is the user, with the permits of jwt.role", async () => {
  const started = await startHub(inputOf({ secret: SECRET }))
  const client = await connect(started.port, await loginBy(sign()))
  expect([await client.subscribe('dev/d1/#'), await client.subscribe('dev/ignored/#')]).toEqual([1, 0x87])
  expect([await codeOf(started), await codeOf(started, await loginBy('no token'))]).toEqual([0x87, 0x86])
  await apiOf(started).call('bans.add', { user: 'd1' })
  await client.closed()
  expect(await codeOf(started, await loginBy(sign()))).toBe(0x8a)
})

test('no expired, unsigned, altered or wrongly signed token gets in, and the log says why without quoting it', async () => {
  const started = await startHub(inputOf({ secret: SECRET, algorithms: ['HS256'], issuer: 'us', audience: 'mqtt' }))
  const good = { iss: 'us', aud: 'mqtt' }
  const [header, , signature] = (await sign(good)).split('.')
  const otherPayload = (await sign({ ...good, sub: 'admin' })).split('.')[1]
  const cases = [
    [sign({ ...good, exp: inHours(-1) }), 'expired at'],
    [sign({ ...good, exp: -1e300 }), 'expired at 1970'],
    [sign({ ...good, exp: undefined }), 'has no exp'],
    [sign({ ...good, exp: Date.now() }), 'not in seconds'],
    [sign({ ...good, nbf: inHours(1) }), 'not valid yet'],
    [sign({ ...good, sub: undefined }), 'has no sub'],
    [sign({ ...good, sub: 'a\0b' }), 'no user name'],
    [sign({ ...good, iss: 'them' }), 'wrong iss'],
    [sign({ ...good, aud: 'web' }), 'wrong aud'],
    [sign(good, Buffer.from(`${SECRET}!`)), 'wrong signature'],
    [sign(good, undefined, { alg: 'HS512' }), 'not signed with HS256'],
    [new UnsecuredJWT(claims(good)).encode(), 'not signed with HS256'],
    [`${header}.${otherPayload}.${signature}`, 'wrong signature'],
    [`${header}.${otherPayload}.`, 'wrong signature'],
    ['eyJ.e30.', 'malformed'],
  ]
  const refusals = []
  started.broker.events.refused.on((_connection, { why }) => refusals.push(why))
  for (const [token] of cases) expect(await codeOf(started, await loginBy(token))).toBe(0x86)
  expect(refusals).toEqual(cases.map(([, why]) => expect.stringContaining(why)))
  expect(started.logged.join('')).not.toContain('eyJ')
  expect(await codeOf(started, await loginBy(sign(good)))).toBe(0)
})

test('a public key is not taken for a secret, nor a key that the token brings', async () => {
  const started = await startHub(inputOf({ key: fileOf(PUBLIC_PEM) }))
  const code = async (...args) => codeOf(started, await loginBy(sign({}, ...args)))
  expect(await code(KEYS.privateKey, { alg: 'ES256' })).toBe(0)
  expect(await code(Buffer.from(PUBLIC_PEM))).toBe(0x86)
  expect(await code(OTHER_KEYS.privateKey, { alg: 'ES256', jwk: OTHER_KEYS.publicKey.export({ format: 'jwk' }) })).toBe(
    0x86,
  )
})

test('keys come from a JWKS URL, and its failure is not blamed on the token', async () => {
  let status = 500
  const keys = [{ ...KEYS.publicKey.export({ format: 'jwk' }), kid: 'one' }]
  const server = createServer((_request, response) => response.writeHead(status).end(JSON.stringify({ keys })))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  onTestFinished(() => void server.close().closeAllConnections())
  const started = await startHub(inputOf({ jwks: `http://127.0.0.1:${server.address().port}/keys` }))
  const code = async (key, kid) => codeOf(started, await loginBy(sign({}, key, { alg: 'ES256', kid })))
  expect(await code(KEYS.privateKey, 'one')).toBe(0x88)
  status = 200
  expect(await code(KEYS.privateKey, 'one')).toBe(0)
  expect([await code(OTHER_KEYS.privateKey, 'one'), await code(OTHER_KEYS.privateKey, 'two')]).toEqual([0x86, 0x86])
})

test.each([0, 60_000])(
  'a client with the keepalive %i is disconnected when its token expires, and keeps its session',
  async (keepalive) => {
    const started = await startHub(inputOf({ secret: SECRET }))
    const client = await connect(started.port, persistent('c', { keepalive, ...(await loginBy(sign())) }))
    await client.subscribe('dev/d1/#')
    await started.skip(HOUR / 2)
    await client.ping()
    await started.skip(HOUR / 2)
    expect(await client.closed()).toMatchObject([{ cmd: 'disconnect', reasonCode: 0xa0 }])
    await apiOf(started).call('publish', { topic: 'dev/d1/cmd', payload: 'go', qos: 1 })
    const back = await connect(started.port, persistent('c', await loginBy(sign({ exp: inHours(2) }))))
    expect(texts(await back.receive())).toEqual(['go'])
  },
)

test("a plugin's grant expires too", async () => {
  const module = join(tempFolder(), 'grants.mjs')
  writeFileSync(
    module,
    "export default (hub) => hub.hooks.add('client.authenticate', ({ username }) => ({ value: { expiresAt: new Date(Number(username)) } }))",
  )
  const started = await startHub({ plugins: [{ module }] })
  expect(await codeOf(started, { username: '1' })).toBe(0x87)
  const client = await connect(started.port, { username: String(Date.now() + HOUR) })
  await started.skip(HOUR)
  expect(await client.closed()).toMatchObject([{ reasonCode: 0xa0 }])
  await eventually(() => expect(started.broker.counters.endings['login-expired']).toBe(1))
})

test('a reload disconnects the holders of tokens only if the jwt section changed', async () => {
  const started = await startHub(inputOf({ secret: SECRET }))
  const client = await connect(started.port, await loginBy(sign()))
  await started.reload(inputOf({ secret: SECRET }))
  await client.ping()
  await started.reload(inputOf({ secret: `${SECRET}!` }))
  expect(await client.closed()).toMatchObject([{ reasonCode: 0x87 }])
})

test.each([
  [{}, 'exactly one'],
  [{ secret: SECRET, jwks: 'https://example.org/keys' }, 'exactly one'],
  [{ secret: 'short' }, 'guessed'],
  [{ secret: PUBLIC_PEM }, 'is a key'],
  [{ secret: SECRET, algorithms: ['RS256'] }, 'does not suit'],
  [{ secret: SECRET, algorithms: ['none'] }, 'not a choice'],
  [{ secret: SECRET, role: 'devise' }, 'no role devise'],
  [{ jwks: 'http://example.org/keys' }, 'not an https URL'],
])('the config %j is refused', (jwt, message) => {
  expect(() => configFrom(inputOf(jwt))).toThrow(message)
})
