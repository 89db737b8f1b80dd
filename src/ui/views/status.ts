import chalk from 'chalk'
import type { ResultOf } from '../../api/client/operation-types.js'
import type { Changes } from '../../config/changes.js'
import type { SourceInfo } from '../../observe/source/event-source.js'
import { printable } from '../../text/printable.js'
import { formatBytes, formatCount, formatDuration, formatRate, plural } from '../layout/format.js'
import { localTime, zoneOf } from '../layout/local-time.js'
import { type Field, renderFields, renderTable } from '../layout/table.js'
import { coverageNotes } from '../trace/coverage-text.js'

type RuntimeResult = ResultOf<'status.runtime'>

/** An observer knows only what the events show. */
function renderObserverStatus(status: ResultOf<'status'>, { kind, of, blindSpots }: SourceInfo): string {
  const { messages, rates, endsAt } = status
  const flow = (what: keyof typeof rates): string => `${formatCount(messages[what])} (${formatRate(rates[what])})`
  const seesClients = !blindSpots.includes('clients')
  const fields = renderFields([
    [kind, of],
    ['listening', status.listeners.length > 0 ? status.listeners : undefined],
    [
      'clients',
      seesClients
        ? `${formatCount(status.clients)} connected, ${plural(status.subscriptions, 'subscription')}`
        : undefined,
    ],
    ['received', flow('received')],
    ['sent', seesClients ? flow('sent') : undefined],
    ['dropped', seesClients ? flow('dropped') : undefined],
    ['data', status.dataFolder || undefined],
  ])
  const state = endsAt
    ? `as of ${localTime(endsAt)} ${zoneOf(endsAt)}`
    : `pid ${status.pid}, up ${formatDuration(status.uptimeMs)}`
  return [
    `${chalk.bold(printable(status.name))}, ${state}`,
    fields.replace(/^/gm, '  '),
    ...coverageNotes({ gaps: status.gaps ?? [], blindSpots }),
  ].join('\n')
}

export function renderStatus(status: ResultOf<'status'> & { runtime?: RuntimeResult }): string {
  if (status.source) return renderObserverStatus(status, status.source)
  const { messages, rates, storage, alarms, runtime } = status
  const flow = (what: keyof typeof rates): string => `${formatCount(messages[what])} (${formatRate(rates[what])})`
  const fields = renderFields([
    ['config', status.configFile ?? 'none, so the defaults'],
    ['listening', status.listeners.length > 0 ? status.listeners : 'nowhere: every listener is stopped'],
    ['api', status.api],
    [
      'clients',
      `${formatCount(status.clients)} connected, ${plural(status.sessions - status.clients, 'session')} offline`,
    ],
    [
      'holding',
      `${plural(status.subscriptions, 'subscription')}, ${plural(status.routes, 'route')}, ${formatCount(status.retained)} retained, ${formatCount(messages.held)} waiting`,
    ],
    ['received', `${flow('received')}; ${formatCount(messages.unmatched)} had no subscriber`],
    ['sent', flow('sent')],
    ['dropped', flow('dropped'), messages.dropped > 0 ? chalk.yellow : undefined],
    ['data', `${status.dataFolder}, ${formatBytes(storage.bytes)} of ${formatBytes(storage.max)}`],
    ['store', storage.failure, chalk.red],
    alarms.length > 0 ? ['alarms', alarms.map(({ summary }) => summary), chalk.red] : ['alarms', 'none'],
    ...(runtime ? runtimeFields(runtime) : []),
  ])
  const running = `is running as ${status.name}: pid ${status.pid}, up ${formatDuration(status.uptimeMs)}`
  return `${chalk.bold(printable(`hubctl ${status.version}`))} ${printable(running)}\n${fields.replace(/^/gm, '  ')}`
}

function runtimeFields({ node, cpu, memory, gc, eventLoop, descriptors: { open, limit } }: RuntimeResult): Field[] {
  const load = cpu.load.map((average) => average.toFixed(2)).join(' ')
  return [
    ['node', node],
    [
      'cpu',
      `${cpu.percent}% of a core, ${formatDuration(1000 * (cpu.userSeconds + cpu.systemSeconds))} in all; load ${load} on ${plural(cpu.cores, 'core')}`,
    ],
    ['memory', `${formatBytes(memory.rss)} resident, ${formatBytes(memory.external)} in buffers`],
    [
      'heap',
      `${formatBytes(memory.heapUsed)} used of ${formatBytes(memory.heapTotal)}; limit ${formatBytes(memory.heapLimit)}`,
    ],
    ['gc', `${plural(gc.count, 'run')}, ${formatDuration(gc.totalMs)} in all, longest ${formatDuration(gc.longestMs)}`],
    [
      'loop lag',
      `${formatDuration(eventLoop.lagMs)} now, ${formatDuration(eventLoop.worstLagMs)} at worst in the last minute`,
    ],
    ['descriptors', open && `${formatCount(open)} open${limit ? ` of ${formatCount(limit)}` : ''}`],
  ]
}

export const changeLines = ({ changed, needsRestart }: Changes): string[] => [
  ...changed.map((change) => `  ${printable(change)}`),
  ...needsRestart.map((key) => chalk.yellow(`  ${printable(key)} needs a restart to change`)),
]

export function renderReload(result: ResultOf<'reload'>): string {
  const changes = changeLines(result)
  return [
    `Reloaded ${printable(result.file ?? '')}${changes.length === 0 ? ': nothing changed' : ''}`,
    ...changes,
  ].join('\n')
}

export const renderListeners = (listeners: ResultOf<'listeners.list'>): string =>
  renderTable(listeners, [
    { title: 'listener', value: ({ url }) => url },
    {
      title: 'state',
      value: ({ state }) => state,
      paint: (text, { state }) => (state === 'stopped' ? chalk.red : chalk.green)(text),
    },
    { title: 'connections', value: ({ connections }) => connections },
    { title: 'accepted', value: ({ accepted }) => accepted },
  ])
