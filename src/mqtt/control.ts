import { createRequire } from 'node:module'
import type * as MqttPacket from 'mqtt-packet'
import type { IDisconnectPacket, Packet } from 'mqtt-packet'
import type { Frame } from './frame.js'
import { DISCONNECT, PUBACK, PUBREC, type Version } from './packet.js'
import { PropertyBlock } from './properties.js'
import { Reason, reasonText } from './reasons.js'

// Reads DISCONNECT and acknowledgements. The checks that mqtt-packet lacks run first, on the raw bytes.

const block = new PropertyBlock()
const PUBLISH_ACK_REASONS = [0x00, 0x10, 0x80, 0x83, 0x87, 0x90, 0x91, 0x97, 0x99]
const RELEASE_REASONS = [0x00, 0x92]

let library: typeof MqttPacket | undefined

/** Loaded at first use, because a broker with only 3.1.1 clients seldom needs it. */
export function mqttPacket(): typeof MqttPacket {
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
  return decodeLeniently(frame, version)
}

/** Any whole packet, with only mqtt-packet's own checks. */
export function decodeLeniently<Decoded extends Packet>(frame: Frame, version: Version): Decoded {
  let decoded: Packet | undefined
  const parser = mqttPacket().parser({ protocolVersion: version })
  parser.on('packet', (packet) => {
    decoded = packet
  })
  parser.on('error', (error: Error) => frame.fail('packet', `is invalid: ${error.message}`, undefined, frame.start))
  parser.parse(frame.bytes.subarray(frame.start, frame.end))
  return decoded as Decoded
}

export function readDisconnect(frame: Frame, version: Version): IDisconnectPacket {
  if (frame.at === frame.end) return { cmd: 'disconnect' }
  if (version === 5) frame.byte('reason code')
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
