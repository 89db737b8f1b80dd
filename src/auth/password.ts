import { createHash, pbkdf2, randomBytes, type ScryptOptions, scrypt, timingSafeEqual } from 'node:crypto'
import { promisify } from 'node:util'
import { UserError } from '../text/user-error.js'

export const ALGORITHMS = ['scrypt', 'sha256'] as const
export type Algorithm = (typeof ALGORITHMS)[number]

const SCRYPT_COST = { ln: 15, r: 8, p: 1 }
const MAX_SCRYPT_BYTES = 256 * 2 ** 20
const MAX_PBKDF2_ROUNDS = 2_000_000
/** Roughly how long one PBKDF2 round takes, in scrypt's units of cost. */
const PBKDF2_ROUND_COST = 2

const SHA256 = /^[\da-f]{64}$/i
const SCRYPT = /^\$scrypt\$ln=(\d\d?),r=(\d\d?),p=(\d\d?)\$([A-Za-z\d+/]{11,86})\$([A-Za-z\d+/]{43})$/
const MOSQUITTO = /^\$(?:6|7\$(\d{1,9}))\$([A-Za-z\d+/]{16,86}={0,2})\$([A-Za-z\d+/]{86}==)$/
/** Matches a hash that was truncated, padded, mistyped or expanded by a shell, and hashes that other programs made. */
const LIKE_A_HASH = [
  /^\s*\$([\w-]+\$|scrypt)/i,
  /r=\d+,p=\d+/,
  /\$[A-Za-z\d+/]{40}/,
  /^\s*(sha-?256[:=] ?|0x)?[\da-f]{48}/i,
  /^(?=.{56,72}$)([\da-f]*[^\da-f]){1,2}[\da-f]*$/is,
]
const PASTE_HASH_FIX =
  'Paste the whole output of `hubctl hash-password` in single quotes. SHA-256 and mosquitto_passwd hashes work too.'

/** A password or token as the config holds it. */
export interface StoredPassword {
  text: string
  kind: 'plain' | 'sha256' | 'mosquitto' | 'scrypt'
  /** The relative work of `derive`. At 0 it is synchronous; otherwise it runs on the thread pool. */
  cost: number
  expected: Buffer
  derive(password: Buffer): Buffer | Promise<Buffer>
}

const sha256 = (password: Buffer | string): Buffer => createHash('sha256').update(password).digest()
const unpadded = (bytes: Buffer): string => bytes.toString('base64').replace(/=+$/, '')

function deriveScrypt(password: Buffer | string, salt: Buffer, { ln, r, p }: typeof SCRYPT_COST): Promise<Buffer> {
  const run = promisify<Buffer | string, Buffer, number, ScryptOptions, Buffer>(scrypt)
  return run(password, salt, 32, { N: 2 ** ln, r, p, maxmem: 2 * MAX_SCRYPT_BYTES })
}

export async function hashPassword(password: string | Buffer, algorithm: Algorithm = 'scrypt'): Promise<string> {
  if (algorithm === 'sha256') return sha256(password).toString('hex')
  const { ln, r, p } = SCRYPT_COST
  const salt = randomBytes(16)
  const hash = await deriveScrypt(password, salt, SCRYPT_COST)
  return `$scrypt$ln=${ln},r=${r},p=${p}$${unpadded(salt)}$${unpadded(hash)}`
}

/** Throws a UserError for a damaged hash, which must never be accepted as a plain-text password. */
export function parsePassword(text: string): StoredPassword {
  const hash = knownHash(text)
  if (hash) return hash
  if (LIKE_A_HASH.some((pattern) => pattern.test(text))) {
    throw new UserError('looks like a hash, but is damaged or of a kind that hubctl cannot check', PASTE_HASH_FIX)
  }
  return { text, kind: 'plain', cost: 0, expected: sha256(text), derive: sha256 }
}

/** Like `parsePassword`, but refuses plain text. */
export function parseHash(text: string): StoredPassword {
  const hash = knownHash(text)
  if (!hash) throw new UserError('the hash is damaged, or of a kind that hubctl cannot check', PASTE_HASH_FIX)
  return hash
}

export function knownHash(text: string): StoredPassword | undefined {
  if (SHA256.test(text)) return { text, kind: 'sha256', cost: 0, expected: Buffer.from(text, 'hex'), derive: sha256 }
  return parseScrypt(text) ?? parseMosquitto(text)
}

function parseScrypt(text: string): StoredPassword | undefined {
  const parts = SCRYPT.exec(text)
  if (!parts) return undefined
  const [ln, r, p] = parts.slice(1, 4).map(Number)
  const [salt, expected] = parts.slice(4).map((part) => Buffer.from(part, 'base64'))
  const cost = 2 ** ln * r * p
  if (ln === 0 || ln >= 16 * r || cost === 0 || 128 * cost > MAX_SCRYPT_BYTES) return undefined
  return { text, kind: 'scrypt', cost, expected, derive: (password) => deriveScrypt(password, salt, { ln, r, p }) }
}

/** `$6$` is one salted SHA-512, and `$7$` is PBKDF2 with SHA-512. */
function parseMosquitto(text: string): StoredPassword | undefined {
  const parts = MOSQUITTO.exec(text)
  if (!parts) return undefined
  const [salt, expected] = parts.slice(2).map((part) => Buffer.from(part, 'base64'))
  const stored = { text, kind: 'mosquitto', expected } as const
  if (parts[1] === undefined) {
    return { ...stored, cost: 0, derive: (password) => createHash('sha512').update(password).update(salt).digest() }
  }
  const rounds = Number(parts[1])
  if (rounds === 0 || rounds > MAX_PBKDF2_ROUNDS) return undefined
  const derive = (password: Buffer): Promise<Buffer> => promisify(pbkdf2)(password, salt, rounds, 64, 'sha512')
  return { ...stored, cost: rounds * PBKDF2_ROUND_COST, derive }
}

/**
 * Compares in constant time, and synchronously for a fast hash. An empty password never matches. Servers use
 * `PasswordChecker`.
 */
export function matches(stored: StoredPassword, password: Buffer): boolean | Promise<boolean> {
  const compare = (derived: Buffer): boolean => timingSafeEqual(derived, stored.expected) && password.length > 0
  const derived = stored.derive(password)
  return derived instanceof Promise ? derived.then(compare) : compare(derived)
}
