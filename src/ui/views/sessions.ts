import chalk from 'chalk'
import type { StreamLineOf } from '../../api/client/operation-types.js'
import type { SessionRow, SubscriptionRow } from '../../api/operations/sessions/rows.js'
import { formatDuration, formatRate } from '../layout/format.js'
import type { Column } from '../layout/table.js'

export const SESSION_SORTS = [
  'id',
  'user',
  'rate',
  'published',
  'delivered',
  'queued',
  'inflight',
  'dropped',
  'subscriptions',
  'newest',
] as const

const since = (time: string): string => formatDuration(Date.now() - Date.parse(time))
const zeroOr = (paint: (text: string) => string) => (text: string) => (text === '0' ? chalk.dim(text) : paint(text))

const WHO: Column<SessionRow>[] = [
  { title: 'client', value: ({ clientId }) => clientId, paint: (text) => chalk.bold(text) },
  { title: 'user', value: ({ username }) => username },
]
const SUBSCRIPTIONS: Column<SessionRow> = { title: 'subs', value: ({ subscriptions }) => subscriptions }
const TROUBLE: Column<SessionRow>[] = [
  { title: 'queued', value: ({ queued }) => queued, paint: zeroOr(chalk.yellow) },
  { title: 'dropped', value: ({ dropped }) => dropped, paint: zeroOr(chalk.red) },
]

export function clientColumns(withRate: boolean): Column<StreamLineOf<'clients.list'>>[] {
  return [
    ...WHO,
    { title: 'address', value: ({ address }) => address },
    withRate
      ? { title: 'rate', value: ({ rate }) => formatRate(rate), right: true }
      : { title: 'up', value: ({ connectedAt }) => since(connectedAt), right: true },
    SUBSCRIPTIONS,
    { title: 'in', value: ({ published }) => published },
    { title: 'out', value: ({ delivered }) => delivered },
    {
      title: 'window',
      value: ({ inflight, window }) => `${inflight}/${window}`,
      right: true,
      paint: (text, { inflight, window }) => (inflight >= window ? chalk.yellow(text) : text),
    },
    ...TROUBLE,
  ]
}

export const SESSION_COLUMNS: Column<SessionRow>[] = [
  ...WHO,
  {
    title: 'state',
    value: ({ offlineSince }) => (offlineSince === undefined ? 'online' : `offline ${since(offlineSince)}`),
    paint: (text, { online }) => (online ? chalk.green(text) : chalk.yellow(text)),
  },
  {
    title: 'kept',
    value: ({ persistent, expiryMs }) =>
      persistent ? (expiryMs === undefined ? 'for ever' : formatDuration(expiryMs)) : 'no',
  },
  SUBSCRIPTIONS,
  { title: 'inflight', value: ({ inflight }) => inflight },
  ...TROUBLE,
]

export function notesOf({ noLocal, retainAsPublished, identifier, trusted }: SubscriptionRow): string[] {
  const notes = [
    noLocal && 'no local',
    retainAsPublished && 'retain as published',
    identifier && `id ${identifier}`,
    trusted && 'beyond permits',
  ]
  return notes.filter((note) => typeof note === 'string')
}

export const SUBSCRIPTION_COLUMNS: Column<SubscriptionRow>[] = [
  { title: 'client', value: ({ clientId }) => clientId, paint: (text) => chalk.bold(text) },
  { title: 'filter', value: ({ filter }) => filter, paint: (text) => chalk.cyan(text) },
  { title: 'qos', value: ({ qos }) => qos },
  { title: 'notes', value: (row) => [...(row.online ? [] : ['offline']), ...notesOf(row)].join(', ') || undefined },
]
