import type { Packet } from 'mqtt-packet'
import { type Connect, readConnect, readVersion } from '../../mqtt/connect.js'
import { decodeLeniently } from '../../mqtt/control.js'
import type { Frame } from '../../mqtt/frame.js'
import { CONNACK, CONNECT, DUP, PUBLISH, type QoS, type Version } from '../../mqtt/packet.js'
import { DeliveredPublish } from '../../mqtt/publish.js'
import { Topic } from '../../topics/topic.js'
import { messageKey } from '../watch/message-key.js'

const publish = new DeliveredPublish()
/** The key leaves the topic out, since an alias may stand for it the first time only. */
const NO_TOPIC = new Topic()

/** What could be read of a packet. */
export interface PacketSummary {
  type: number
  packetId?: number
  message?: { topic: string; qos: QoS; dup: boolean; key: number }
  connect?: Pick<Connect, 'clientId' | 'username' | 'clean'> & { version: Version }
  /** For any other packet. */
  decoded?: Packet
}

export function summarise(frame: Frame, version: Version): PacketSummary {
  const type = frame.header >> 4
  try {
    if (type === PUBLISH) {
      publish.readFields(frame, version === 5)
      const { topic, qos, packetId, bytes, payloadStart, payloadSize, header } = publish
      const key = messageKey(NO_TOPIC, bytes, payloadStart, payloadSize)
      const message = { topic: topic.toString(), qos, dup: (header & DUP) !== 0, key }
      return { type, packetId: packetId || undefined, message }
    }
    if (type === CONNECT) {
      const version = readVersion(frame)
      const { clientId, username, clean } = readConnect(frame, version)
      return { type, connect: { clientId, username, clean, version } }
    }
    // A broker without 5.0 refuses in the older layout.
    const decoded: Packet | undefined = decodeLeniently(frame, type === CONNACK && frame.end === 4 ? 4 : version)
    return { type, packetId: decoded?.messageId, decoded }
  } catch {
    // A malformed packet is struck by its type alone.
    return { type }
  }
}
