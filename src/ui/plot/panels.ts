import { extremesOf, type Series } from '../../observe/plot/plot.js'

/** Series share an axis if that shrinks none of them by more than this factor. */
const MAX_SQUEEZE = 3

/** Series that share a value axis. */
export interface ChartPanel {
  series: Series[]
  low: number
  high: number
  /** The smallest range of any of its fields. */
  finest: number
}

/** A temperature and a pressure would flatten each other, so unlike fields get panels of their own, as far as they fit. */
export function panelsOf(all: Series[], maxPanels: number): ChartPanel[] {
  // Where the number is the whole payload, the topic's last level names it.
  const nameOf = ({ field, subject }: Series): string =>
    field === '.' ? subject.slice(subject.lastIndexOf('/') + 1) : field
  const panels = [...new Set(all.map(nameOf))].map((name): ChartPanel => {
    const series = all.filter((each) => nameOf(each) === name)
    const { low, high } = extremesOf(series)
    return { series, low, high, finest: high - low || Math.abs(high) || 1 }
  })
  while (panels.length > 1) {
    const pairs = panels.flatMap((one, at) =>
      panels.slice(at + 1).map((other) => ({ one, other, both: joined(one, other) })),
    )
    const [{ one, other, both }] = pairs.sort((left, right) => squeezeOf(left.both) - squeezeOf(right.both))
    if (panels.length <= maxPanels && squeezeOf(both) > MAX_SQUEEZE) break
    panels[panels.indexOf(one)] = both
    panels.splice(panels.indexOf(other), 1)
  }
  return panels
}

const squeezeOf = ({ low, high, finest }: ChartPanel): number => (high - low) / finest

const joined = (one: ChartPanel, other: ChartPanel): ChartPanel => ({
  series: [...one.series, ...other.series],
  low: Math.min(one.low, other.low),
  high: Math.max(one.high, other.high),
  finest: Math.min(one.finest, other.finest),
})
