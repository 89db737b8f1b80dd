import chalk from 'chalk'
import { clipMiddle, fit } from './text.js'

export interface GridColumn<Row> {
  title: string
  /** Columns without a width share the remaining space. */
  width?: number
  /** The column's weight in sharing that space; 1 by default. */
  share?: number
  right?: boolean
  /** Text that is too long loses its middle, not its end. */
  keepEnd?: boolean
  /** Left out of a grid that is narrower than this. */
  needs?: number
  /** Must be printable, and may be coloured. */
  text(row: Row): string
}

/** A heading and a line for each row. Unlike a command's table, it keeps its shape while the values change. */
export function grid<Row>(rows: Row[], columns: GridColumn<Row>[], width: number): string[] {
  const shown = columns.filter(({ needs = 0 }) => needs <= width)
  const spare = shown.reduce((left, column) => left - (column.width ?? 0) - 1, width + 1)
  const shares = shown.reduce((sum, column) => sum + (column.width ? 0 : (column.share ?? 1)), 0)
  const line = (textOf: (column: GridColumn<Row>) => string): string =>
    shown
      .map((column) => {
        const room = column.width ?? Math.floor((spare * (column.share ?? 1)) / shares)
        return fit(column.keepEnd ? clipMiddle(textOf(column), room) : textOf(column), room, column.right)
      })
      .join(' ')
  return [chalk.dim(line(({ title }) => title.toUpperCase())), ...rows.map((row) => line(({ text }) => text(row)))]
}
