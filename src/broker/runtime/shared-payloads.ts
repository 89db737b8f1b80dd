import type { Message } from '../model/message.js'
import { type Arena, LARGE_PACKET_BYTES } from './arena.js'

/** A large payload in waiting output. It does not change while any outbox holds it. */
export interface SharedPayload {
  readonly messageId: number
  readonly bytes: Buffer
  /** The buffer that `bytes` is a view of, all of which stays in memory. */
  readonly buffer: Buffer
  holders: number
}

/** Keeps one copy of each large payload for all its recipients, wherever each of them took the message from. */
export class SharedPayloads {
  private total = 0
  private readonly byMessageId = new Map<number, SharedPayload>()
  /** Payloads sent from an in-memory queue. The queue accounts for them while its segment still has that buffer. */
  private readonly queued = new Map<SharedPayload, { bytes: Buffer | undefined }>()

  constructor(private readonly arena: Arena) {}

  get bytes(): number {
    let { total } = this
    if (this.queued.size === 0) return total
    for (const [{ buffer }, segment] of this.queued) if (segment.bytes === buffer) total -= buffer.length
    return total
  }

  has(messageId: number): boolean {
    return this.byMessageId.has(messageId)
  }

  acquire(message: Message): SharedPayload {
    const known = this.byMessageId.get(message.id)
    // A message that another node numbered may have the same id as one of ours.
    const same = known !== undefined && (known.buffer === message.bytes || known.bytes.equals(message.payload))
    const payload = same ? known : this.add(message)
    payload.holders++
    return payload
  }

  release(payload: SharedPayload): void {
    if (--payload.holders > 0) return
    this.total -= payload.buffer.length
    this.queued.delete(payload)
    if (this.byMessageId.get(payload.messageId) === payload) this.byMessageId.delete(payload.messageId)
  }

  /** The message has just been sent from that segment of a queue in memory. */
  noteQueued(messageId: number, segment: { bytes: Buffer | undefined }): void {
    const payload = this.byMessageId.get(messageId)
    if (payload !== undefined && payload.buffer === segment.bytes) this.queued.set(payload, segment)
  }

  private add(message: Message): SharedPayload {
    let { bytes: buffer, payload: bytes } = message
    // Only a large packet has a buffer of its own. Other buffers are soon overwritten, so copy the payload.
    if (buffer === this.arena.bytes || message.end - message.start <= LARGE_PACKET_BYTES) {
      buffer = this.arena.large.borrow(bytes.length)
      bytes = buffer.subarray(0, bytes.copy(buffer))
    }
    const payload = { messageId: message.id, bytes, buffer, holders: 0 }
    this.byMessageId.set(message.id, payload)
    this.total += buffer.length
    return payload
  }
}
