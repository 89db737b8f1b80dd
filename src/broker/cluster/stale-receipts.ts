import { crc32 } from 'node:zlib'
import type { Message } from '../model/message.js'
import type { Session } from '../session/session.js'

/**
 * Returns the checksum to store with the packet id of an incoming QoS 2 message. If NATS has lost the PUBREL of an
 * earlier message with that id, the id is released, or this message would be taken for a duplicate.
 */
export function checkReceipt({ awaitingPubrel, passport }: Session, message: Message): number {
  const { packetId, topic, bytes, payloadStart, end } = message
  const checksum = crc32(bytes.subarray(payloadStart, end), crc32(topic.toString())) | 0
  const mayBeStale = passport?.idRange !== undefined
  if (mayBeStale && (awaitingPubrel.checksumOf(packetId) ?? checksum) !== checksum) awaitingPubrel.delete(packetId)
  return checksum
}
