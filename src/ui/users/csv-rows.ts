import { UserError } from '../../text/user-error.js'

export interface CsvRow {
  /** Where the row begins, from 1. */
  line: number
  cells: string[]
}

/** Reads CSV as in RFC 4180, with any line endings. Spaces around a cell count only within its quotes. */
export function* csvRows(text: string, delimiter: string): Generator<CsvRow> {
  const unquotedEnd = new RegExp(`[${delimiter}\\r\\n]|$`, 'g')
  const afterQuote = new RegExp(` *(?=[${delimiter}\\r\\n]|$)`, 'y')
  let line = 1
  let at = 0

  function quotedCell(): string {
    const start = at + 1
    for (at = text.indexOf('"', start); at >= 0 && text[at + 1] === '"'; ) at = text.indexOf('"', at + 2)
    afterQuote.lastIndex = at + 1
    if (at < 0 || !afterQuote.test(text))
      throw new UserError(
        `line ${line} has a quote that does not end with its cell`,
        'Double each quote within a cell.',
      )
    const cell = text.slice(start, at)
    line += cell.match(/\r\n?|\n/g)?.length ?? 0
    at = afterQuote.lastIndex
    return cell.replaceAll('""', '"')
  }

  function cell(): string {
    while (text[at] === ' ') at++
    if (text[at] === '"') return quotedCell()
    const start = at
    unquotedEnd.lastIndex = at
    at = (unquotedEnd.exec(text) as RegExpExecArray).index
    return text.slice(start, at).trim()
  }

  for (; at < text.length; line++) {
    const row: CsvRow = { line, cells: [cell()] }
    while (text[at] === delimiter) {
      at++
      row.cells.push(cell())
    }
    at += text.startsWith('\r\n', at) ? 2 : 1
    yield row
  }
}
