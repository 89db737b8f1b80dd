import chalk from 'chalk'
import type { RetainedRow } from '../../api/operations/messages/retained.js'
import type { TopicRow } from '../../api/operations/messages/topics.js'
import type { ContentView } from '../../observe/trace/lines.js'
import { printable } from '../../text/printable.js'
import { formatAge, formatBytes, formatCount, formatRate, plural } from '../layout/format.js'
import { type Column, renderFields, renderTable } from '../layout/table.js'
import { decodedLines, decodedText, formatLabel } from '../trace/decoded-text.js'

const MAX_PREVIEW_ROWS = 20

type MessageSource = RetainedRow['from']

export const nameOf = ({ kind, clientId }: MessageSource): string =>
  kind === 'client' || kind === 'unknown' || kind === clientId ? clientId : `${clientId} (${kind})`

/** On one line: the decoded value, text as it is, or anything else in hex. */
function valueText({ payload, preview, encoding, format, decoded }: ContentView): string {
  if (decoded !== undefined) return decodedText(format, decoded)
  const known = payload ?? preview ?? ''
  return (encoding ? `0x${Buffer.from(known, encoding).toString('hex')}` : known) + (payload === undefined ? '…' : '')
}

const linesOf = (content: ContentView): string[] =>
  content.decoded === undefined ? valueText(content).split('\n') : decodedLines(content.format, content.decoded)

export const payloadText = (content: ContentView): string => linesOf(content).map(printable).join('\n')

export const TOPIC: Column<{ topic: string }> = {
  title: 'topic',
  value: ({ topic }) => topic,
  paint: (text) => chalk.cyan(text),
}
export const VALUE: Column<ContentView> = { title: 'value', value: valueText, cut: true }

export const TOPIC_COLUMNS: Column<TopicRow>[] = [
  TOPIC,
  { title: 'count', value: ({ count }) => count },
  { title: 'unmatched', value: ({ unmatched }) => unmatched },
  { title: 'rate', value: ({ rate }) => formatRate(rate), right: true },
  { title: 'last', value: ({ time }) => formatAge(time) },
  { title: 'by', value: ({ from }) => nameOf(from) },
  VALUE,
]

export const RETAINED_COLUMNS: Column<RetainedRow>[] = [
  TOPIC,
  { title: 'written', value: ({ time }) => formatAge(time) },
  { title: 'by', value: ({ from }) => nameOf(from) },
  { title: 'qos', value: ({ qos }) => qos },
  { title: 'replays', value: ({ replays }) => replays },
  { title: 'size', value: ({ size }) => formatBytes(size), right: true },
  VALUE,
]

export function renderDeletionPreview(rows: RetainedRow[]): string {
  const table = renderTable(rows.slice(0, MAX_PREVIEW_ROWS), RETAINED_COLUMNS)
  const more = rows.length - MAX_PREVIEW_ROWS
  return more > 0 ? `${table}\n… and ${formatCount(more)} more (--dry-run lists them all)` : table
}

export function renderRetained(message: RetainedRow): string {
  const { from, time, properties = {} } = message
  const writer = [nameOf(from), from.username && `user ${from.username}`, from.address && `from ${from.address}`]
  return renderFields([
    ['topic', message.topic, chalk.cyan],
    ['written', `${formatAge(time)} (${time})`],
    ['by', writer.filter(Boolean).join(', ')],
    ['replayed', `${plural(message.replays, 'time')} since the broker started`],
    ['qos', message.qos],
    ['expires', message.expiresAt],
    ['content type', properties.contentType],
    ['response topic', properties.responseTopic],
    [
      'correlation',
      properties.correlationData && `0x${Buffer.from(properties.correlationData, 'base64').toString('hex')}`,
    ],
    ['properties', properties.userProperties?.map(([name, value]) => `${name}: ${value}`)],
    ['size', formatBytes(message.size)],
    ['format', message.decodeError ?? (formatLabel(message) || undefined)],
    ['payload', linesOf(message)],
  ])
}
