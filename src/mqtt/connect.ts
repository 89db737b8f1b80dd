import { topicFault } from '../topics/topic.js'
import { NO_BYTES } from './bytes.js'
import type { Frame } from './frame.js'
import { CONNECT, type QoS, type Version } from './packet.js'
import { Property, PropertyBlock, WILL } from './properties.js'
import { Reason } from './reasons.js'
import { nameFault } from './utf8.js'

const block = new PropertyBlock()

export interface ConnectWill {
  topic: string
  payload: Buffer
  qos: QoS
  retain: boolean
  /** Encoded, in their original order, without the Will Delay Interval. */
  properties: Buffer
  delayInterval: number
}

export interface ConnectProperties {
  sessionExpiryInterval?: number
  receiveMaximum?: number
  maximumPacketSize?: number
  topicAliasMaximum?: number
  hasAuthenticationMethod: boolean
}

/** It owns its buffers. */
export interface Connect {
  clientId: string
  clean: boolean
  keepalive: number
  bridgeMode: boolean
  /** Only in 5.0. */
  properties: ConnectProperties | undefined
  will: ConnectWill | undefined
  username: string | undefined
  password: Buffer | undefined
}

/** Reads the first two fields of CONNECT. The version decides how to encode a refusal of the rest. */
export function readVersion(frame: Frame): Version {
  const name = frame.text('protocol name')
  if (name !== 'MQTT' && name !== 'MQIsdp') frame.fail('protocol name', 'is neither MQTT nor MQIsdp') // [MQTT-3.1.2-1]
  // 3.1 leaves the flags of the first byte unused, and old devices set them.
  if (name === 'MQTT' && frame.header !== CONNECT << 4) frame.failHeader('has the wrong flags') // [MQTT-2.1.3-1]
  const level = frame.byte('protocol level')
  // A Mosquitto bridge sets the top bit of level 3 or 4.
  if (name === 'MQTT' ? level === 4 || level === 0x84 || level === 5 : level === 3 || level === 0x83)
    return (level & 0x7f) as Version
  frame.fail('protocol level', `is ${level}, not a version of ${name}`, Reason.unsupportedVersion) // [MQTT-3.1.2-2]
}

/** Reads the rest of CONNECT, after `readVersion`. */
export function readConnect(frame: Frame, version: Version): Connect {
  const bridgeMode = frame.bytes[frame.at - 1] > 0x80
  const flags = readFlags(frame, version)
  const keepalive = frame.uint16('keepalive')
  const properties = version === 5 ? readProperties(frame) : undefined
  const clientId = readName(frame, 'client id')
  const will = flags & 0x04 ? readWill(frame, version, flags) : undefined
  const username = flags & 0x80 ? readName(frame, 'user name') : undefined
  const password = flags & 0x40 ? readBytes(frame, 'password') : undefined
  frame.finish()
  return { clientId, clean: (flags & 0x02) !== 0, keepalive, bridgeMode, properties, will, username, password }
}

function readFlags(frame: Frame, version: Version): number {
  const field = 'connect flags byte'
  let flags = frame.byte(field)
  // In 3.1, a will's QoS and retain flag mean nothing without a will.
  if (version === 3 && !(flags & 0x04)) flags &= ~0x38
  if (flags & 0x01) frame.fail(field, 'sets the reserved bit') // [MQTT-3.1.2-3]
  if ((flags & 0x18) === 0x18) frame.fail(field, 'asks for will QoS 3') // [MQTT-3.1.2-12]
  // [MQTT-3.1.2-11] [MQTT-3.1.2-13]
  if (!(flags & 0x04) && flags & 0x38) frame.fail(field, 'gives a will QoS or retain flag without a will')
  // [MQTT-3.1.2-22 of 3.1.1]
  if (version < 5 && (flags & 0xc0) === 0x40) frame.fail(field, 'gives a password without a user name')
  return flags
}

function readProperties(frame: Frame): ConnectProperties {
  const dataAt = block.read(frame, CONNECT).offsetOf(Property.authenticationData)
  const hasAuthenticationMethod = block.offsetOf(Property.authenticationMethod) !== 0
  if (dataAt !== 0 && !hasAuthenticationMethod)
    frame.fail('authentication data', 'has no authentication method', Reason.protocolError, dataAt)
  return {
    sessionExpiryInterval: numberIn(frame, Property.sessionExpiry, 4),
    receiveMaximum: numberIn(frame, Property.receiveMaximum, 2),
    maximumPacketSize: numberIn(frame, Property.maximumPacketSize, 4),
    topicAliasMaximum: numberIn(frame, Property.topicAliasMaximum, 2),
    hasAuthenticationMethod,
  }
}

function readWill(frame: Frame, version: Version, flags: number): ConnectWill {
  let properties = NO_BYTES
  let delayInterval = 0
  if (version === 5) {
    const { start, end } = block.read(frame, WILL)
    const delayAt = block.offsetOf(Property.willDelay)
    const [cutFrom, cutTo] = delayAt === 0 ? [end, end] : [delayAt - 1, delayAt + 4]
    properties = Buffer.concat([frame.bytes.subarray(start, cutFrom), frame.bytes.subarray(cutTo, end)])
    delayInterval = numberIn(frame, Property.willDelay, 4) ?? 0
  }
  const topic = frame.text('will topic')
  const fault = topicFault(topic)
  if (fault !== undefined) frame.fail('will topic', fault, Reason.topicInvalid)
  const payload = readBytes(frame, 'will payload')
  return { topic, payload, qos: ((flags >> 3) & 3) as QoS, retain: (flags & 0x20) !== 0, properties, delayInterval }
}

/** The value of a property in the block that was read last. */
function numberIn(frame: Frame, id: number, bytes: 2 | 4): number | undefined {
  const at = block.offsetOf(id)
  return at === 0 ? undefined : frame.bytes.readUIntBE(at, bytes)
}

function readName(frame: Frame, field: string): string {
  const name = frame.text(field)
  const fault = nameFault(name)
  return fault === undefined ? name : frame.fail(field, fault)
}

/** A copy, because the input is reused. */
function readBytes(frame: Frame, field: string): Buffer {
  const start = frame.binary(field)
  return Buffer.from(frame.bytes.subarray(start, frame.at))
}
