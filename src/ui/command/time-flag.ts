import { Flags } from '@oclif/core'
import { parseEndTime, parseTime, type TimeSpec, timeOf } from '../../config/formats/times.js'
import { UserError } from '../../text/user-error.js'
import { flagParser } from './duration-flag.js'
import { checkUsage } from './usage.js'

/** A flag such as `--since 10m` or `--since 03:00`. */
export const timeFlag = Flags.custom<TimeSpec>({
  helpValue: 'TIME',
  parse: flagParser(parseTime),
})

/** It keeps its text for `withEnd`, because the day that `03:00` means depends on `--since`. */
export const untilFlag = Flags.string({
  helpValue: 'TIME',
  summary: 'End at this time, or now',
  parse: flagParser((text) => {
    parseTime(text)
    return text
  }),
})

/** The flags, with `--until` as a time. */
export const withEnd = <Given extends { since?: TimeSpec; until?: string }>(
  flags: Given,
): Omit<Given, 'until'> & { until?: TimeSpec } => ({
  ...flags,
  until: flags.until === undefined ? undefined : parseEndTime(flags.until, flags.since),
})

/** Refuses a range that holds no time, whose empty answer would look like a quiet night. */
export function checkTimeRange({ since, until }: { since?: TimeSpec; until?: TimeSpec }): void {
  if (since === undefined) return
  const now = Date.now()
  const [from, to] = [timeOf(since, now), Math.min(timeOf(until ?? 0, now), now)]
  checkUsage(() => {
    if (from <= to) return
    const end = to === now ? 'now' : '--until'
    const times = [from, to].map((at) => new Date(at).toISOString())
    throw new UserError(`--since (${times[0]}) is later than ${end} (${times[1]})`, 'Give a date with each time.')
  })
}
