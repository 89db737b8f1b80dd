// The rules that `users import` and its operation share.
import { fastHash, hashPassword } from '../auth/password.js'
import { nameFault } from '../mqtt/utf8.js'

/** Few enough that one request does not hold up the broker's clients. */
export const IMPORT_BATCH = 1000
const MAX_NAME_LENGTH = 256
const RANDOM_LENGTH = 20
const RANDOM_LENGTH_IN_BULK = 16
const BULK = 100

export function userNameFault(name: string): string | undefined {
  if (name === '') return 'is empty'
  return name.length > MAX_NAME_LENGTH ? `is longer than ${MAX_NAME_LENGTH} characters` : nameFault(name)
}

/**
 * Whether a password is plainly a machine's, and too long to guess: hex, a UUID, or base64 that keeps changing between
 * capitals, small letters and digits without spelling words.
 */
export function looksRandom(password: string, minLength = RANDOM_LENGTH): boolean {
  if (password.length < minLength || new Set(password).size < 7 || !/^[\w+/=-]+$/.test(password)) return false
  if (/^p?[\da-f-]+$/i.test(password)) return /[a-f]/i.test(password) && /\d/.test(password)
  const runs = password.match(/[a-z]+|[A-Z]+|\d+/g)?.length ?? 0
  const words = password.match(/[A-Z][a-z]{3,}/g)?.length ?? 0
  return /[a-z]/.test(password) && /[A-Z]/.test(password) && runs >= password.length / 3 && words < 4
}

/**
 * The lengths at which a file has many passwords, and nearly all look random. One machine made those, so the few that
 * happen to look otherwise are random too.
 */
export function randomLengths(passwords: string[]): Set<number> {
  const counts = new Map<number, { all: number; random: number }>()
  for (const password of passwords) {
    const count = counts.get(password.length) ?? { all: 0, random: 0 }
    counts.set(password.length, count)
    count.all++
    if (looksRandom(password, RANDOM_LENGTH_IN_BULK)) count.random++
  }
  return new Set(
    [...counts].flatMap(([length, { all, random }]) => (all >= BULK && random >= 0.9 * all ? [length] : [])),
  )
}

/** A slow hash adds nothing to a random password, and would keep a fleet from reconnecting. */
export const hashImported = async (password: string): Promise<string> =>
  looksRandom(password) ? fastHash(password) : hashPassword(password)
