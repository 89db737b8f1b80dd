import type { Decoding } from '../../payload/content.js'
import { type Metric, membersOf, type SparkplugPayload } from '../../payload/sparkplug/model.js'
import type { Value } from '../../payload/value.js'

// Decoded payloads as plain text, which the caller must still make printable.

/** Such as `cbor` or `json, gzip`. */
export const formatLabel = ({ format, compression }: Decoding): string =>
  [format, compression].filter(Boolean).join(', ')

/** An integer of 64 bits is a string only for the sake of JSON. */
export function metricValueText(metric: Metric): string {
  const members = membersOf(metric)
  if (members) return `{${members.map(metricText).join(', ')}}`
  return typeof metric.value === 'string' && /Int64$/.test(metric.datatype ?? '')
    ? metric.value
    : JSON.stringify(metric.value)
}

const metricText = (metric: Metric): string =>
  `${metric.name ?? `unknown alias ${metric.alias}`}=${metricValueText(metric)}`

function sparkplugParts({ seq, metrics, body }: SparkplugPayload): string[] {
  return [...(seq === undefined ? [] : [`seq ${seq}`]), ...metrics.map(metricText), ...(body ? [`body ${body}`] : [])]
}

/** The whole value on one line. */
export function decodedText(format: string | undefined, decoded: Value): string {
  if (format === 'sparkplug') return sparkplugParts(decoded as SparkplugPayload).join(', ') || 'no metrics'
  return format === 'text' ? String(decoded) : JSON.stringify(decoded)
}

/** The whole value, with a line for each field or metric. */
export function decodedLines(format: string | undefined, decoded: Value): string[] {
  if (format === 'sparkplug') return sparkplugParts(decoded as SparkplugPayload)
  return (format === 'text' ? String(decoded) : JSON.stringify(decoded, null, 2)).split('\n')
}
