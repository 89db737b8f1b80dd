import { createHash } from 'node:crypto'
import type { Publish } from '../../mqtt/publish.js'
import { Topic } from '../../topics/topic.js'
import type { BridgeDirection } from './direction.js'

/** After this long, an identical message counts as another client's, not as an echo. */
const ECHO_TIMEOUT_MS = 60_000
const MAX_AWAITED = 100_000

const fingerprintOf = (topic: string, { payload }: Publish): string =>
  createHash('sha256').update(`${topic}\0`).update(payload).digest().toString('latin1', 0, 16)

/**
 * Recognises echoes. On 3.1.1 without bridge mode, the other broker sends back our own messages that match an `in`
 * rule.
 */
export class EchoFilter {
  /** By fingerprint, the oldest first. */
  private readonly awaited = new Map<string, { count: number; sentAt: number }>()
  private sweptAt = 0

  /** Records an outgoing message. `again` means that it may have been sent before. */
  expect(message: Publish, out: BridgeDirection, back: BridgeDirection, again: boolean): void {
    const topic = out.echoTopicOf(message.topic)
    if (topic === undefined || !back.matches(Topic.of(topic))) return
    const key = fingerprintOf(topic, message)
    const now = performance.now()
    const count = this.countOf(key, now)
    this.awaited.delete(key)
    this.awaited.set(key, { count: again ? Math.max(count, 1) : count + 1, sentAt: now })
    if (now - this.sweptAt > ECHO_TIMEOUT_MS || this.awaited.size > MAX_AWAITED) this.sweep(now)
  }

  /** Returns true once for each time that an identical message was sent. */
  isEcho(message: Publish): boolean {
    if (this.awaited.size === 0) return false
    const key = fingerprintOf(message.topic.toString(), message)
    const count = this.countOf(key, performance.now())
    const entry = this.awaited.get(key)
    if (entry !== undefined && count > 1) entry.count--
    else this.awaited.delete(key)
    return count > 0
  }

  private countOf(key: string, now: number): number {
    const entry = this.awaited.get(key)
    return entry !== undefined && now - entry.sentAt < ECHO_TIMEOUT_MS ? entry.count : 0
  }

  private sweep(now: number): void {
    this.sweptAt = now
    for (const [key, { sentAt }] of this.awaited) {
      if (now - sentAt < ECHO_TIMEOUT_MS && this.awaited.size <= 0.9 * MAX_AWAITED) break
      this.awaited.delete(key)
    }
  }
}
