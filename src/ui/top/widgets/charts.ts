import chalk from 'chalk'

const BLOCKS = ' ▁▂▃▄▅▆▇█'
const STEPS = BLOCKS.length - 1
/** Leaves room above the peak, so that a constant value does not fill the whole chart. */
const HEADROOM = 1.15

export type Paint = (text: string) => string

/** The last `width` values as bars from zero, the newest at the right. One line high, it is a sparkline. */
export function chart(values: number[], width: number, height: number, paint: Paint): string[] {
  const shown = width > 0 ? values.slice(-width) : []
  const top = HEADROOM * Math.max(...shown)
  const bars = shown.map((value) => (value > 0 ? Math.max(1, Math.round((value / top) * height * STEPS)) : 0))
  return Array.from({ length: height }, (_, line) => {
    const floor = (height - 1 - line) * STEPS
    const cells = bars.map((bar) => BLOCKS[Math.min(STEPS, Math.max(0, bar - floor))]).join('')
    const drawn = cells.padStart(width)
    return floor > 0
      ? paint(drawn)
      : drawn.replace(/ +|[^ ]+/g, (run) => (run[0] === ' ' ? chalk.dim('·'.repeat(run.length)) : paint(run)))
  })
}

/** How full something is: green, then yellow, then red. */
export function gauge(used: number, limit: number, width: number): string {
  const share = Math.min(1, used / limit)
  const filled = Math.ceil(share * Math.max(0, width))
  const paint = share > 0.9 ? chalk.red : share > 0.7 ? chalk.yellow : chalk.green
  return paint('━'.repeat(filled)) + chalk.dim('┄'.repeat(Math.max(0, width - filled)))
}
