const WIDE = /[\p{Emoji_Presentation}\p{sc=Han}\p{sc=Hangul}\u3000-\u30ff\uff01-\uff60]/u
const ZERO_WIDTH = /[\p{Mn}\p{Me}\p{Cf}]/u
const ESCAPE = 0x1b
const SHORTEST_COLOUR = '\u001b[1m'
const COLOUR_END = 0x6d

/** Asking the patterns about every box corner of a busy trace would take most of its time. */
const known = new Map<number, number>()

function columnsOf(code: number): number {
  if (code < 0x80) return 1
  let columns = known.get(code)
  if (columns === undefined) {
    const character = String.fromCodePoint(code)
    columns = ZERO_WIDTH.test(character) ? 0 : WIDE.test(character) ? 2 : 1
    known.set(code, columns)
  }
  return columns
}

/** The columns that printable text, coloured or not, takes on a terminal. */
export function widthOf(text: string): number {
  let width = 0
  for (let at = 0; at < text.length; at++) {
    const unit = text.charCodeAt(at)
    if (unit === ESCAPE) {
      at += SHORTEST_COLOUR.length - 1
      while (at < text.length && text.charCodeAt(at) !== COLOUR_END) at++
    } else if (unit < 0x80) width++
    else {
      const code = text.codePointAt(at) as number
      width += columnsOf(code)
      if (code > 0xffff) at++
    }
  }
  return width
}

/** For text with no colour. */
export function cutTo(text: string, width: number): string {
  if (widthOf(text) <= width) return text
  let end = 0
  for (let used = 0; end < text.length; ) {
    const code = text.codePointAt(end) as number
    used += columnsOf(code)
    if (used >= width) break
    end += code > 0xffff ? 2 : 1
  }
  return `${text.slice(0, end)}…`
}
