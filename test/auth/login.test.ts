import { describe, expect, test } from 'vitest'
import { hashPassword } from '../../src/auth/password.js'
import { FREE_FAILURES } from '../../src/auth/throttle.js'
import { TEST_HASH } from '../config/support.js'
import { accessOf, logIn, outcomeOf, peerOf } from './support.js'

const user = (more) => ({ username: 'u', password: TEST_HASH, ...more })
const FOREIGN = { foreignOrigin: 'https://other.example' }

test('with no principals, loopback is open and credentials are ignored', async () => {
  const access = accessOf({})
  expect(logIn(access, 'anyone', 'anything')).toEqual({ identity: { kind: 'open' } })
  expect(await outcomeOf(access, undefined, undefined, { loopback: false })).toBe('not-authorized')
  expect(await outcomeOf(access, 'anyone', 'anything', FOREIGN)).toBe('not-authorized')
})

test('with principals, only the right password lets anyone in, also on loopback', async () => {
  const access = accessOf({ principals: [user()] })
  expect(logIn(access, 'u', 'test', FOREIGN)).toEqual({ identity: { kind: 'principal', username: 'u' } })
  expect(await outcomeOf(access)).toBe('not-authorized')
  for (const attempt of [['u', 'wrong'], ['u'], ['U', 'test'], ['__proto__', 'test']]) {
    expect(await outcomeOf(access, ...attempt)).toBe('bad-credentials')
  }
})

test('anonymous is for clients with no name, and a name that is only claimed is not kept', async () => {
  const access = accessOf({ principals: [user()], anonymous: {} })
  expect(await outcomeOf(access, '')).toBe('anonymous')
  expect(await outcomeOf(access, 'stranger', 'x')).toBe('bad-credentials')
  expect(await outcomeOf(access, undefined, undefined, FOREIGN)).toBe('not-authorized')
  expect(logIn(accessOf({ anonymous: {} }), 'admin', 'x')).toEqual({ identity: { kind: 'anonymous' } })
})

test.each([
  ['10.0.0.0/8', '10.2.3.4', true],
  ['10.0.0.0/8', '::ffff:10.2.3.4', true],
  ['10.0.0.0/8', '::ffff:11.2.3.4', false],
  ['::ffff:10.0.0.0/104', '10.2.3.4', true],
  ['10.0.0.1', '10.0.0.2', false],
  ['fe80::/10', 'fe80::1%eth0', true],
  ['::/0', '::ffff:10.2.3.4', false],
  ['0.0.0.0/0', '::1', false],
  ['0.0.0.0/0', '', false],
])('from %s admits %s: %s', async (range, address, admitted) => {
  const access = accessOf({ principals: [user({ from: [range] })], anonymous: { from: [range] } })
  expect(await outcomeOf(access, 'u', 'test', { address })).toBe(admitted ? 'u' : 'bad-credentials')
  expect(await outcomeOf(access, undefined, undefined, { address })).toBe(admitted ? 'anonymous' : 'not-authorized')
})

describe('a certificate', () => {
  const PRINT = Array(32).fill('AB').join(':')
  const principals = [
    user(),
    { username: 'by-name' },
    { username: 'by-serial', serialnumber: '18446744073709551617' },
    { username: 'by-print', fingerprint: PRINT.toLowerCase() },
  ]
  const as = (username, certificate, peer) =>
    outcomeOf(accessOf({ principals }), username, undefined, {
      certificate: { commonName: 'other', serialNumber: '01', fingerprint256: '00', ...certificate },
      ...peer,
    })

  test.each([
    ['by-name', { commonName: 'by-name' }],
    ['by-serial', { serialNumber: '010000000000000001' }],
    ['by-print', { fingerprint256: PRINT }],
  ])('is %s, with or without that user name, and nobody else', async (name, certificate) => {
    expect(await as(undefined, certificate)).toBe(name)
    for (const { username } of principals) {
      expect(await as(username, certificate)).toBe(username === name ? name : 'bad-credentials')
    }
  })

  test('cannot replace a password, a serial number or a fingerprint with its CN', async () => {
    for (const name of ['u', 'by-serial', 'by-print']) {
      expect(await as(name, { commonName: name })).toBe('bad-credentials')
      expect(await as(undefined, { commonName: name })).toBe('not-authorized')
    }
  })

  test('is required, and does not log in a foreign page', async () => {
    expect(await outcomeOf(accessOf({ principals }), 'by-name', 'x')).toBe('bad-credentials')
    expect(await as(undefined, { commonName: 'by-name' }, FOREIGN)).toBe('not-authorized')
    expect(await as('by-name', { commonName: 'by-name' }, FOREIGN)).toBe('bad-credentials')
  })
})

test('once any hash is slow, every kind of failure waits for one', async () => {
  const slow = user({ username: 'slow', password: await hashPassword('test') })
  const access = accessOf({ principals: [user(), slow, { username: 'cert' }] })
  const logins = ['slow', 'u', 'cert', 'unknown'].map((name) => logIn(access, name, 'wrong'))
  for (const login of logins) await expect(login).resolves.toMatchObject({ refused: 'bad-credentials' })
  expect(JSON.stringify(await logins[2])).toContain('logs in with a certificate')
})

test('a checked password is remembered across a reload, but does not log in another name', async () => {
  const input = { principals: [user({ password: await hashPassword('test') })] }
  const before = accessOf(input)
  await expect(logIn(before, 'u', 'test')).resolves.toHaveProperty('identity')
  const after = accessOf(input, before)
  expect(logIn(after, 'u', 'test')).toHaveProperty('identity')
  await expect(logIn(after, 'unknown', 'test')).resolves.toHaveProperty('refused')
})

test('after repeated failures an address waits, even with the right password, and others do not', async () => {
  const access = accessOf({ principals: [user()] })
  for (let n = 0; n < FREE_FAILURES; n++) expect(logIn(access, 'u', 'wrong')).toHaveProperty('refused')
  expect(logIn(access, 'u', 'test', { address: '10.0.0.1' })).toHaveProperty('identity')
  await expect(logIn(access, 'u', 'test')).resolves.toHaveProperty('identity')
})

test('a reload revokes a login whose password, range or user has gone, and no other', () => {
  const before = accessOf({ principals: [user()] })
  const identity = { kind: 'principal', username: 'u' }
  const after = (principal, who = identity) => accessOf({ principals: [principal] }).revoked(who, peerOf(), before)
  expect(after(user({ permissions: [{ action: 'pub', permit: ['a'] }], from: ['127.0.0.1'] }))).toBeUndefined()
  expect(after(user({ password: 'new' }))).toBe('the password of u changed')
  expect(after(user({ from: ['10.0.0.0/8'] }))).toContain('not in the from list')
  expect(after(user({ username: 'v' }))).toBe('u is no longer in the config')
  expect(after(user(), { kind: 'open' })).toBeDefined()
  expect(after(user(), { kind: 'trusted' })).toBeUndefined()
  for (const kind of ['open', 'anonymous']) expect(before.permitsOf({ kind }, 'c')).toBeUndefined()
})
