import { stripVTControlCharacters } from 'node:util'
import type { ClientRef, ContentView, DeliveryView, MessageLine, TraceLine } from '../../observe/trace/lines.js'
import { type CsvCell, csvRow } from '../layout/csv.js'
import { decodedText } from './decoded-text.js'
import { eventText, renderNodeChange, renderSkipped } from './trace-text.js'

const COLUMNS = [
  ...['time', 'type', 'topic', 'client', 'user', 'address', 'qos', 'retain', 'outcome'],
  ...['recipients', 'size', 'payload', 'encoding', 'detail', 'id', 'node'],
]

export const CSV_HEADER = csvRow(COLUMNS)

type Row = Record<string, CsvCell>

const clientCells = ({ clientId, username, address }: ClientRef): Row => ({ client: clientId, user: username, address })

const fateText = ({ clientId, outcome, code }: DeliveryView): string =>
  `${clientId} ${outcome}${code === undefined ? '' : ` (${code})`}`

function payloadCells({ size, payload, preview, encoding, format, decoded }: ContentView): Row {
  if (decoded !== undefined && format !== 'json')
    return { size, payload: decodedText(format, decoded), encoding: format }
  if (decoded !== undefined && encoding) return { size, payload: JSON.stringify(decoded), encoding: format }
  const missing = payload === undefined && size > 0 && (preview === undefined ? 'not kept' : 'cut')
  return { size, payload: payload ?? preview, encoding: [encoding, missing].filter(Boolean).join(', ') }
}

function messageRow(line: MessageLine): Row {
  const { topic, qos, retain, outcome, deliveries, reason, permit, parent, from, id } = line
  const recipients = deliveries.map(fateText).join(', ')
  const detail = reason ?? (parent === undefined ? permit?.why : `a route's copy of ${parent}`)
  return { topic, qos, retain, outcome, recipients, detail, id, ...clientCells(from), ...payloadCells(line) }
}

function rowOf(line: TraceLine): Row | undefined {
  const plain = stripVTControlCharacters
  if (line.type === 'message') return messageRow(line)
  if (line.type === 'skipped') return { detail: plain(renderSkipped(line.count)) }
  if (line.type === 'node-lost' || line.type === 'node-attached') return { detail: plain(renderNodeChange(line)) }
  if (!('time' in line)) return undefined
  const { topic, filter, qos, outcome, code, id } = line as object as Row
  return {
    topic: topic ?? filter,
    qos,
    outcome: outcome ?? code,
    id,
    ...clientCells(line),
    detail: plain(eventText(line)),
  }
}

/** A row for each message, copy and event. */
export function csvOf(line: TraceLine): string | undefined {
  const row = rowOf(line)
  if (row === undefined) return undefined
  const { time, type, node } = line as MessageLine
  Object.assign(row, { time, type, node })
  return csvRow(COLUMNS.map((column) => row[column]))
}
