import { Frame } from './frame.js'
import { Property } from './properties.js'

/** The properties that are forwarded with a message. User properties are pairs, because their order matters. */
export interface MessageProperties {
  payloadFormatIndicator?: boolean
  messageExpiryInterval?: number
  contentType?: string
  responseTopic?: string
  correlationData?: Buffer
  userProperties?: [string, string][]
}

/** Reads a block that `PropertyBlock` has checked. Topic aliases and subscription identifiers are left out. */
export function decodeProperties(bytes: Buffer, start: number, end: number): MessageProperties {
  const properties: MessageProperties = {}
  const frame = Object.assign(new Frame(), { bytes, at: start, end })
  while (frame.at < end) {
    const id = frame.byte('property')
    if (id === Property.payloadFormat) properties.payloadFormatIndicator = frame.byte('property') === 1
    else if (id === Property.messageExpiry) properties.messageExpiryInterval = frame.uint32('property')
    else if (id === Property.contentType) properties.contentType = frame.text('property')
    else if (id === Property.responseTopic) properties.responseTopic = frame.text('property')
    else if (id === Property.topicAlias) frame.uint16('property')
    else if (id === Property.subscriptionId) frame.varint('property')
    else if (id === Property.correlationData) {
      properties.correlationData = Buffer.from(bytes.subarray(frame.binary('property'), frame.at))
    } else {
      properties.userProperties ??= []
      properties.userProperties.push([frame.text('property'), frame.text('property')])
    }
  }
  return properties
}

export function encodeProperties(properties: MessageProperties): Buffer {
  const { payloadFormatIndicator, messageExpiryInterval, contentType, responseTopic, correlationData } = properties
  const parts: Buffer[] = []
  const add = (id: number, ...values: Buffer[]): number => parts.push(Buffer.of(id), ...values)
  if (payloadFormatIndicator !== undefined) add(Property.payloadFormat, integer(Number(payloadFormatIndicator), 1))
  if (messageExpiryInterval !== undefined) add(Property.messageExpiry, integer(messageExpiryInterval, 4))
  if (contentType !== undefined) add(Property.contentType, ...withLength(contentType))
  if (responseTopic !== undefined) add(Property.responseTopic, ...withLength(responseTopic))
  if (correlationData !== undefined) add(Property.correlationData, ...withLength(correlationData))
  for (const [name, value] of properties.userProperties ?? []) {
    add(Property.user, ...withLength(name), ...withLength(value))
  }
  return Buffer.concat(parts)
}

function integer(value: number, size: number): Buffer {
  const bytes = Buffer.allocUnsafe(size)
  bytes.writeUIntBE(value, 0, size)
  return bytes
}

function withLength(value: string | Buffer): Buffer[] {
  const bytes = Buffer.from(value)
  if (bytes.length > 0xffff) throw new RangeError('A property is longer than 65535 bytes')
  return [integer(bytes.length, 2), bytes]
}
