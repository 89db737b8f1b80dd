import { createHash } from 'node:crypto'
import { deriveInThread } from './hash-threads.js'
import { MAX_HASH_BYTES, type SlowHash } from './slow-hash.js'

const MAX_PBKDF2_ROUNDS = 2_000_000
const MAX_BCRYPT_LOG_ROUNDS = 16
const MAX_ARGON2_ROUNDS = 32
// Roughly how long these take, in scrypt's units of cost.
const PBKDF2_ROUND_COST = 2
const BCRYPT_ROUND_COST = 200
const ARGON2_KIB_COST = 5

const BASE64_DIGITS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/'
const BCRYPT_DIGITS = `./${BASE64_DIGITS.slice(0, -2)}`

/** A password or token as it is stored. */
export interface StoredPassword {
  text: string
  /** `fast` is the salted SHA-256 of a password that hubctl made, and `pbkdf2` is mosquitto-go-auth's form. */
  kind: 'plain' | 'sha256' | 'fast' | 'mosquitto' | 'scrypt' | 'argon2id' | 'bcrypt' | 'pbkdf2'
  /** The relative work of `derive`. At 0 it is synchronous; otherwise it runs on another thread. */
  cost: number
  expected: Buffer
  derive(password: Buffer): Buffer | Promise<Buffer>
}

type Hash = Omit<StoredPassword, 'text'>

const base64 = (text: string): Buffer => Buffer.from(text, 'base64')
const bcrypt64 = (text: string): Buffer =>
  base64(text.replace(/./g, (each) => BASE64_DIGITS[BCRYPT_DIGITS.indexOf(each)]))

export const digestOf = (algorithm: string, password: Buffer | string, salt: Buffer | string = ''): Buffer =>
  createHash(algorithm).update(password).update(salt).digest()

function fast(kind: Hash['kind'], algorithm: string, expected: Buffer, salt?: Buffer): Hash {
  return { kind, cost: 0, expected, derive: (password) => digestOf(algorithm, password, salt) }
}

function slow(kind: Hash['kind'], cost: number, expected: Buffer, hash: SlowHash): Hash {
  return { kind, cost, expected, derive: (password) => deriveInThread(hash, password) }
}

function scrypt(parts: string[]): Hash | undefined {
  const [ln, r, p] = parts.map(Number)
  const cost = 2 ** ln * r * p
  if (ln === 0 || ln >= 16 * r || cost === 0 || 128 * cost > MAX_HASH_BYTES) return undefined
  return slow('scrypt', cost, base64(parts[4]), { algorithm: 'scrypt', ln, r, p, salt: base64(parts[3]), length: 32 })
}

function pbkdf2(kind: Hash['kind'], [digest, count, salt, hash]: string[]): Hash | undefined {
  const [rounds, expected] = [Number(count), base64(hash)]
  if (rounds === 0 || rounds > MAX_PBKDF2_ROUNDS) return undefined
  const { length } = expected
  return slow(kind, rounds * PBKDF2_ROUND_COST, expected, {
    algorithm: 'pbkdf2',
    digest,
    rounds,
    salt: base64(salt),
    length,
  })
}

function argon2id(parts: string[]): Hash | undefined {
  const [memoryKiB, rounds, lanes] = parts.map(Number)
  const [salt, expected] = parts.slice(3).map(base64)
  if (lanes === 0 || memoryKiB < 8 * lanes || 1024 * memoryKiB > MAX_HASH_BYTES) return undefined
  if (rounds === 0 || rounds > MAX_ARGON2_ROUNDS) return undefined
  const hash: SlowHash = { algorithm: 'argon2id', memoryKiB, rounds, lanes, salt, length: expected.length }
  return slow('argon2id', memoryKiB * rounds * ARGON2_KIB_COST, expected, hash)
}

function bcrypt([count, salt, hash]: string[]): Hash | undefined {
  const [logRounds, expected] = [Number(count), bcrypt64(hash)]
  if (logRounds < 4 || logRounds > MAX_BCRYPT_LOG_ROUNDS) return undefined
  const run: SlowHash = { algorithm: 'bcrypt', logRounds, salt: bcrypt64(salt), length: expected.length }
  return slow('bcrypt', 2 ** logRounds * BCRYPT_ROUND_COST, expected, run)
}

/** Each reader gets its pattern's groups, and returns undefined if the costs are out of bounds. */
const FORMATS: [RegExp, (parts: string[]) => Hash | undefined][] = [
  [
    /^\$sha256\$([A-Za-z\d+/]{22})\$([A-Za-z\d+/]{43})$/,
    ([salt, hash]) => fast('fast', 'sha256', base64(hash), base64(salt)),
  ],
  [/^([\da-f]{64})$/i, ([hash]) => fast('sha256', 'sha256', Buffer.from(hash, 'hex'))],
  [/^\$scrypt\$ln=(\d\d?),r=(\d\d?),p=(\d\d?)\$([A-Za-z\d+/]{11,86})\$([A-Za-z\d+/]{43})$/, scrypt],
  // Mosquitto's `$6$` is one salted SHA-512, and its `$7$` is PBKDF2 with SHA-512.
  [
    /^\$6\$([A-Za-z\d+/]{16,86}={0,2})\$([A-Za-z\d+/]{86}==)$/,
    ([salt, hash]) => fast('mosquitto', 'sha512', base64(hash), base64(salt)),
  ],
  [
    /^\$7\$(\d{1,9})\$([A-Za-z\d+/]{16,86}={0,2})\$([A-Za-z\d+/]{86}==)$/,
    (parts) => pbkdf2('mosquitto', ['sha512', ...parts]),
  ],
  [
    /^PBKDF2\$(sha256|sha512)\$(\d{1,9})\$([A-Za-z\d+/]{11,86}={0,2})\$([A-Za-z\d+/]{22,86}={0,2})$/,
    (parts) => pbkdf2('pbkdf2', parts),
  ],
  [/^\$argon2id\$v=19\$m=(\d{1,9}),t=(\d{1,9}),p=(\d{1,3})\$([A-Za-z\d+/]{11,172})\$([A-Za-z\d+/]{22,172})$/, argon2id],
  [/^\$2[aby]\$(\d\d)\$([./A-Za-z\d]{22})([./A-Za-z\d]{31})$/, bcrypt],
]

/** Undefined unless the text is a whole hash of a kind that hubctl can check. */
export function knownHash(text: string): StoredPassword | undefined {
  for (const [pattern, read] of FORMATS) {
    const parts = pattern.exec(text)
    const hash = parts && read(parts.slice(1))
    if (hash) return { text, ...hash }
  }
  return undefined
}
