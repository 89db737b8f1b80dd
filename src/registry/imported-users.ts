// The rules that `users import` and its operation share.
import { fastHash, hashPassword } from '../auth/password.js'
import { nameFault } from '../mqtt/utf8.js'

/** Few enough that one request does not hold up the broker's clients. */
export const IMPORT_BATCH = 1000
const MAX_NAME_LENGTH = 256

export function userNameFault(name: string): string | undefined {
  if (name === '') return 'is empty'
  return name.length > MAX_NAME_LENGTH ? `is longer than ${MAX_NAME_LENGTH} characters` : nameFault(name)
}

/**
 * Whether a password is plainly a machine's, and too long to guess: 20 or more hex digits, a UUID, or 20 or more
 * characters of base64 that keep changing between capitals, small letters and digits.
 */
export function looksRandom(password: string): boolean {
  if (password.length < 20 || new Set(password).size < 7) return false
  if (/^p?[\da-f-]+$/i.test(password)) return /[a-f]/i.test(password) && /\d/.test(password)
  const runs = password.match(/[a-z]+|[A-Z]+|\d+/g) ?? []
  return (
    /^[\w+/=-]+$/.test(password) &&
    /[a-z]/.test(password) &&
    /[A-Z]/.test(password) &&
    runs.length >= password.length / 3 &&
    !/([A-Z][a-z]{3,}.*){4}/.test(password)
  )
}

/** A slow hash adds nothing to a random password, and would keep a fleet from reconnecting. */
export const hashImported = async (password: string): Promise<string> =>
  looksRandom(password) ? fastHash(password) : hashPassword(password)
