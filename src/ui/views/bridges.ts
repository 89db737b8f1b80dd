import chalk from 'chalk'
import type { BridgeRow } from '../../api/operations/bridges.js'
import { printable } from '../../text/printable.js'
import { formatAge } from '../layout/format.js'
import { renderTable } from '../layout/table.js'

function paintState(text: string, { state, problem }: BridgeRow): string {
  return chalk[state === 'down' ? 'red' : state === 'connected' && problem === undefined ? 'green' : 'yellow'](text)
}

function troubleOf({ name, state, node, problem, lastError, lastErrorAt }: BridgeRow): string[] {
  if (state === 'standby' && node !== undefined)
    return [
      `${name}: ${chalk.yellow(printable(`its node ${node} did not answer, so its state and counts are unknown`))}`,
    ]
  if (problem !== undefined) return [`${name}: ${chalk.red(printable(problem))}`]
  return lastErrorAt ? [chalk.dim(`${name}, ${formatAge(lastErrorAt)}: ${printable(lastError ?? '')}`)] : []
}

export function renderBridges(bridges: BridgeRow[]): string {
  if (bridges.length === 0) return 'The config has no bridges.'
  const table = renderTable(bridges, [
    { title: 'name', value: ({ name }) => name },
    { title: 'state', value: ({ state }) => state, paint: paintState },
    ...(bridges.some(({ node }) => node) ? [{ title: 'node', value: ({ node }: BridgeRow) => node }] : []),
    { title: 'since', value: ({ since }) => formatAge(since) },
    { title: 'backlog', value: ({ backlog }) => backlog },
    { title: 'sent', value: ({ sent }) => sent },
    { title: 'received', value: ({ received }) => received },
    { title: 'dropped', value: ({ dropped }) => dropped },
    { title: 'dead letters', value: ({ deadLetters }) => deadLetters },
    { title: 'url', value: ({ url }) => url },
  ])
  return [table, bridges.flatMap(troubleOf).join('\n')].filter(Boolean).join('\n\n')
}
