import chalk from 'chalk'
import { Box } from 'ink'
import type { ReactNode } from 'react'
import type { PaneSize } from '../view.js'
import { chart, type Paint } from './charts.js'
import { inside, Panel, parts } from './panel.js'
import { fit } from './text.js'

/** A value over time, sampled once a second. */
export interface Series {
  name: string
  values: number[]
  format(value: number): string
  paint: Paint
}

const nowText = ({ values, format }: Series): string => chalk.bold(format(values.at(-1) ?? 0))
const peakText = ({ values, format }: Series, width: number): string =>
  chalk.dim(`peak ${format(Math.max(0, ...values.slice(-width)))}`)

export function sparkline(series: Series, width: number): string {
  const room = width - 35
  const [bars] = chart(series.values, room, 1, series.paint)
  return `${fit(series.name, 9)}${fit(nowText(series), 9, true)}  ${bars} ${peakText(series, room)}`
}

/** A panel for each series, two to a row. */
export function Charts({ series, width, height }: PaneSize & { series: Series[] }): ReactNode {
  const widths = parts(width, 2)
  const heights = parts(height, Math.ceil(series.length / 2)).reverse()
  return (
    <Box width={width} flexWrap="wrap">
      {series.map((each, at) => {
        const size = { width: widths[at % 2], height: heights[at >> 1] }
        const room = inside(size)
        const lines = chart(each.values, room.width - 1, room.height, each.paint)
        return (
          <Panel
            key={each.name}
            {...size}
            title={`${each.name} ${each.paint(nowText(each))}`}
            note={peakText(each, room.width - 1)}
            lines={lines}
          />
        )
      })}
    </Box>
  )
}
