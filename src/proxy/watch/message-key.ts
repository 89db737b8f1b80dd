import { viewOf } from '../../mqtt/bytes.js'
import type { Topic } from '../../topics/topic.js'

/** A longer payload is known by its size and this much of its start, since the proxy may not keep the rest. */
export const HASHED_BYTES = 4096

/**
 * A 52-bit hash of a topic and payload. Nothing else is the same in a PUBLISH to a broker and the one that comes back,
 * so two with one key are taken to be one message.
 */
export function messageKey(topic: Topic, bytes: Buffer, start: number, size: number): number {
  const view = viewOf(bytes)
  const end = Math.min(start + size, start + HASHED_BYTES, bytes.length)
  let low = topic.hash
  let high = Math.imul(size ^ topic.tail, 0x85ebca6b)
  for (let at = start; at < end; at += at + 4 <= end ? 4 : 1) {
    const word = at + 4 <= end ? view.getInt32(at, true) : bytes[at]
    low = Math.imul(low ^ word, 0x9e3779b1)
    low ^= low >>> 15
    high = Math.imul(high + word, 0x2c1b3c6d)
    high ^= high >>> 13
  }
  return (high >>> 12) * 2 ** 32 + (low >>> 0)
}
