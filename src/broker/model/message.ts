import { copyBytes, NO_BYTES, viewOf } from '../../mqtt/bytes.js'
import { Frame } from '../../mqtt/frame.js'
import { encodeProperties, type MessageProperties } from '../../mqtt/message-properties.js'
import { MAX_PACKET_BYTES, publishHeader, type QoS } from '../../mqtt/packet.js'
import { Publish } from '../../mqtt/publish.js'
import { type Content, PublishHead } from '../../mqtt/publish-head.js'
import { UserError } from '../../text/user-error.js'
import { Topic, topicFault } from '../../topics/topic.js'
import type { Arena, Place } from '../runtime/arena.js'
import { Origin, SYSTEM } from './origin.js'

/** A message that did not arrive as a PUBLISH packet. */
export interface Draft {
  topic: string
  payload: Buffer | string
  qos?: QoS
  retain?: boolean
  /** As an object, or already encoded. */
  properties?: MessageProperties | Buffer
}

/** Enough of a message's id to tell it from the others in flight to one session. It is never 0. */
export const ackTagOf = (id: number): number => ((id << 1) | 1) & 0x3fffffff

const frame = new Frame()
const head = new PublishHead()
const place: Place = { bytes: NO_BYTES, start: 0 }

/**
 * A message being routed: always a whole PUBLISH packet, with its full topic and no alias.
 * The broker reuses these objects and their bytes, so a listener copies what it keeps.
 */
export class Message extends Publish {
  /** Rises with each message of this node, also across restarts. */
  id = 0
  /** On the wall clock. */
  receivedAt = 0
  /** Whether the recorder has taken the message that is being routed, and so wants its acknowledgements too. */
  recorded = false
  /** The origin. While `originAt` is set, this is still the origin of the previous record. */
  private lastOrigin = SYSTEM
  /** The offset in `bytes` of the origin that is not decoded yet, or 0. It ends where the packet starts. */
  private originAt = 0

  /** Owns its bytes. Throws a UserError if the draft is not a valid message. */
  static of({ topic, payload, qos = 0, retain = false, properties = NO_BYTES }: Draft, origin: Origin): Message {
    const fault = topicFault(topic)
    if (fault !== undefined) throw new UserError(`The topic ${fault}`)
    if (qos !== 0 && qos !== 1 && qos !== 2) throw new UserError('The QoS must be 0, 1 or 2')
    const encoded = Buffer.isBuffer(properties) ? properties : encodeProperties(properties)
    const bytes = Buffer.concat([encoded, typeof payload === 'string' ? Buffer.from(payload) : payload])
    const content = {
      bytes,
      propertiesStart: 0,
      payloadStart: encoded.length,
      end: bytes.length,
      expiryAt: 0,
      aliasAt: 0,
    }
    const message = new Message()
    message.origin = origin
    if (!message.compose(content, Topic.of(topic), publishHeader(qos, retain), true)) {
      throw new UserError('The message is larger than MQTT allows')
    }
    return message
  }

  get origin(): Origin {
    const { originAt, bytes, start } = this
    if (originAt === 0) return this.lastOrigin
    // Neighbouring records often share their publisher.
    if (!this.lastOrigin.isAt(viewOf(bytes), originAt, start)) this.lastOrigin = Origin.decode(bytes, originAt, start)
    this.originAt = 0
    return this.lastOrigin
  }

  set origin(origin: Origin) {
    this.lastOrigin = origin
    this.originAt = 0
  }

  /** On the wall clock; Infinity if it never expires. */
  get expiresAt(): number {
    if (this.expiryAt === 0) return Number.POSITIVE_INFINITY
    return this.receivedAt + 1000 * this.bytes.readUInt32BE(this.expiryAt)
  }

  /** The seconds left of its expiry interval, or -1 if less than a second has passed. [MQTT-3.3.2-6] */
  secondsLeft(wall: number): number {
    if (wall - this.receivedAt < 1000) return -1
    return Math.max(0, Math.ceil((this.expiresAt - wall) / 1000))
  }

  /** Reads the packet at `start`. Its topic must have been validated already. */
  open(bytes: Buffer, start: number, v5: boolean): void {
    frame.open(bytes, start, bytes.length)
    this.readFields(frame, v5)
  }

  /** `open`, for a packet that follows its encoded origin. */
  openStored(bytes: Buffer, originAt: number, start: number, v5: boolean): void {
    this.open(bytes, start, v5)
    this.originAt = originAt
  }

  /** Re-encodes this message from `content`, which may be the message itself. False if that would be too large for MQTT. */
  compose(content: Content, topic: Topic, header: number, v5: boolean, arena?: Arena): boolean {
    const size = head.reset(header, v5, topic).measure(content)
    if (size > MAX_PACKET_BYTES) return false
    const { bytes, start } = arena?.allocate(size, place) ?? { bytes: Buffer.allocUnsafe(size), start: 0 }
    copyBytes(content.bytes, content.payloadStart, content.end, bytes, head.write(content, bytes, start))
    this.open(bytes, start, v5)
    return true
  }

  /** A message that owns its bytes. */
  copy(): Message {
    const copy = new Message()
    copy.open(Buffer.from(this.bytes.subarray(this.start, this.end)), 0, this.v5)
    copy.origin = this.origin
    copy.id = this.id
    copy.receivedAt = this.receivedAt
    return copy
  }
}
