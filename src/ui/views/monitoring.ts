import chalk from 'chalk'
import type { OnNode } from '../../api/listing.js'
import type { Alarm, MetricValues } from '../../observe/monitoring/monitor.js'
import { printable } from '../../text/printable.js'
import { formatAge } from '../layout/format.js'
import { renderTable } from '../layout/table.js'

export function renderMetrics({ stats, metrics }: MetricValues): string {
  const table = (title: string, values: Record<string, number>): string[] => {
    const names = Object.keys(values).sort()
    const columns = [
      { title, value: (name: string) => name },
      {
        title: 'value',
        value: (name: string) => values[name],
        paint: (text: string) => (text === '0' ? chalk.dim(text) : text),
      },
    ]
    return names.length === 0 ? [] : [renderTable(names, columns)]
  }
  return [...table('stat', stats), ...table('metric', metrics)].join('\n\n')
}

export function renderAlarms(alarms: (Alarm & OnNode)[]): string {
  const blocks = alarms.map(({ id, severity, title, summary, fix, since, clearedAt, node }) => {
    const state = clearedAt ? chalk.green('cleared') : chalk[severity === 'critical' ? 'red' : 'yellow'](severity)
    const when = `raised ${formatAge(since)}${clearedAt ? `, cleared ${formatAge(clearedAt)}` : ''}`
    return [
      `${state} ${chalk.bold(printable(node === undefined ? title : `${node}: ${title}`))} ${chalk.dim(`(${printable(id)}, ${when})`)}`,
      `  ${printable(summary)}`,
      ...(fix && !clearedAt ? [`  ${chalk.dim('fix')} ${printable(fix)}`] : []),
    ].join('\n')
  })
  return blocks.join('\n\n') || 'No active alarms.'
}
