import { z } from 'zod'
import type { Draft } from '../broker/model/message.js'
import type { MessageProperties } from '../mqtt/message-properties.js'
import { UserError } from '../text/user-error.js'
import { checkedText, outsideSys, qos, topicName } from './fields.js'
import { ApiError } from './protocol.js'

const MAX_PROPERTY_BYTES = 0xffff

const LONE_SURROGATE = /\p{Surrogate}/u
const propertyText = checkedText((text) => {
  if (Buffer.byteLength(text) > MAX_PROPERTY_BYTES) return `is longer than ${MAX_PROPERTY_BYTES} bytes`
  return text.includes('\0') || LONE_SURROGATE.test(text) ? 'holds a character that MQTT forbids' : undefined
})

const properties = z.strictObject({
  payloadFormatIndicator: z.boolean().optional(),
  messageExpiryInterval: z.uint32().optional().describe('In seconds.'),
  contentType: propertyText.optional(),
  responseTopic: topicName.optional(),
  correlationData: z
    .base64()
    .max((MAX_PROPERTY_BYTES / 3) * 4)
    .optional(),
  userProperties: z.array(z.tuple([propertyText, propertyText])).optional(),
})

/** A message as the API takes it. */
export const messageFields = {
  topic: outsideSys(topicName),
  payload: z.string(),
  encoding: z.enum(['utf8', 'base64']).default('utf8').describe('Of `payload`.'),
  qos: qos.default(0),
  properties: properties.default({}).describe('MQTT 5.0 properties.'),
}

export function draftOf(
  message: z.output<z.ZodObject<typeof messageFields>>,
  maxBytes: number,
): Draft & { payload: Buffer; properties: MessageProperties } {
  const { topic, qos, encoding, properties } = message
  const payload = Buffer.from(message.payload, encoding)
  // Node silently skips what it cannot decode, so check by encoding again.
  if (payload.toString(encoding) !== message.payload) throw new UserError(`The payload is not valid ${encoding}`)
  if (payload.length > maxBytes) {
    throw new ApiError(413, `The payload is larger than ${maxBytes} bytes`, 'Raise message.length.max.')
  }
  const correlationData =
    properties.correlationData === undefined ? undefined : Buffer.from(properties.correlationData, 'base64')
  return { topic, payload, qos, properties: { ...properties, correlationData } }
}
