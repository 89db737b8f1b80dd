import chalk from 'chalk'
import type { ConnectionRow, SessionDetail } from '../../api/operations/sessions/rows.js'
import { withPort } from '../../text/phrases.js'
import { formatAge, formatBytes, formatCount, formatDuration, plural } from '../layout/format.js'
import { type Field, renderFields } from '../layout/table.js'
import { notesOf } from './sessions.js'

const NOT_RECORDED = 'not recorded: it was before the recording or in a gap, as at a crash'

function connectionFields({
  address,
  port,
  listener,
  protocol,
  connectedAt,
  keepalive,
  silentMs,
}: ConnectionRow): Field[] {
  return [
    ['state', `online, connected ${formatAge(connectedAt)}`, chalk.green],
    ['from', `${withPort(address, port)} to ${listener}, MQTT ${protocol}`],
    ['keepalive', `${keepalive === 0 ? 'none' : `${keepalive}s`}, silent for ${formatDuration(silentMs)}`],
  ]
}

const countFields = ({ published, delivered, dropped }: SessionDetail): Field[] => [
  ['messages', `${formatCount(published)} published, ${formatCount(delivered)} delivered`],
  ['dropped', dropped > 0 ? `${plural(dropped, 'message')} (hubctl doctor says why)` : undefined, chalk.red],
]

function queueFields(session: SessionDetail): Field[] {
  const { connection, inflight, oldestUnacknowledged: oldest, queued, queuedBytes, queuedSince } = session
  const full = connection !== undefined && inflight >= connection.window
  return [
    [
      'window',
      connection &&
        `${inflight} of ${connection.window} in use${full ? ': full, so nothing more is sent until it acknowledges' : ''}`,
      full ? chalk.yellow : undefined,
    ],
    [
      'oldest unacked',
      oldest &&
        `${oldest.topic ?? 'a message'}, packet ${oldest.packetId}: no ${oldest.awaits} for ${formatDuration(oldest.ageMs)}`,
    ],
    [
      'queue',
      queuedSince
        ? `${plural(queued, 'message')}, ${formatBytes(queuedBytes)}; the first arrived ${formatAge(queuedSince)}`
        : 'empty',
    ],
    [
      'unreleased',
      session.awaitingRelease > 0 ? `${plural(session.awaitingRelease, 'QoS 2 message')} without PUBREL` : undefined,
    ],
  ]
}

function persistenceFields({ survivesRestart, queuesOffline, expiryMs, gaps }: SessionDetail): Field[] {
  const lifetime = expiryMs === undefined ? 'never expires' : `expires after ${formatDuration(expiryMs)} offline`
  return [
    ['survives restart', survivesRestart ? `yes; it ${lifetime}` : 'no'],
    ['queues offline', queuesOffline ? 'yes' : 'no'],
    ...gaps.flatMap(({ why, fix }): Field[] => [
      [queuesOffline ? '  but' : '  because', why, chalk.yellow],
      ['  to keep them', fix],
    ]),
  ]
}

export function renderSession(session: SessionDetail): string {
  const { connection, offlineSince, lastDisconnect: last } = session
  const subscriptions = session.subscriptions.map(
    (row) => `${row.filter}  ${[`QoS ${row.qos}`, ...notesOf(row)].join(', ')}`,
  )
  const unlisted = session.subscriptionCount - subscriptions.length
  if (unlisted > 0) subscriptions.push(`… and ${formatCount(unlisted)} more (hubctl subscriptions list)`)
  const offline: Field = ['state', `offline, left ${formatAge(offlineSince ?? session.createdAt)}`, chalk.yellow]
  return renderFields([
    ['client', session.clientId, chalk.bold],
    ['user', session.username],
    ['node', session.node],
    ['bridge', session.bridge],
    ...(connection ? connectionFields(connection) : [offline]),
    [
      'last disconnect',
      last ? `${formatAge(last.time)}: ${last.reason} (${last.code})` : connection ? undefined : NOT_RECORDED,
    ],
    ...countFields(session),
    ...(session.observed ? [] : [...queueFields(session), ...persistenceFields(session)]),
    ['subscriptions', subscriptions.length > 0 ? subscriptions : 'none'],
  ])
}
