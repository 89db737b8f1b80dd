const BYTE_UNITS = ['B', 'KiB', 'MiB', 'GiB', 'TiB']
const TIME_UNITS = [
  ['d', 86_400],
  ['h', 3600],
  ['m', 60],
  ['s', 1],
] as const

/** `512 B`, `1.5 KiB`, `64 MiB`. */
export function formatBytes(bytes: number): string {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), BYTE_UNITS.length - 1)
  const amount = bytes / 1024 ** power
  return `${Number(amount.toFixed(power > 0 && amount < 100 ? 1 : 0))} ${BYTE_UNITS[power]}`
}

/** `1,234,567`. Avoids Intl, whose locale data takes longer to load than most commands take to run. */
export const formatCount = (count: number): string => String(Math.round(count)).replace(/\B(?=(\d{3})+$)/g, ',')

/** `1 client`, `2 clients`. */
export const plural = (count: number, one: string, many = `${one}s`): string =>
  `${formatCount(count)} ${count === 1 ? one : many}`

/** `0.25/s`, `1,200/s`. */
export const formatRate = (perSecond: number): string =>
  `${perSecond < 10 ? Number(perSecond.toFixed(2)) : formatCount(perSecond)}/s`

/** The two largest units: `250ms`, `45s`, `3m 20s`, `2d 4h`. */
export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.max(0, Math.floor(ms))}ms`
  const seconds = Math.floor(ms / 1000)
  const first = TIME_UNITS.findIndex(([, size]) => seconds >= size)
  const [[unit, size], next] = TIME_UNITS.slice(first)
  const rest = next ? Math.floor((seconds % size) / next[1]) : 0
  return `${Math.floor(seconds / size)}${unit}${rest > 0 ? ` ${rest}${next[0]}` : ''}`
}

/** `3m 20s ago`, from an ISO 8601 time or ms since 1970. */
export function formatAge(time: string | number, now = Date.now()): string {
  const age = now - new Date(time).getTime()
  return age < 1000 ? 'just now' : `${formatDuration(age)} ago`
}
