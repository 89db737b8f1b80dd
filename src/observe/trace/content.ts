import { isUtf8 } from 'node:buffer'
import type { MessageProperties } from '../../mqtt/message-properties.js'
import type { Publish } from '../../mqtt/publish.js'
import type { ContentView } from './lines.js'

/** A payload longer than `maxBytes` is given only as a preview. */
export function describeContent(message: Publish, maxBytes = Infinity): ContentView {
  const content = describePayload(message.payload.subarray(0, maxBytes), message.payloadSize)
  if (message.propertiesStart === message.payloadStart) return content
  return { ...content, properties: describeProperties(message.properties) }
}

export const describeProperties = (properties: MessageProperties): ContentView['properties'] => ({
  ...properties,
  correlationData: properties.correlationData?.toString('base64'),
})

/** `bytes` may be only the start of a payload of that size. */
export function describePayload(bytes: Buffer, size: number): ContentView {
  if (bytes.length === size) {
    return isUtf8(bytes)
      ? { size, payload: bytes.toString() }
      : { size, payload: bytes.toString('base64'), encoding: 'base64' }
  }
  // The cut may have fallen within a character.
  const text = [0, 1, 2, 3].map((less) => bytes.subarray(0, bytes.length - less)).find((start) => isUtf8(start))
  return text ? { size, preview: text.toString() } : { size, preview: bytes.toString('base64'), encoding: 'base64' }
}

/**
 * Uses base64 if there are control characters: JSON needs six bytes for each, which could make a line too long to
 * import.
 */
export function encodedForExport<Row extends ContentView>(row: Row): Row {
  if (!/[^\n\r\t -\uffff]/.test(row.payload ?? '')) return row
  return { ...row, payload: Buffer.from(row.payload ?? '').toString('base64'), encoding: 'base64' }
}
