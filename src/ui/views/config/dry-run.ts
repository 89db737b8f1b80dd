import chalk from 'chalk'
import type { DryRun } from '../../../api/what-if/reload-dry-run.js'
import { printable } from '../../../text/printable.js'
import { formatCount, plural } from '../../layout/format.js'
import { type Column, renderTable } from '../../layout/table.js'
import { changeLines } from '../status.js'

const MAX_SHOWN = 20

function section<Row>(heading: string, total: number, rows: Row[], columns: Column<NoInfer<Row>>[]): string[] {
  if (total === 0) return []
  const table = renderTable(rows.slice(0, MAX_SHOWN), columns)
  const more = rows.length > MAX_SHOWN ? '\n… and more, which --json lists' : ''
  return [`\n${chalk.bold(heading)}\n${table}${more}`]
}

const USER: Column<{ username?: string }> = { title: 'user', value: ({ username }) => username }
const CLIENT: Column<{ clientId: string }> = { title: 'client', value: ({ clientId }) => clientId }
const WHY: Column<{ why: string }> = { title: 'why', value: ({ why }) => why }

function subscriptionSection({ totals, subscriptions }: DryRun, effect: 'quiet' | 'reduced', verb: string): string[] {
  const rows = subscriptions.filter((row) => row.effect === effect)
  return section(`${plural(totals[effect], 'subscription')} would ${verb}`, totals[effect], rows, [
    CLIENT,
    { title: 'filter', value: ({ filter }) => filter },
    {
      title: 'messages',
      value: ({ messages }) => messages && `${formatCount(messages.before)} → ${formatCount(messages.after)}`,
    },
    WHY,
  ])
}

function publishSection(
  { totals, publishes }: DryRun,
  effect: 'denied' | 'allowed' | 'rerouted',
  verb: string,
): string[] {
  const rows = publishes.filter((row) => row.effect === effect)
  return section(
    `${plural(totals[effect], 'recorded publish', 'recorded publishes')} would be ${verb}`,
    totals[effect],
    rows,
    [
      { title: 'count', value: ({ count }) => count },
      USER,
      { title: 'such as', value: ({ topics, clientIds }) => `${topics[0]} from ${clientIds[0]}` },
      WHY,
    ],
  )
}

export function renderDryRun(result: DryRun): string {
  const { file = '', totals, recording, plugins } = result
  const changes = changeLines(result)
  const effects = [
    ...section(
      `${plural(totals.disconnected, 'client')} would be disconnected`,
      totals.disconnected,
      result.disconnected,
      [CLIENT, USER, WHY],
    ),
    ...subscriptionSection(result, 'quiet', 'go quiet'),
    ...subscriptionSection(result, 'reduced', 'get less'),
    ...publishSection(result, 'denied', 'denied'),
    ...publishSection(result, 'allowed', 'allowed, not denied'),
    ...publishSection(result, 'rerouted', 'routed differently'),
  ]
  const doubts = [
    recording.unjudged > 0 &&
      `${formatCount(recording.unjudged)} of them came from clients whose permits are no longer known.`,
    plugins.length > 0 && `Plugins were not run, and could decide otherwise: ${plugins.join(', ')}.`,
  ]
  return [
    `Reloading ${printable(file)} would change${changes.length === 0 ? ' nothing' : ':'}`,
    ...changes,
    ...(effects.length > 0 ? effects : ['\nNo session and no recorded publish would be affected.']),
    `\nHeld against the live sessions and ${plural(recording.messages, 'recorded message')}. Nothing was changed.`,
    ...doubts.flatMap((doubt) => (doubt ? chalk.yellow(printable(doubt)) : [])),
  ].join('\n')
}
