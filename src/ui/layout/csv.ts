import { printable } from '../../text/printable.js'

export type CsvCell = string | number | boolean | undefined

const NUMBER = /^-\d+(\.\d+)?(e[+-]?\d+)?$/i
/** A spreadsheet runs a cell that begins like this. In much of Europe, a semicolon begins a cell too. */
const FORMULA = /(^|;)(?=[\s"]{0,64}[=+\-@＝＋－＠]|[\s"]{65})/g

function cellText(cell: CsvCell): string {
  if (typeof cell !== 'string') return String(cell ?? '')
  const text = NUMBER.test(cell) ? cell : printable(cell).replace(FORMULA, "$1'")
  return /[",;]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text
}

/** One row, without its line break. Control characters are escaped, and no text can act as a formula. */
export const csvRow = (cells: CsvCell[]): string => cells.map(cellText).join(',')
