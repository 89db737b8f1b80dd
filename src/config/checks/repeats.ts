import type { KeyPath, Report } from '../diagnostic.js'

/** Reports each item whose `describe` text equals that of an earlier item. `shown` removes secrets from that text. */
export function refuseRepeats<Item>(
  items: Item[],
  list: KeyPath,
  describe: (item: Item) => string | undefined,
  fix: string,
  report: Report,
  shown = (words: string): string => words,
): void {
  const seen = new Map<string, number>()
  items.forEach((item, index) => {
    const words = describe(item)
    if (words === undefined) return
    const first = seen.get(words)
    if (first === undefined) seen.set(words, index)
    else
      report.error(
        [...list, index],
        `duplicate ${shown(words)} (first given at ${report.where([...list, first])})`,
        fix,
      )
  })
}
