import type { Topic } from '../topics/topic.js'
import { copyBytes, varintSize, writeUint16, writeVarint } from './bytes.js'
import { Property } from './properties.js'
import type { Publish } from './publish.js'

export const NO_IDENTIFIERS: readonly number[] = []
const ALIAS_BYTES = 3

/** The source of a PUBLISH's properties and payload size. */
export type Content = Pick<Publish, 'bytes' | 'propertiesStart' | 'payloadStart' | 'end' | 'expiryAt' | 'aliasAt'>

/**
 * Encodes a PUBLISH up to its payload, when the received bytes cannot be forwarded unchanged. Properties are copied in
 * order, without the sender's topic alias. Reusable: `reset`, set fields, `measure`, `write`.
 */
export class PublishHead {
  header = 0
  v5 = false
  packetId = 0
  /** Unset when an established alias replaces the topic. */
  topic: Topic | undefined = undefined
  alias = 0
  identifiers = NO_IDENTIFIERS
  /** The expiry interval to write instead of the content's, in seconds, or -1 to keep it. */
  expiry = -1
  private propertyLength = 0
  private remainingLength = 0

  reset(header: number, v5: boolean, topic: Topic): this {
    this.header = header
    this.v5 = v5
    this.packetId = 1
    this.topic = topic
    this.alias = 0
    this.identifiers = NO_IDENTIFIERS
    this.expiry = -1
    return this
  }

  /** The size of the whole packet. */
  measure(content: Content): number {
    const { topic, identifiers } = this
    let length = 2 + (topic === undefined ? 0 : topic.end - topic.start) + (this.header & 6 ? 2 : 0)
    if (this.v5) {
      let properties = content.payloadStart - content.propertiesStart
      if (content.aliasAt !== 0) properties -= ALIAS_BYTES
      if (this.alias !== 0) properties += ALIAS_BYTES
      for (let index = 0; index < identifiers.length; index++) properties += 1 + varintSize(identifiers[index])
      this.propertyLength = properties
      length += varintSize(properties) + properties
    }
    this.remainingLength = length + content.end - content.payloadStart
    return 1 + varintSize(this.remainingLength) + this.remainingLength
  }

  /** Returns the offset for the payload. */
  write(content: Content, target: Buffer, start: number): number {
    const { topic } = this
    target[start] = this.header
    let at = writeVarint(target, start + 1, this.remainingLength)
    at = writeUint16(target, at, topic === undefined ? 0 : topic.end - topic.start)
    if (topic !== undefined) at = topic.writeTo(target, at)
    if (this.header & 6) at = writeUint16(target, at, this.packetId)
    return this.v5 ? this.writeProperties(content, target, at) : at
  }

  private writeProperties(content: Content, target: Buffer, start: number): number {
    const { bytes, propertiesStart, payloadStart, aliasAt, expiryAt } = content
    const first = writeVarint(target, start, this.propertyLength)
    let at = copyBytes(bytes, propertiesStart, aliasAt === 0 ? payloadStart : aliasAt - 1, target, first)
    if (aliasAt !== 0) at = copyBytes(bytes, aliasAt + 2, payloadStart, target, at)
    if (this.expiry >= 0) target.writeUInt32BE(this.expiry, first + expiryAt - propertiesStart)
    for (let index = 0; index < this.identifiers.length; index++) {
      target[at] = Property.subscriptionId
      at = writeVarint(target, at + 1, this.identifiers[index])
    }
    if (this.alias === 0) return at
    target[at] = Property.topicAlias
    return writeUint16(target, at + 1, this.alias)
  }
}
