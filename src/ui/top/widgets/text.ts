import { stripVTControlCharacters } from 'node:util'
import chalk from 'chalk'
import { measure, widthOf } from '../../layout/width.js'
import { wrap } from '../../layout/wrap.js'

// Layout helpers. They take printable text, which may be coloured.

const COLOUR_CODE = new RegExp(`(${'\u001b'}\\[[\\d;]*m)`)
/** Terminals disagree on the width of sequences that contain these, so they are removed. */
const JOINERS = /\p{Cf}|\p{Variation_Selector}|\p{Emoji_Modifier}/gu
const FLAG_LETTER = /\p{Regional_Indicator}/gu
const FLAG_LETTER_TO_ASCII = 0x1f1e6 - 0x41
const MAX_PIECES = 20

export const plain = stripVTControlCharacters
export const columnsOf = (text: string): number => widthOf(plain(withoutJoiners(text)))
export const dotted = (...parts: (string | false | undefined)[]): string => parts.filter(Boolean).join(' · ')

function withoutJoiners(text: string): string {
  return text
    .replace(JOINERS, '')
    .replace(FLAG_LETTER, (letter) => String.fromCharCode((letter.codePointAt(0) as number) - FLAG_LETTER_TO_ASCII))
}

/** The characters that end after column `from` and by column `to`, with every colour code. */
function slice(text: string, from: number, to: number): string {
  let column = 0
  const parts = text.split(COLOUR_CODE).map((part, index) => {
    if (index % 2 === 1) return part
    const start = from > 0 ? measure(part, from - column).end : 0
    const { end } = measure(part, to - column)
    column += widthOf(part)
    return part.slice(start, end)
  })
  return parts.join('')
}

export function clip(text: string, width: number): string {
  if (width < 1) return ''
  return columnsOf(text) <= width ? withoutJoiners(text) : `${slice(withoutJoiners(text), 0, width - 1)}…`
}

/** For topics and client ids, which mostly differ at the end: keeps the first third and the last two. */
export function clipMiddle(text: string, width: number): string {
  const columns = columnsOf(text)
  if (columns <= width || width < 2) return clip(text, width)
  const whole = withoutJoiners(text)
  const start = slice(whole, 0, Math.floor((width - 1) / 3))
  const from = columns - (width - 1 - columnsOf(start))
  const end = slice(whole, from, columns)
  // A wide character may lie across the cut.
  return `${start}…${columnsOf(end) > columns - from ? slice(whole, from + 1, columns) : end}`
}

/** Exactly `width` columns. */
export function fit(text: string, width: number, right = false): string {
  const clipped = clip(text, width)
  const space = ' '.repeat(Math.max(0, width - columnsOf(clipped)))
  return right ? space + clipped : clipped + space
}

/** Puts one text at each end of a line. The left one is clipped if both do not fit. */
export const spread = (left: string, right: string, width: number): string =>
  right === '' ? fit(left, width) : `${fit(left, width - columnsOf(right) - 1)} ${right}`

/** Breaks at spaces, and within a word that is too long for a line. Further lines begin with `indent` spaces. */
export function fold(text: string, width: number, indent = 0): string[] {
  const hang = ' '.repeat(indent < width / 2 ? indent : 0)
  return text
    .split('\n')
    .flatMap((line) => (columnsOf(line) <= width ? line : wrap('', hang, withoutJoiners(line), width).split('\n')))
    .flatMap((line) => {
      const columns = columnsOf(line)
      if (columns <= width) return line
      // Leaves one column spare, for a wide character at a break.
      const pieces = [slice(line, 0, width - 1)]
      const step = width - 1 - hang.length
      for (let from = width - 1; from < columns && pieces.length < MAX_PIECES; from += step) {
        pieces.push(hang + slice(line, from, from + step))
      }
      return pieces
    })
}

/** A list row, prefixed with a mark that shows the cursor even without colour. */
export const listRow = (text: string, width: number, selected: boolean): string =>
  selected ? chalk.inverse(fit(`›${plain(text)}`, width)) : ` ${text}`
