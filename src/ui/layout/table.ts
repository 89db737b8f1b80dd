import chalk from 'chalk'
import { printable } from '../../text/printable.js'
import { formatCount } from './format.js'
import { cutTo, widthOf } from './width.js'

const GAP = '  '
const MIN_CUT_WIDTH = 10

type Value = string | number | undefined

/** A value is plain text, which the table makes printable; `paint` colours it afterwards. */
export interface Column<Row> {
  title: string
  value(row: Row): Value
  /** Aligns to the right. The default for numbers. */
  right?: boolean
  paint?(text: string, row: Row): string
  /** Cuts the text to the terminal's width. Only for the last column, and never for ids. */
  cut?: boolean
}

const textOf = (value: Value): string => (typeof value === 'number' ? formatCount(value) : printable(value ?? '-'))

/** Columns are as wide as their widest cell, so an id is never cut. */
export function renderTable<Row>(
  rows: Row[],
  columns: Column<Row>[],
  room = process.stdout.columns ?? Infinity,
): string {
  let left = room
  const laidOut = columns.map((column, index) => {
    const values = rows.map(column.value)
    const texts = values.map((value) =>
      column.cut ? cutTo(textOf(value), Math.max(left, MIN_CUT_WIDTH)) : textOf(value),
    )
    const width = texts.reduce((widest, text) => Math.max(widest, widthOf(text)), column.title.length)
    const right = column.right ?? values.some((value) => typeof value === 'number')
    left -= width + GAP.length
    const pad = (text: string, painted: string): string => {
      const space = ' '.repeat(width - widthOf(text))
      return right ? space + painted : index === columns.length - 1 ? painted : painted + space
    }
    const cells = texts.map((text, at) =>
      pad(text, values[at] === undefined ? chalk.dim(text) : (column.paint?.(text, rows[at]) ?? text)),
    )
    return [pad(column.title, chalk.dim(column.title.toUpperCase())), ...cells]
  })
  return laidOut[0].map((_, line) => laidOut.map((cells) => cells[line]).join(GAP)).join('\n')
}

/** A label, its plain text (a list takes one line per entry) and a colour. A field without text is left out. */
export type Field = [label: string, value: Value | string[], paint?: (text: string) => string]

export function renderFields(fields: Field[]): string {
  const shown = fields.filter(([, value]) => value !== undefined)
  const width = Math.max(...shown.map(([label]) => label.length))
  const lines = shown.flatMap(([label, value, paint = String]) =>
    [value].flat().map((each, at) => `${chalk.dim((at === 0 ? label : '').padEnd(width))}${GAP}${paint(textOf(each))}`),
  )
  return lines.join('\n')
}
