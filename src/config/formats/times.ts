import { UserError } from '../../text/user-error.js'
import { parseDuration } from './units.js'

const CLOCK = /^(\d{1,2}):(\d\d)(?::(\d\d)(\.\d+)?)?$/
const ISO = /^(\d{4})-(\d\d)-(\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|[+-]\d\d:?\d\d)?)?$/i
const FORMS = 'Write a duration ago such as 10m, a time such as 03:00 or 2026-05-04T03:00, or now.'

/** A number is that many ms ago, on the clock of whoever answers. A string is an ISO 8601 time with its zone. */
export type TimeSpec = number | string

export const timeOf = (spec: TimeSpec, now: number): number =>
  typeof spec === 'number' ? now - spec : Date.parse(spec)

/** Reads `10m`, `now`, `03:00` (the last time that it was) or an ISO time. Without a zone, a time is local. */
export function parseTime(written: string, now = Date.now()): TimeSpec {
  const text = written.trim()
  if (text.toLowerCase() === 'now') return 0
  if (/^[\d.]+ ?[a-zµμ]|^[\d.]+$/i.test(text)) return parseDuration(text)
  const at = CLOCK.test(text) ? lastClockTime(text, now) : isoTimeOf(text)
  if (Number.isNaN(at)) throw new UserError(`"${written}" is not a time`, FORMS)
  return new Date(at).toISOString()
}

/** Reads the end of a range. A time of day whose last time lies before the start means its next time. */
export function parseEndTime(written: string, start: TimeSpec | undefined, now = Date.now()): TimeSpec {
  const end = parseTime(written, now)
  const text = written.trim()
  if (start === undefined || !CLOCK.test(text) || timeOf(end, now) >= timeOf(start, now)) return end
  const next = new Date(end)
  next.setDate(next.getDate() + 1)
  return next.toISOString()
}

function lastClockTime(text: string, now: number): number {
  const [hours, minutes, seconds, fraction] = (CLOCK.exec(text) ?? []).slice(1).map((part) => Number(part ?? 0))
  if (hours > 23 || minutes > 59 || seconds > 59) return Number.NaN
  const today = new Date(now)
  const on = (day: number): number =>
    new Date(today.getFullYear(), today.getMonth(), day, hours, minutes, seconds, Math.round(1000 * fraction)).getTime()
  return on(today.getDate()) <= now ? on(today.getDate()) : on(today.getDate() - 1)
}

function isoTimeOf(text: string): number {
  const [, year, month, day, clock = '00:00', zone = ''] = ISO.exec(text) ?? []
  // `Date.parse` would take 30 February for a day in March.
  if (new Date(Date.UTC(Number(year), Number(month) - 1, Number(day))).getUTCDate() !== Number(day)) return Number.NaN
  return Date.parse(`${year}-${month}-${day}T${clock}${zone.toUpperCase().replace(/(\d\d)(\d\d)/, '$1:$2')}`)
}
