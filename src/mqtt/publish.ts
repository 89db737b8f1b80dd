import { Topic } from '../topics/topic.js'
import { NO_BYTES } from './bytes.js'
import type { Frame } from './frame.js'
import { decodeProperties, type MessageProperties } from './message-properties.js'
import { PUBLISH, type QoS } from './packet.js'
import { DELIVERY, Property, PropertyBlock } from './properties.js'
import { Reason } from './reasons.js'
import { nameFault, stringFault } from './utf8.js'

const block = new PropertyBlock()

/** A PUBLISH parsed in place. Reusable, and valid only until its buffer is reused. */
export class Publish {
  bytes: Buffer = NO_BYTES
  start = 0
  end = 0
  header = 0
  /** Whether the packet has 5.0's layout, with a property block. */
  v5 = false
  qos: QoS = 0
  retain = false
  /** The packet id, if any, follows the topic. The topic may be empty only if the packet has an alias. */
  readonly topic = new Topic()
  packetId = 0
  propertiesStart = 0
  payloadStart = 0
  /** The offsets of these two properties' values, or 0 if absent. */
  expiryAt = 0
  aliasAt = 0

  read(frame: Frame, v5: boolean): void {
    this.readFields(frame, v5)
    this.checkTopic(frame)
  }

  /** Like `read`, but without the topic check, for a caller that may already know the topic. */
  readFields(frame: Frame, v5: boolean): void {
    const { bytes, header } = frame
    const qos = (header >> 1) & 3
    if (qos === 3) frame.failHeader('asks for QoS 3') // [MQTT-3.3.1-4]
    if ((header & 0x0e) === 0x08) frame.failHeader('sets DUP at QoS 0') // [MQTT-3.3.1-2]
    this.bytes = bytes
    this.start = frame.start
    this.end = frame.end
    this.header = header
    this.v5 = v5
    this.qos = qos as QoS
    this.retain = (header & 1) === 1
    const topicStart = frame.binary('topic')
    this.topic.point(bytes, topicStart, frame.at)
    this.packetId = qos === 0 ? 0 : frame.packetId()
    this.expiryAt = 0
    this.aliasAt = 0
    if (!v5) this.propertiesStart = frame.at
    else if (frame.at < frame.end && bytes[frame.at] === 0) this.propertiesStart = ++frame.at
    else this.readProperties(frame)
    this.payloadStart = frame.at
  }

  checkTopic(frame: Frame): void {
    const { bytes, start, end } = this.topic
    const fault = start === end && this.aliasAt !== 0 ? undefined : this.topic.check()
    if (fault !== undefined) frame.fail('topic', fault, reasonForTopic(bytes, start, end), start)
  }

  get payloadSize(): number {
    return this.end - this.payloadStart
  }

  /** A view of the packet's buffer: copy it to keep it. */
  get payload(): Buffer {
    return this.bytes.subarray(this.payloadStart, this.end)
  }

  /** A view of the encoded properties. */
  get rawProperties(): Buffer {
    return this.bytes.subarray(this.propertiesStart, this.payloadStart)
  }

  get properties(): MessageProperties {
    return decodeProperties(this.bytes, this.propertiesStart, this.payloadStart)
  }

  /** Decides which properties the packet may have. */
  protected get place(): number {
    return PUBLISH
  }

  private readProperties(frame: Frame): void {
    this.propertiesStart = block.read(frame, this.place).start
    this.expiryAt = block.offsetOf(Property.messageExpiry)
    this.aliasAt = block.offsetOf(Property.topicAlias)
  }
}

/** A PUBLISH that a broker sent. */
export class DeliveredPublish extends Publish {
  protected override get place(): number {
    return DELIVERY
  }
}

function reasonForTopic(bytes: Buffer, start: number, end: number): number {
  if (start === end) return Reason.protocolError
  const malformed = stringFault(bytes, start, end) ?? nameFault(bytes.toString('utf8', start, end))
  return malformed === undefined ? Reason.topicInvalid : Reason.malformedPacket
}
