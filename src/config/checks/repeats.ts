import type { KeyPath, Report } from '../diagnostic.js'

/** Reports each item whose `describe` text equals that of an earlier item. `shown` removes secrets from that text. */
export function refuseRepeats<Item>(
  items: Item[],
  list: KeyPath,
  describe: (item: Item) => string | undefined,
  fix: string,
  report: Report,
  shown = (description: string): string => description,
): void {
  const seen = new Map<string, number>()
  items.forEach((item, index) => {
    const description = describe(item)
    if (description === undefined) return
    const first = seen.get(description)
    if (first === undefined) seen.set(description, index)
    else
      report.error(
        [...list, index],
        `duplicate ${shown(description)} (first given at ${report.where([...list, first])})`,
        fix,
      )
  })
}
