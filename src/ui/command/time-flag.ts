import { Flags } from '@oclif/core'
import { parseTime, type TimeSpec, timeOf } from '../../config/formats/times.js'
import { UserError } from '../../text/user-error.js'
import { flagParser } from './duration-flag.js'
import { checkUsage } from './usage.js'

/** A flag such as `--since 10m` or `--until 03:00`. */
export const timeFlag = Flags.custom<TimeSpec>({
  helpValue: 'TIME',
  parse: flagParser(parseTime),
})

/** Refuses a range that holds no time, whose empty answer would look like a quiet night. */
export function checkTimeRange({ since, until }: { since?: TimeSpec; until?: TimeSpec }): void {
  if (since === undefined) return
  const now = Date.now()
  const [from, to] = [timeOf(since, now), timeOf(until ?? 0, now)]
  checkUsage(() => {
    if (from <= to) return
    const end = until === undefined ? 'now' : '--until'
    const times = [from, to].map((at) => new Date(at).toISOString())
    throw new UserError(`--since (${times[0]}) is later than ${end} (${times[1]})`, 'Give a date with each time.')
  })
}
