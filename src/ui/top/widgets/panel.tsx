import chalk from 'chalk'
import { Box, Transform } from 'ink'
import type { ReactNode } from 'react'
import type { PaneSize } from '../view.js'
import { clip, clipMiddle, columnsOf, fit } from './text.js'

/** The room inside a panel's border. Its first column is a margin, where a list draws its cursor. */
export const inside = ({ width, height }: PaneSize): PaneSize => ({ width: width - 3, height: Math.max(0, height - 2) })

/**
 * Text that is laid out already. Ink keeps every string that it has ever measured, so it is given blanks to measure,
 * and the changing text only when it draws.
 */
export function Lines({ lines, width }: { lines: string[]; width: number }): ReactNode {
  return (
    <Box width={width} height={lines.length} flexShrink={0}>
      <Transform transform={(_blank, index) => lines[index] ?? ''}>{lines.map(() => ' ').join('\n')}</Transform>
    </Box>
  )
}

interface PanelProps extends PaneSize {
  title: string
  /** At the right of the title. */
  note?: string
  lines: string[]
  /** The lines include the margin column, for a list's cursor. */
  list?: boolean
}

export function Panel({ title, note = '', lines, list, ...size }: PanelProps): ReactNode {
  const { width, height } = inside(size)
  const name = ` ${clipMiddle(chalk.bold(title), width - 3)} `
  const aside = note && clip(` ${note} `, width - 2 - columnsOf(name))
  const rule = '─'.repeat(Math.max(0, width - 1 - columnsOf(name) - columnsOf(aside)))
  const edge = chalk.dim('│')
  const body = Array.from(
    { length: height },
    (_, at) => `${edge}${fit(`${list ? '' : ' '}${lines[at] ?? ''}`, width)} ${edge}`,
  )
  const top = `${chalk.dim('╭─')}${name}${chalk.dim(rule)}${aside}${chalk.dim('─╮')}`
  return <Lines width={size.width} lines={[top, ...body, chalk.dim(`╰${'─'.repeat(width + 1)}╯`)]} />
}

/** `total` in `count` nearly equal parts. */
export const parts = (total: number, count: number): number[] =>
  Array.from({ length: count }, (_, at) => Math.floor((total + at) / count))

export interface Split {
  list: PaneSize
  detail: PaneSize
  across: boolean
}

/** Divides the space between a list and its detail pane: side by side if it is wide enough, otherwise stacked. */
export function split({ width, height }: PaneSize, detailHeight: number): Split {
  const across = width >= 140
  const side = Math.floor(0.42 * width)
  const below = Math.max(0, Math.min(detailHeight, height - 5))
  return across
    ? { across, list: { width: width - side, height }, detail: { width: side, height } }
    : { across, list: { width, height: height - below }, detail: { width, height: below } }
}
