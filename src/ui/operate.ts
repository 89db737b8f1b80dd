import chalk from 'chalk'
import type { OnNode } from '../api/listing.js'
import type { Alarm, MetricValues } from '../observe/monitor.js'
import type { PluginStatus } from '../plugins/plugins.js'
import { printable } from '../text/printable.js'
import { formatAge } from './format.js'
import { renderTable } from './table.js'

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

export function renderPlugins(plugins: PluginStatus[]): string {
  if (plugins.length === 0) return 'The config names no plugins.'
  const table = renderTable(plugins, [
    { title: 'name', value: ({ name }) => name },
    {
      title: 'state',
      value: ({ state }) => state,
      paint: (text) => chalk[text === 'loaded' ? 'green' : 'yellow'](text),
    },
    { title: 'version', value: ({ version }) => version },
    { title: 'errors', value: ({ errors }) => errors },
    { title: 'hooks', value: ({ hooks }) => hooks.join(' ') || undefined, cut: true },
  ])
  const failures = plugins.flatMap(({ name, lastError }) =>
    lastError === undefined ? [] : `${chalk.red('last error')} of ${printable(name)}, in ${printable(lastError)}`,
  )
  return [table, ...failures].join('\n')
}

export const renderPluginState = ({ name, state }: PluginStatus): string => `The plugin ${printable(name)} is ${state}.`
