import { UserError } from '../../text/user-error.js'

const MILLISECONDS: Record<string, number> = {
  ns: 1e-6,
  us: 1e-3,
  µs: 1e-3,
  μs: 1e-3,
  ms: 1,
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: 86_400_000,
}
const NUMBER = String.raw`(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})`
const DURATION_PART = new RegExp(`${NUMBER} ?(${Object.keys(MILLISECONDS).join('|')}) ?`, 'gy')
const SIZE = new RegExp(`^${NUMBER} ?(?:([kmgtp])i?)?b?$`)

/** Milliseconds, from `500ms`, `1.5s`, `1h30m` or `30d`. Only 0 may go without a unit. */
export function parseDuration(text: string): number {
  const clean = text.trim().toLowerCase()
  if (clean === '0') return 0
  if (/^\d+(\.\d+)?$/.test(clean)) throw new UserError(`${clean} has no unit`, `Write ${clean}s if you mean seconds.`)
  if (/^\s*[\d.]+ ?M\s*$/.test(text)) {
    throw new UserError(`${text} could be minutes or months`, 'Write minutes with a small m, and months as days: 30d.')
  }
  let total = 0
  let read = 0
  for (const [part, amount, unit] of clean.matchAll(DURATION_PART)) {
    total += Number(amount) * MILLISECONDS[unit]
    read += part.length
  }
  if (read === 0 || read < clean.length) {
    throw new UserError(`"${text}" is not a duration`, 'Write a number and ms, s, m, h or d, such as 10s or 1h30m.')
  }
  return total
}

/** Bytes, from `32768`, `32k`, `32KB` or `32KiB`, which are all the same: every unit is a power of 1024. */
export function parseSize(text: string): number {
  const [, amount, unit] = SIZE.exec(text.trim().toLowerCase()) ?? []
  if (amount === undefined) {
    throw new UserError(`"${text}" is not a size`, 'Write bytes, or a number and KiB, MiB or GiB, such as 16MiB.')
  }
  return Math.floor(Number(amount) * 1024 ** (unit ? 'kmgtp'.indexOf(unit) + 1 : 0))
}

/** The text that `parseDuration` reads as exactly this, in the largest unit that needs no fraction. */
export function exactDuration(ms: number): string | 0 {
  const unit = ['d', 'h', 'm', 's'].find((each) => ms % MILLISECONDS[each] === 0) ?? 'ms'
  return ms === 0 ? 0 : `${ms / MILLISECONDS[unit]}${unit}`
}

/** Likewise for `parseSize`. */
export function exactSize(bytes: number): string | number {
  const power = [4, 3, 2, 1].find((each) => bytes >= 1024 ** each && bytes % 1024 ** each === 0)
  return power === undefined ? bytes : `${bytes / 1024 ** power}${'KMGT'[power - 1]}iB`
}
