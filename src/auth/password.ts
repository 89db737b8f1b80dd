import { randomBytes, timingSafeEqual } from 'node:crypto'
import { UserError } from '../text/user-error.js'
import { digestOf, knownHash, type StoredPassword } from './hashes/formats.js'
import { deriveInThread } from './hashes/hash-threads.js'

export { knownHash, type StoredPassword }

export const ALGORITHMS = ['scrypt', 'sha256'] as const
export type Algorithm = (typeof ALGORITHMS)[number]

const SCRYPT_COST = { ln: 15, r: 8, p: 1 }
const SALT_BYTES = 16
const POOL_BYTES = 4096
/** 128 bits, which nobody can guess however fast the hash is. */
const GENERATED_BYTES = 16

/** Matches a hash that was truncated, padded, mistyped or expanded by a shell, and hashes that other programs made. */
const LIKE_A_HASH = [
  /^\s*\$([\w-]+\$|scrypt)/i,
  /[rt]=\d+,p=\d+/,
  /^\s*PBKDF2\$/,
  /\$.{0,6}[./A-Za-z\d]{46}/s,
  /\$[A-Za-z\d+/]{40}/,
  /^\s*(sha-?256[:=] ?|0x)?[\da-f]{48}/i,
  /^(?=.{56,72}$)([\da-f]*[^\da-f]){1,2}[\da-f]*$/is,
]
const PASTE_HASH_FIX =
  'Paste the whole output of `hubctl hash-password` in single quotes. SHA-256, Argon2id, bcrypt and mosquitto_passwd hashes work too.'

export const FAST_PREFIX = '$sha256$'

let pool = Buffer.alloc(0)

/** Takes random bytes from a pool, because an import needs them a hundred thousand times, and each call is slow. */
function pooledRandom(count: number): Buffer {
  if (pool.length < count) pool = randomBytes(POOL_BYTES)
  const taken = pool.subarray(0, count)
  pool = pool.subarray(count)
  return taken
}

const sha256 = (password: Buffer | string): Buffer => digestOf('sha256', password)
const unpadded = (bytes: Buffer): string => bytes.toString('base64').replace(/=+$/, '')

export async function hashPassword(password: string | Buffer, algorithm: Algorithm = 'scrypt'): Promise<string> {
  if (algorithm === 'sha256') return sha256(password).toString('hex')
  const { ln, r, p } = SCRYPT_COST
  const salt = randomBytes(SALT_BYTES)
  const hash = await deriveInThread({ algorithm, ln, r, p, salt, length: 32 }, Buffer.from(password))
  return `$scrypt$ln=${ln},r=${r},p=${p}$${unpadded(salt)}$${unpadded(hash)}`
}

/** A salted hash that takes microseconds to check. It protects only a password that is too long to guess. */
export function fastHash(password: string): string {
  const salt = pooledRandom(SALT_BYTES)
  return `${FAST_PREFIX}${unpadded(salt)}$${unpadded(digestOf('sha256', password, salt))}`
}

/** Letters and digits only, starting with a letter, so that shells, URLs and spreadsheets leave it as it is. */
export const generatePassword = (): string => `p${pooledRandom(GENERATED_BYTES).toString('hex')}`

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

/**
 * Compares in constant time, and synchronously for a fast hash. An empty password never matches. Servers use
 * `PasswordChecker`.
 */
export function matches(stored: StoredPassword, password: Buffer): boolean | Promise<boolean> {
  const compare = (derived: Buffer): boolean => timingSafeEqual(derived, stored.expected) && password.length > 0
  const derived = stored.derive(password)
  return derived instanceof Promise ? derived.then(compare) : compare(derived)
}
