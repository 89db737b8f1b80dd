import { widthOf } from './width.js'

const ESCAPE = '\u001b'
const COLOUR = new RegExp(`${ESCAPE}\\[\\d+m`, 'g')
/** A `hubctl command` is never broken, so that it can be copied. */
const WORD = /( *)((?:`hubctl [^`]*`|[^ ])+)/g
const MIN_ROOM = 30

/** Breaks coloured text at spaces to fit the terminal. `lead` begins the first line, and `hang` each of the others. */
export function wrap(lead: string, hang: string, text: string, columns = process.stdout.columns): string {
  if (!columns || lead.length + text.length <= columns / 2) return lead + text
  if (widthOf(lead) + widthOf(text) <= columns && !text.endsWith(' ')) return lead + text
  const room = Math.max(columns - widthOf(hang), MIN_ROOM)
  let output = lead
  let used = widthOf(lead) - widthOf(hang)
  for (const { 1: gap, 2: word, index } of text.matchAll(WORD)) {
    const width = widthOf(word)
    if (index > 0 && used + gap.length + width > room) {
      const colours = text.slice(0, index).match(COLOUR)
      output += colours ? `${ESCAPE}[0m\n${hang}${colours.join('')}${word}` : `\n${hang}${word}`
      used = width
    } else {
      output += gap + word
      used += gap.length + width
    }
  }
  return output
}
