import chalk from 'chalk'
import type { PluginStatus } from '../../plugins/plugins.js'
import { printable } from '../../text/printable.js'
import { renderTable } from '../layout/table.js'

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
  const operations = plugins.flatMap(({ name, operations }) =>
    operations.map((operation) => {
      const summary = operation.summary === undefined ? '' : chalk.dim(`  ${printable(operation.summary)}`)
      return `hubctl plugins call ${printable(name)} ${operation.name}${summary}`
    }),
  )
  return [table, ...operations, ...failures].join('\n')
}

export const renderPluginState = ({ name, state }: PluginStatus): string => `The plugin ${printable(name)} is ${state}.`
