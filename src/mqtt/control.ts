import { createRequire } from 'node:module'
import type * as MqttPacket from 'mqtt-packet'
import type { IConnectPacket, IDisconnectPacket, Packet } from 'mqtt-packet'
import { topicFault } from '../topics/topic.js'
import { NO_BYTES } from './bytes.js'
import type { Frame } from './frame.js'
import { CONNECT, DISCONNECT, PUBACK, PUBREC, type Version } from './packet.js'
import { Property, PropertyBlock, WILL } from './properties.js'
import { Reason, reasonText } from './reasons.js'
import { nameFault } from './utf8.js'

// Reads CONNECT, DISCONNECT and acknowledgements. The checks that mqtt-packet lacks run first, on the raw bytes.

const block = new PropertyBlock()
const PUBLISH_ACK_REASONS = [0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99]
const RELEASE_REASONS = [0x00, 0x92]

let library: typeof MqttPacket | undefined

/** Loaded at first use, because a broker with no clients, as in `route-test --offline`, does not need it. */
function mqttPacket(): typeof MqttPacket {
  if (library !== undefined) return library
  library = createRequire(import.meta.url)('mqtt-packet') as typeof MqttPacket
  // Its cache of 65,536 small buffers would cost more memory than the rest of an idle broker's heap.
  Object.assign(library.writeToStream, { cacheNumbers: false })
  return library
}

export function encode(packet: Packet, version: Version): Buffer {
  return mqttPacket().generate(packet, { protocolVersion: version })
}

function decode<Decoded extends Packet>(frame: Frame, version: Version): Decoded {
  frame.finish()
  let decoded: Packet | undefined
  const parser = mqttPacket().parser({ protocolVersion: version })
  parser.on('packet', (packet) => {
    decoded = packet
  })
  parser.on('error', (error: Error) => frame.fail('packet', `is invalid: ${error.message}`, undefined, frame.start))
  // Parse a copy, because the decoded password and payload are views of the input, which is reused.
  parser.parse(Buffer.from(frame.bytes.subarray(frame.start, frame.end)))
  return decoded as Decoded
}

function checkName(frame: Frame, field: string): void {
  const fault = nameFault(frame.text(field))
  if (fault !== undefined) frame.fail(field, fault)
}

/** Reads the first two fields of CONNECT. The version decides how to encode a refusal of the rest. */
export function readVersion(frame: Frame): Version {
  const name = frame.text('protocol name')
  if (name !== 'MQTT' && name !== 'MQIsdp') frame.fail('protocol name', 'is neither MQTT nor MQIsdp') // [MQTT-3.1.2-1]
  const level = frame.byte('protocol level')
  // A Mosquitto bridge sets the top bit of level 3 or 4.
  if (name === 'MQTT' ? level === 4 || level === 0x84 || level === 5 : level === 3 || level === 0x83)
    return (level & 0x7f) as Version
  frame.fail('protocol level', `is ${level}, not a version of ${name}`, Reason.unsupportedVersion) // [MQTT-3.1.2-2]
}

export interface Connect extends IConnectPacket {
  bridgeMode?: boolean
  /** The will's encoded properties in their original order, without the Will Delay Interval. */
  willProperties: Buffer
}

/** Reads the rest of CONNECT, after `readVersion`. */
export function readConnect(frame: Frame, version: Version): Connect {
  // 3.1 leaves the flags of the first byte unused, and old devices set them. mqtt-packet would refuse those.
  if (version === 3) frame.bytes[frame.start] = CONNECT << 4
  else if (frame.header !== CONNECT << 4) frame.failHeader('has the wrong flags') // [MQTT-2.1.3-1]
  const flags = readConnectFlags(frame, version)
  frame.uint16('keepalive')
  if (version === 5) {
    const dataAt = block.read(frame, CONNECT).offsetOf(Property.authenticationData)
    if (dataAt !== 0 && block.offsetOf(Property.authenticationMethod) === 0) {
      frame.fail('authentication data', 'has no authentication method', Reason.protocolError, dataAt)
    }
  }
  checkName(frame, 'client id')
  const willProperties = flags & 0x04 ? readWill(frame, version) : NO_BYTES
  if (flags & 0x80) checkName(frame, 'user name')
  if (flags & 0x40) frame.binary('password')
  return Object.assign(decode<IConnectPacket>(frame, version), { willProperties })
}

function readConnectFlags(frame: Frame, version: Version): number {
  const field = 'connect flags byte'
  // In 3.1, a will's QoS and retain flag mean nothing without a will.
  if (version === 3 && frame.at < frame.end && !(frame.bytes[frame.at] & 0x04)) frame.bytes[frame.at] &= ~0x38
  const flags = frame.byte(field)
  if (flags & 0x01) frame.fail(field, 'sets the reserved bit') // [MQTT-3.1.2-3]
  if ((flags & 0x18) === 0x18) frame.fail(field, 'asks for will QoS 3') // [MQTT-3.1.2-12]
  // [MQTT-3.1.2-11] [MQTT-3.1.2-13]
  if (!(flags & 0x04) && flags & 0x38) frame.fail(field, 'gives a will QoS or retain flag without a will')
  // [MQTT-3.1.2-22 of 3.1.1]
  if (version < 5 && (flags & 0xc0) === 0x40) frame.fail(field, 'gives a password without a user name')
  return flags
}

function readWill(frame: Frame, version: Version): Buffer {
  let properties = NO_BYTES
  if (version === 5) {
    const { start, end } = block.read(frame, WILL)
    const delayAt = block.offsetOf(Property.willDelay)
    const [cutFrom, cutTo] = delayAt === 0 ? [end, end] : [delayAt - 1, delayAt + 4]
    properties = Buffer.concat([frame.bytes.subarray(start, cutFrom), frame.bytes.subarray(cutTo, end)])
  }
  const fault = topicFault(frame.text('will topic'))
  if (fault !== undefined) frame.fail('will topic', fault, Reason.topicInvalid)
  frame.binary('will payload')
  return properties
}

export function readDisconnect(frame: Frame, version: Version): IDisconnectPacket {
  if (version === 5 && frame.at < frame.end) frame.byte('reason code')
  if (version === 5 && frame.at < frame.end) block.read(frame, DISCONNECT)
  return decode(frame, version)
}

/** Reads what follows the packet id of PUBACK, PUBREC, PUBREL or PUBCOMP. Returns the reason code. */
export function readAckReason(frame: Frame, v5: boolean): number {
  if (frame.at === frame.end) return Reason.success
  if (!v5) frame.finish()
  const type = frame.header >> 4
  const reason = frame.byte('reason code')
  if (!(type === PUBACK || type === PUBREC ? PUBLISH_ACK_REASONS : RELEASE_REASONS).includes(reason)) {
    frame.fail('reason code', `is ${reasonText(reason)}, which this packet cannot carry`, Reason.protocolError)
  }
  if (frame.at < frame.end) block.read(frame, type)
  frame.finish()
  return reason
}
