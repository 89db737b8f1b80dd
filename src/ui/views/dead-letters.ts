import { Flags } from '@oclif/core'
import type { RetryResult } from '../../api/operations/messages/dead-letter-retry.js'
import type { DeadLetterGroup, DeadLetterRow } from '../../api/operations/messages/dead-letters.js'
import { describeReason } from '../../broker/model/dead-letter.js'
import { printable } from '../../text/printable.js'
import { formatAge, formatBytes, plural } from '../layout/format.js'
import type { Column } from '../layout/table.js'
import { TOPIC, VALUE } from './messages.js'

export const clientFlag = Flags.string({ helpValue: 'ID', summary: 'Only dead letters addressed to this client' })

export const DEAD_LETTER_COLUMNS: Column<DeadLetterRow>[] = [
  { title: 'client', value: ({ clientId }) => clientId },
  { title: 'reason', value: ({ reason }) => reason },
  { title: 'published', value: ({ time }) => formatAge(time) },
  TOPIC,
  { title: 'qos', value: ({ qos }) => qos },
  VALUE,
]

export function describeGroup({ clientId, reason, detail, count, bytes, lost, since }: DeadLetterGroup): string {
  if (reason === 'lost')
    return printable(`Lost${lost ? ` ${plural(lost, 'message')}` : ''}, first ${formatAge(since)}: ${detail}`)
  const what = `${plural(count, 'dead letter')} (${formatBytes(bytes)}) for ${clientId}`
  return printable(`${what}: ${describeReason({ reason, detail })}`)
}

export function renderRetry({ clients }: RetryResult): string {
  const lines = clients.flatMap(({ clientId, retried, revived, kept, node }) => {
    const back = revived ? ', whose session is back with its subscriptions' : ''
    const whose = node === undefined ? clientId : `${clientId} on node ${node}`
    return [
      ...(retried > 0 || revived ? [`Queued ${plural(retried, 'message')} for ${clientId}${back}`] : []),
      ...Object.entries(kept).map(([why, count]) => `Kept ${plural(count, 'dead letter')} of ${whose}: ${why}`),
    ]
  })
  return lines.map(printable).join('\n') || 'There are no dead letters to retry.'
}

/** Renames `time` and `from`, or `replay` would keep the original pace and skip routes' copies. */
export function exportedLetter({ time, from, size, why, ...kept }: DeadLetterRow): object {
  return { ...kept, publishedAt: time, publisher: from }
}
