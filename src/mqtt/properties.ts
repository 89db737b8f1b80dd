import { topicFault } from '../topics/topic.js'
import type { Frame } from './frame.js'
import { AUTH, CONNECT, DISCONNECT, PUBACK, PUBCOMP, PUBLISH, PUBREC, PUBREL, SUBSCRIBE } from './packet.js'
import { Reason } from './reasons.js'

/** Used in place of a packet type for the will's property block inside CONNECT. No packet has type 0. */
export const WILL = 0
/** Likewise for a PUBLISH from a broker, which may carry subscription identifiers. */
export const DELIVERY = 16

export const Property = {
  payloadFormat: 0x01,
  messageExpiry: 0x02,
  contentType: 0x03,
  responseTopic: 0x08,
  correlationData: 0x09,
  subscriptionId: 0x0b,
  sessionExpiry: 0x11,
  authenticationMethod: 0x15,
  authenticationData: 0x16,
  willDelay: 0x18,
  receiveMaximum: 0x21,
  topicAliasMaximum: 0x22,
  topicAlias: 0x23,
  user: 0x26,
  maximumPacketSize: 0x27,
} as const

interface PropertyRule {
  name: string
  type: 'flag' | 'uint16' | 'uint32' | 'varint' | 'utf8' | 'topic' | 'binary' | 'pair'
  /** The packet types in which a client may send the property. All of them, if unset. */
  places?: number[]
  /** The reason code for a value of 0, where that is not allowed. */
  ifZero?: number
}

const MESSAGES = [PUBLISH, WILL, DELIVERY]
const RULES: Record<number, PropertyRule | undefined> = {
  1: { name: 'payload format indicator', type: 'flag', places: MESSAGES },
  2: { name: 'message expiry interval', type: 'uint32', places: MESSAGES },
  3: { name: 'content type', type: 'utf8', places: MESSAGES },
  8: { name: 'response topic', type: 'topic', places: MESSAGES },
  9: { name: 'correlation data', type: 'binary', places: MESSAGES },
  11: { name: 'subscription identifier', type: 'varint', places: [SUBSCRIBE, DELIVERY], ifZero: Reason.protocolError },
  17: { name: 'session expiry interval', type: 'uint32', places: [CONNECT, DISCONNECT] },
  21: { name: 'authentication method', type: 'utf8', places: [CONNECT, AUTH] },
  22: { name: 'authentication data', type: 'binary', places: [CONNECT, AUTH] },
  23: { name: 'request problem information', type: 'flag', places: [CONNECT] },
  24: { name: 'will delay interval', type: 'uint32', places: [WILL] },
  25: { name: 'request response information', type: 'flag', places: [CONNECT] },
  28: { name: 'server reference', type: 'utf8', places: [DISCONNECT] },
  31: { name: 'reason string', type: 'utf8', places: [PUBACK, PUBREC, PUBREL, PUBCOMP, DISCONNECT, AUTH] },
  33: { name: 'receive maximum', type: 'uint16', places: [CONNECT], ifZero: Reason.protocolError },
  34: { name: 'topic alias maximum', type: 'uint16', places: [CONNECT] },
  35: { name: 'topic alias', type: 'uint16', places: [PUBLISH, DELIVERY], ifZero: Reason.topicAliasInvalid },
  38: { name: 'user property', type: 'pair' },
  39: { name: 'maximum packet size', type: 'uint32', places: [CONNECT], ifZero: Reason.protocolError },
}

/** Checks the properties that a client sent, on the raw bytes, and records the offset of each value. Reusable. */
export class PropertyBlock {
  start = 0
  end = 0
  private readonly offsets = new Int32Array(40)
  private readonly seenIn = new Float64Array(40)
  private reads = 0

  read(frame: Frame, place: number): this {
    const length = frame.varint('property length')
    const packetEnd = frame.end
    this.start = frame.take('property block', length)
    this.end = frame.at
    this.reads++
    frame.at = this.start
    frame.end = this.end
    while (frame.at < this.end) this.readOne(frame, place)
    frame.end = packetEnd
    return this
  }

  /** Where the property's value begins, or 0 if the block has none. */
  offsetOf(id: number): number {
    return this.seenIn[id] === this.reads ? this.offsets[id] : 0
  }

  private readOne(frame: Frame, place: number): void {
    const id = frame.byte('property id')
    const rule = RULES[id]
    if (rule === undefined) frame.fail('property id', `is ${id}, which no client may send`)
    if (rule.places?.includes(place) === false) {
      // [MQTT-3.3.4-6]
      const misused = id === Property.subscriptionId && place === PUBLISH
      frame.fail(rule.name, 'does not belong in this packet', misused ? Reason.protocolError : Reason.malformedPacket)
    }
    const repeats = id === Property.user || (id === Property.subscriptionId && place === DELIVERY)
    if (!repeats && this.offsetOf(id) !== 0) frame.fail(rule.name, 'is given twice', Reason.protocolError)
    this.seenIn[id] = this.reads
    this.offsets[id] = frame.at
    if (readValue(frame, rule) === 0 && rule.ifZero !== undefined) frame.fail(rule.name, 'is 0', rule.ifZero)
  }
}

function readValue(frame: Frame, { name, type }: PropertyRule): number {
  switch (type) {
    case 'flag':
      return frame.byte(name) > 1 ? frame.fail(name, 'is neither 0 nor 1', Reason.protocolError) : 1
    case 'topic': {
      const fault = topicFault(frame.text(name)) // [MQTT-3.3.2-14]
      return fault === undefined ? 1 : frame.fail(name, fault, Reason.protocolError)
    }
    case 'pair':
      frame.utf8(name)
      return frame.utf8(name)
    default:
      return frame[type](name)
  }
}
