import { createRequire } from 'node:module'

const ESCAPE = 0x1b
const MAX_CACHED = 20_000
/** The one-column symbols that hubctl itself draws. */
export const OWN_SYMBOLS = '…·×›→←↑↓↳⇒⇐✓✗∅≈●○▲▾▸─│├└╭╮╰╯━┄▁▂▃▄▅▆▇█┤┬░'
/** A character with whatever attaches to it: marks, skin tones, joined emoji, Hangul vowels, the other half of a flag. */
const CLUSTER =
  /(?:\p{RI}{2}|.)(?:\u200d\p{Extended_Pictographic}|[\p{M}\p{Cf}\p{Emoji_Modifier}\u1160-\u11ff]){0,32}/suy

// string-width takes 50 ms to load and microseconds for each character, so it is loaded on first use and cached.
// It has an alias because under its own name npm would install, and each command load, three copies of oclif's version 4.
let stringWidth: ((text: string) => number) | undefined
const clusterWidths = new Map<string, number>()
/** By UTF-16 unit, the widths of characters that never attach to the one before. 0 for all others, and until measured. */
const unitWidths = new Uint8Array(0x10000).fill(1, 0, 0x80)
for (const symbol of OWN_SYMBOLS) unitWidths[symbol.charCodeAt(0)] = 1
// Braille patterns, which charts are drawn with.
unitWidths.fill(1, 0x2800, 0x2900)

function clusterAt(text: string, start: number): string {
  CLUSTER.lastIndex = start
  return (CLUSTER.exec(text) as RegExpExecArray)[0]
}

function clusterWidth(cluster: string): number {
  const known = (cluster.length === 1 && unitWidths[cluster.charCodeAt(0)]) || clusterWidths.get(cluster)
  if (known !== undefined) return known
  stringWidth ??= createRequire(import.meta.url)('string-width-8').default as (text: string) => number
  const width = stringWidth(cluster)
  if (cluster.length === 1 && !/\p{Surrogate}/u.test(cluster) && clusterAt(` ${cluster}`, 0) === ' ')
    unitWidths[cluster.charCodeAt(0)] = width
  if (clusterWidths.size === MAX_CACHED) clusterWidths.clear()
  // Copied, because a slice would keep the whole text in memory.
  clusterWidths.set([...cluster].join(''), width)
  return width
}

/** The longest start of the text that fits in `maxWidth` columns: where it ends, and how wide it is. */
export function measure(text: string, maxWidth = 2 ** 30 - 1): { end: number; width: number } {
  let end = 0
  let width = 0
  while (end < text.length) {
    const unit = text.charCodeAt(end)
    if (unit === ESCAPE) {
      end = text.indexOf('m', end) + 1 || text.length
      continue
    }
    let length = 1
    let columns = unitWidths[unit]
    if (columns === 0 || (end + 1 < text.length && unitWidths[text.charCodeAt(end + 1)] === 0)) {
      const cluster = clusterAt(text, end)
      length = cluster.length
      columns = clusterWidth(cluster)
    }
    if (width + columns > maxWidth) break
    end += length
    width += columns
  }
  return { end, width }
}

/** The columns that printable text, coloured or not, takes on a terminal. */
export const widthOf = (text: string): number => measure(text).width

/** Shortens text that has no colour codes to `width` columns, ending it with an ellipsis. */
export function cutTo(text: string, width: number): string {
  return measure(text, width).end === text.length ? text : `${text.slice(0, measure(text, width - 1).end)}…`
}
