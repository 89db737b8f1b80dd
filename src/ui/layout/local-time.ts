// These avoid Intl, whose data takes longer to load than most commands take to run.

type Time = string | number

const twoDigits = (number: number): string => String(number).padStart(2, '0')

/** `2026-01-31`. */
export function localDate(time: Time): string {
  const at = new Date(time)
  return `${at.getFullYear()}-${twoDigits(at.getMonth() + 1)}-${twoDigits(at.getDate())}`
}

/** `03:00:00`. */
export function localClock(time: Time): string {
  const at = new Date(time)
  return `${twoDigits(at.getHours())}:${twoDigits(at.getMinutes())}:${twoDigits(at.getSeconds())}`
}

/** With the date, unless it is that of `beside`. */
export const localTime = (time: Time, beside: Time = Date.now()): string =>
  localDate(time) === localDate(beside) ? localClock(time) : `${localDate(time)} ${localClock(time)}`

/** The local zone's offset at that time: `UTC` or `UTC+01:00`. */
export function zoneOf(time: Time): string {
  const minutes = -new Date(time).getTimezoneOffset()
  const size = Math.abs(minutes)
  return minutes === 0
    ? 'UTC'
    : `UTC${minutes < 0 ? '-' : '+'}${twoDigits(Math.floor(size / 60))}:${twoDigits(size % 60)}`
}
