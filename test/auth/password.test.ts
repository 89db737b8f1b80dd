import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import fc from 'fast-check'
import { expect, test } from 'vitest'
import { fastHash, generatePassword, hashPassword, parsePassword } from '../../src/auth/password.js'
import { UserError } from '../../src/text/user-error.js'
import { SEEDED, TEST_HASH } from '../config/support.js'
import { ROOT, tempFolder } from '../support/cli.js'
import { lacks } from '../support/programs.js'
import { verifyPassword } from './support.js'

const SCRYPT = await hashPassword('test')
const MOSQUITTO = readFileSync(join(ROOT, 'fixtures/mosquitto/passwords'), 'utf8').match(/\$.*/g)
/** Of `pä ss:$`, made by the reference `argon2` tool, Apache's `htpasswd` and Python's hashlib. */
const FOREIGN = {
  'Argon2id with the costs of Mosquitto 2.1':
    '$argon2id$v=19$m=47104,t=1,p=1$c3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzc3Nzcw$Kb+jbqXmEDms/MQp2N94HR8QMyvqjnX0EfZzII62ct3YaCec3zCFFCkJVsdIZxK7GJsCnWkfZ9WqvXh8IH6tPw',
  'Argon2id with the costs of mosquitto-go-auth':
    '$argon2id$v=19$m=4096,t=3,p=2$MDEyMzQ1Njc4OWFiY2RlZg$AFr3LxgEz5dULW4K08zySnWVWkFcV3C2JBP8hiiG9N4',
  'bcrypt $2y$': '$2y$05$jYk.BhsmSpq5CQl52gscKuEfe4lhGfqxYzeg3dFTQ36jYtS0gfoha',
  'bcrypt $2a$': '$2a$05$jYk.BhsmSpq5CQl52gscKuEfe4lhGfqxYzeg3dFTQ36jYtS0gfoha',
  'the PBKDF2 of mosquitto-go-auth':
    'PBKDF2$sha512$1000$MDEyMzQ1Njc4OWFiY2RlZg==$czBb6Ir0gJzb8SFW2h3MlUGpe8k1OC+4sMjiJ2P4Uzs=',
}

test.each(Object.entries(FOREIGN))('%s', async (_, hash) => {
  const answers = []
  for (const password of ['pä ss:$', 'pa ss:$', '']) answers.push(await verifyPassword(password, hash))
  expect(answers).toEqual([true, false, false])
})

test('bcrypt uses the first 72 bytes of a longer password', async () => {
  const hash = '$2y$04$0w.tp/pkeQzdpVPI8d78xe7rjpj0sXdOHPFy/7Ectcom6Wx/s7f0u'
  expect([await verifyPassword('x'.repeat(80), hash), await verifyPassword('x'.repeat(71), hash)]).toEqual([
    true,
    false,
  ])
})

test('the fast hash of a generated password is salted, and checked at once', async () => {
  const password = generatePassword()
  const hash = fastHash(password)
  expect(fastHash(password)).not.toBe(hash)
  expect(parsePassword(hash).cost).toBe(0)
  expect([await verifyPassword(password, hash), await verifyPassword(generatePassword(), hash)]).toEqual([true, false])
})

test('scrypt is salted, and SHA-256 is the OpenEdge form', async () => {
  expect(await hashPassword('test')).not.toBe(SCRYPT)
  expect(await hashPassword('test', 'sha256')).toBe(TEST_HASH)
})

test.each([SCRYPT, TEST_HASH, TEST_HASH.toUpperCase()])(
  'only the password matches hash %#, not the hash',
  async (hash) => {
    const answers = await Promise.all(['test', 'Test', '', hash].map((password) => verifyPassword(password, hash)))
    expect(answers).toEqual([true, false, false, false])
  },
)

test('the scrypt test vector of RFC 7914 is read in the PHC form', async () => {
  const base64 = (bytes) => bytes.toString('base64').replace(/=+$/, '')
  const key = Buffer.from('7023bdcb3afd7348461c06cd81fd38ebfda8fbba904f8e3ea9b543f6545da1f2', 'hex')
  const hash = `$scrypt$ln=14,r=8,p=1$${base64(Buffer.from('SodiumChloride'))}$${base64(key)}`
  expect(await verifyPassword('pleaseletmein', hash)).toBe(true)
})

test('an empty password matches not even its own hash', async () => {
  expect(await verifyPassword('', await hashPassword('', 'sha256'))).toBe(false)
})

test.skipIf(lacks('mosquitto_passwd')).each([
  ['-H sha512', '$6$'],
  ['-H sha512-pbkdf2', '$7$'],
  ['-H sha512-pbkdf2 -I 20000', '$7$20000$'],
])('mosquitto_passwd %s', async (flags, start) => {
  const file = join(tempFolder(), 'passwords')
  execFileSync('mosquitto_passwd', [...flags.split(' '), '-c', '-b', file, 'u', 'pä ss:$'])
  const hash = readFileSync(file, 'utf8').trim().slice('u:'.length)
  expect(hash.startsWith(start)).toBe(true)
  expect([await verifyPassword('pä ss:$', hash), await verifyPassword('pa ss:$', hash)]).toEqual([true, false])
})

test.each(['hahaha', 'pa$$word', '$ecret', 'deadbeef', '0123456789abcdef0123456789abcdef'])(
  '%s is plain text',
  async (text) => {
    expect(parsePassword(text).kind).toBe('plain')
    expect(await verifyPassword(text, text)).toBe(true)
  },
)

test.each([
  '$2b$10$abcdefghijklmnopqrstuv',
  '$argon2id$v=19$m=1',
  `sha256:${TEST_HASH}`,
  FOREIGN['bcrypt $2y$'].replace('$05$', '$31$'),
  '$argon2id$v=19$m=4000000,t=1,p=1$c29tZXNhbHRzb21l$c29tZXNhbHRzb21lc29tZXNhbHRzb21l',
  '=15,r=8,p=1+abc',
  SCRYPT.replace('ln=15', 'ln=40'),
  SCRYPT.replace('r=8', 'r=0'),
  MOSQUITTO[0].replace('$101$', '$0$'),
])('unusable hash %# is an error', (text) => {
  expect(() => parsePassword(text)).toThrow('looks like a hash')
})

test('a hash with a typo in it is never taken for plain text', () => {
  const slip = fc.tuple(
    fc.constantFrom(SCRYPT, TEST_HASH, fastHash('test'), ...MOSQUITTO, ...Object.values(FOREIGN)),
    fc.nat(),
    fc.nat(6),
    fc.constantFrom('', ' ', '\n', 'x', '$', '0'),
  )
  fc.assert(
    fc.property(slip, ([hash, where, cut, piece]) => {
      const at = where % (hash.length + 1)
      let kind = 'refused'
      try {
        kind = parsePassword(hash.slice(0, at) + piece + hash.slice(at + cut)).kind
      } catch (error) {
        expect(error).toBeInstanceOf(UserError)
      }
      expect(kind).not.toBe('plain')
    }),
    { ...SEEDED, numRuns: 3000 },
  )
})
