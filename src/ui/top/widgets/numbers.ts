import chalk from 'chalk'
import { formatCount, formatRate } from '../../layout/format.js'
import type { Paint } from './charts.js'

/** At most six columns: `99,999`, `123k`, `45.6M`. */
export function shortCount(count: number): string {
  if (count < 99_999.5) return formatCount(count)
  const power = Math.floor(Math.log10(count * 1.0005) / 3)
  return `${Number((count / 1000 ** power).toPrecision(3))}${' kMGTP'[power]}`
}

export const shortRate = (rate: number): string =>
  rate < 10 ? formatRate(Math.round(10 * rate) / 10) : `${shortCount(rate)}/s`

/** Zero is dimmed, so that other values stand out. */
export const countCell = (count: number, paint: Paint = String): string =>
  (count === 0 ? chalk.dim : paint)(shortCount(count))

export const rateCell = (rate: number): string => (rate < 0.05 ? chalk.dim : chalk.green)(shortRate(rate))
