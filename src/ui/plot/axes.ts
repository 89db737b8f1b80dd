import type { TimeRange } from '../../observe/source/event-source.js'
import { localClock, localDate } from '../layout/local-time.js'

const DAY_S = 86_400
const TIME_STEPS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200, DAY_S]
/** A label is at most eight columns wide. */
const TICK_COLUMNS = 12
/** The sums of larger values could overflow, so those are drawn at the edge. */
const MAX_VALUE = 1e300
const ROUND_STEPS = [1, 2, 2.5, 5, 10, 20]

/** Up to `digits` significant digits, and an exponent for extremes. */
export function numberText(value: number, digits: number): string {
  const size = Math.abs(value)
  if (size !== 0 && (size >= 1e13 || size < 1e-5)) return value.toExponential(digits - 1).replace(/\.?0*e/, 'e')
  return String(Number(value.toPrecision(Math.max(digits, Math.ceil(Math.log10(size + 1))))))
}

export interface ValueAxis {
  /** One for each row, from the top. Most are empty. */
  labels: string[]
  /** How many rows below the middle of the top row a value lies. */
  rowOf(value: number): number
}

/** Round values, each exactly in the middle of its row, that take in `low` and `high`. */
export function valueAxis(lowest: number, highest: number, rows: number): ValueAxis {
  const [low, high] = [lowest, highest].map((value) => Math.max(-MAX_VALUE, Math.min(MAX_VALUE, value)))
  const half = (high - low) / 2
  const isFlat = half <= Math.max(1e-300, Math.abs(high) * 1e-13)
  const margin = isFlat ? Math.abs(high) / 20 || 1 : 0
  let best = { perRow: (half + margin) / ((rows - 1) / 2), top: high + margin, every: rows - 1, offset: 0, waste: 2 }
  for (let every = rows <= 6 ? 1 : 2; every <= Math.min(6, rows - 1); every++) {
    const least = (half + margin) / ((rows - 1) / 2 / every)
    const power = 10 ** Math.floor(Math.log10(least))
    for (const step of ROUND_STEPS.map((round) => round * power)) {
      const perRow = step / every
      const bottom = Math.floor((low - margin) / perRow + 1e-9)
      const spare = bottom + rows - 1 - Math.ceil((high + margin) / perRow - 1e-9)
      const top =
        bottom + rows - 1 - (low >= 0 ? Math.min(Math.floor(spare / 2), Math.max(0, bottom)) : Math.floor(spare / 2))
      const offset = ((top % every) + every) % every
      const labelCount = Math.floor((rows - 1 - offset) / every) + 1
      if (spare >= 0 && labelCount >= 2 && step / least < best.waste)
        best = { perRow, top: top * perRow, every, offset, waste: step / least }
    }
  }
  const { perRow, top, every, offset } = best
  const digits = Math.min(15, Math.max(1, Math.ceil(Math.log10(Math.max(Math.abs(top), Math.abs(low)) / perRow))) + 2)
  const labelOf = (row: number): string => {
    const value = top - row * perRow
    return Math.abs(value) < perRow / 1e6 ? '0' : numberText(value, digits)
  }
  return {
    labels: Array.from({ length: rows }, (_, row) => (row % every === offset ? labelOf(row) : '')),
    rowOf: (value) => top / perRow - value / perRow,
  }
}

/** Round local times within the range. Midnight is named by its date. */
export function timeTicks({ since, until }: TimeRange, columns: number): { at: number; label: string }[] {
  const least = (until - since) / 1000 / Math.max(1, columns / TICK_COLUMNS)
  const step = 1000 * (TIME_STEPS_S.find((seconds) => seconds >= least) ?? Math.ceil(least / DAY_S) * DAY_S)
  const shift = 60_000 * new Date(until).getTimezoneOffset()
  const ticks = []
  for (let at = Math.ceil((since - shift) / step) * step + shift; at <= until; at += step) {
    const clock = localClock(at)
    const isDate = clock === '00:00:00' || step >= 1000 * DAY_S
    ticks.push({ at, label: isDate ? localDate(at).slice(5) : step < 60_000 ? clock : clock.slice(0, 5) })
  }
  return ticks
}
