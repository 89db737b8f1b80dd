import { ackTagOf } from '../../../broker/model/message.js'
import { BoundedCache } from '../../../pacing/bounded-cache.js'

export interface MessageRef {
  id: string
  topic: string
}

export interface AwaitedAck extends MessageRef {
  /** When it was sent, in tenths of a ms. */
  tenths: number
  /** A session may get a message once through its own filters, and once in each shared group. */
  copies: number
}

/** What a search remembers of the messages that it has shown, to show what became of them. It spans segments. */
export class Followed {
  /** The ids under which messages that are still queued were shown. */
  readonly queued = new BoundedCache<number, string>()
  /** Whether one of them has a topic that the question does not ask for, as a route's copy may. */
  queuedElsewhere = false
  /** The delivery that was just rejected. Its drop comes next, and does not name the message. */
  rejected: MessageRef | undefined
  private readonly awaited = new Map<string, Map<number, AwaitedAck>>()

  get awaitsAcks(): boolean {
    return this.awaited.size > 0
  }

  awaitAck(clientId: string, messageId: number, { id, topic }: MessageRef, tenths: number): void {
    const acks = this.awaited.get(clientId) ?? new Map<number, AwaitedAck>()
    const tag = ackTagOf(messageId)
    this.awaited.set(clientId, acks.set(tag, { id, topic, tenths, copies: (acks.get(tag)?.copies ?? 0) + 1 }))
  }

  takeAck(clientId: string, tag: number): AwaitedAck | undefined {
    const acks = this.awaited.get(clientId)
    const awaited = acks?.get(tag)
    if (acks === undefined || awaited === undefined) return undefined
    if (--awaited.copies === 0) acks.delete(tag)
    if (acks.size === 0) this.awaited.delete(clientId)
    return awaited
  }

  /** No acknowledgement follows the end of a connection or, with no `clientId`, a restart. */
  disconnected(clientId?: string): void {
    if (clientId === undefined) this.awaited.clear()
    else this.awaited.delete(clientId)
  }
}
