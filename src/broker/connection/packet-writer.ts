import type { Packet } from 'mqtt-packet'
import { varintSize, writeUint16, writeVarint } from '../../mqtt/bytes.js'
import { encode } from '../../mqtt/control.js'
import {
  CONNACK,
  headerOf,
  MAX_PACKET_BYTES,
  PINGRESP,
  publishHeader,
  type QoS,
  SUBACK,
  type Version,
} from '../../mqtt/packet.js'
import { NO_IDENTIFIERS, PublishHead } from '../../mqtt/publish-head.js'
import type { Message } from '../model/message.js'
import type { DeliveryOptions } from '../model/subscription-options.js'
import type { DeliveryTarget } from '../ports/delivery-target.js'
import { OutgoingAliases } from './aliases.js'
import { Outbox } from './outbox.js'
import type { PacketRange } from './packet-range.js'

const head = new PublishHead()
/** The most that a packet grows for a recipient, apart from its subscription identifiers: id, lengths and alias. */
export const MAX_GROWTH_BYTES = 12

/** Encodes packets for one client, in its protocol version and within its limits. */
export class PacketWriter extends Outbox implements DeliveryTarget {
  version: Version = 4
  v5 = false
  maxPacketSize = MAX_PACKET_BYTES
  /** Unacknowledged deliveries that the client and the config allow. */
  maxInflight = 0
  retries = false
  /** Bytes of replies since the wire was last clear. */
  replyBytes = 0
  /** The last PUBLISH sent. Its size often explains why a small device then drops the connection. */
  lastSize = 0
  lastTopicHash = 0
  private aliases: OutgoingAliases | undefined = undefined

  allowAliases(maximum: number): void {
    if (maximum > 0) this.aliases = new OutgoingAliases(maximum)
  }

  /** [MQTT-3.1.2-24] */
  fits(message: Message, qos: QoS, options: DeliveryOptions | undefined): boolean {
    const identifiers = options === undefined ? NO_IDENTIFIERS : options.identifiers
    if (message.end - message.start + MAX_GROWTH_BYTES + 5 * identifiers.length <= this.maxPacketSize) return true
    head.reset(publishHeader(qos, false), this.v5, message.topic).identifiers = identifiers
    return head.measure(message) <= this.maxPacketSize
  }

  /** Whether its packets carry neither an alias nor a subscription identifier. */
  addsNothing(options: DeliveryOptions | undefined): boolean {
    return this.aliases === undefined && (options === undefined || options.identifiers.length === 0)
  }

  publish(message: Message, header: number, packetId: number, options: DeliveryOptions | undefined): void {
    const { start, end } = message
    const expiry = message.expiryAt === 0 ? -1 : message.secondsLeft(this.context.turn.wall)
    this.context.counters.sent[header]++
    this.lastTopicHash = message.topic.hash
    const shares = end - start > this.maxCopiedBytes && 2 * message.payloadSize > end - start
    if (expiry < 0 && this.addsNothing(options) && header === message.header && this.v5 === message.v5 && !shares) {
      if (packetId !== 0) this.patch(message.topic.end - start, packetId)
      this.addBytes(message.bytes, start, end)
      this.lastSize = end - start
      return
    }
    const identifiers = options === undefined || !this.v5 ? NO_IDENTIFIERS : options.identifiers
    head.reset(header, this.v5, message.topic)
    head.packetId = packetId
    head.identifiers = identifiers
    head.expiry = expiry
    if (this.aliases !== undefined && end - start + MAX_GROWTH_BYTES + 5 * identifiers.length <= this.maxPacketSize) {
      this.aliases.apply(head, message.topic)
    }
    this.lastSize = head.measure(message)
    const at = this.arena.reserve(this.lastSize - message.payloadSize)
    this.addRange(at, head.write(message, this.arena.bytes, at))
    if (shares) this.addSharedPayload(message)
    else if (end > message.payloadStart) this.addBytes(message.bytes, message.payloadStart, end)
  }

  /** Adds a batch of encoded packets. Call `patch` with their packet ids first. */
  publishBatch({ header, count, from, to, lastSize, hashes }: PacketRange): void {
    this.context.counters.sent[header] += count
    this.lastSize = lastSize
    this.lastTopicHash = hashes[count - 1]
    this.addRange(from, to)
  }

  /** PUBACK, PUBREC, PUBREL or PUBCOMP. */
  ack(type: number, packetId: number, reason: number): void {
    const length = reason !== 0 && this.v5 ? 3 : 2
    const at = this.reply(headerOf(type), length)
    writeUint16(this.arena.bytes, at, packetId)
    if (length === 3) this.arena.bytes[at + 2] = reason
  }

  /** Accepts a 3.x client. */
  connack(sessionPresent: boolean): void {
    const at = this.reply(headerOf(CONNACK), 2)
    writeUint16(this.arena.bytes, at, sessionPresent ? 0x100 : 0)
  }

  /** SUBACK or UNSUBACK. */
  filterAck(type: number, packetId: number, reasons: number[]): void {
    const codes = this.v5 || type === SUBACK ? reasons : []
    const codesAt = this.v5 ? 3 : 2
    const length = codesAt + codes.length
    if (1 + varintSize(length) + length > this.maxPacketSize) return // [MQTT-3.1.2-25]
    const at = this.reply(headerOf(type), length)
    const { bytes } = this.arena
    writeUint16(bytes, at, packetId)
    if (this.v5) bytes[at + 2] = 0
    bytes.set(codes, at + codesAt)
  }

  pong(): void {
    this.reply(headerOf(PINGRESP), 0)
  }

  /** CONNACK or DISCONNECT, whose Reason String is left out if it would not fit. [MQTT-3.2.2-19] */
  controlWithReason(packet: Packet & { properties?: object }, reasonString: string | undefined): void {
    const withReason = reasonString && this.v5 && ({ ...packet, properties: { reasonString } } as Packet)
    this.control(withReason && encode(withReason, 5).length <= this.maxPacketSize ? withReason : packet)
  }

  control(packet: Packet): void {
    const bytes = encode(packet, this.version)
    if (bytes.length > this.maxPacketSize) return // [MQTT-3.1.2-25]
    this.context.counters.sent[bytes[0]]++
    this.replyBytes += bytes.length
    this.addBytes(bytes, 0, bytes.length)
  }

  /** Adds a packet, and returns where its body goes. */
  private reply(header: number, length: number): number {
    const size = 1 + varintSize(length) + length
    const at = this.arena.reserve(size)
    const { bytes } = this.arena
    bytes[at] = header
    const bodyAt = writeVarint(bytes, at + 1, length)
    this.addRange(at, at + size)
    this.context.counters.sent[header]++
    this.replyBytes += size
    return bodyAt
  }
}
