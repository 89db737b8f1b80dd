import type { DisconnectCause } from '../../client/connection-error.js'
import { Reason } from '../../mqtt/reasons.js'

/**
 * The DISCONNECT codes that blame a packet. 0x99 to 0x9B are payload format invalid, and retain or QoS not supported.
 */
const BLAMING: number[] = [
  ...[Reason.malformedPacket, Reason.protocolError, Reason.notAuthorized, Reason.topicInvalid, Reason.packetTooLarge],
  ...[0x99, 0x9a, 0x9b],
]
const FAILURES_BEFORE_TEST = 3
const MAX_SKIPPED = 1024

/**
 * Detects a message that the other broker will never accept. Some brokers refuse a message by closing the link or by
 * never answering, but on 3.1.1 they also do that when they are only busy. So a message is given up only if it fails
 * again right after a later one was accepted.
 */
export class PoisonMessageDetector {
  private packetId = 0
  private failures = 0
  private othersPass = false
  private verdict: string | undefined = undefined

  /**
   * How many messages the next link should skip, to test whether later ones are accepted. Every second link does this.
   */
  get toSkip(): number {
    const beyond = this.failures - FAILURES_BEFORE_TEST
    const tries = this.verdict === undefined && beyond >= 0 && beyond % 2 === 0
    return tries ? Math.min(2 ** (beyond / 2), MAX_SKIPPED) : 0
  }

  /** Why the message with that id must be given up, if it must. */
  verdictOn(packetId: number): string | undefined {
    return packetId === this.packetId ? this.verdict : undefined
  }

  answered(packetId: number): void {
    if (packetId === this.packetId) this.begin(0)
  }

  laterAccepted(): void {
    this.othersPass = true
  }

  /** Call when the link ended with only one message unacknowledged. `packetId` is that of the first in the backlog. */
  recordFailure(packetId: number, { why, byRemote }: DisconnectCause): void {
    const { othersPass } = this
    this.othersPass = false
    if (byRemote === undefined || (byRemote.reason !== undefined && !BLAMING.includes(byRemote.reason))) return
    if (packetId !== this.packetId) this.begin(packetId)
    else if (othersPass) this.verdict = `whenever it was sent, ${why}`
    this.failures++
  }

  private begin(packetId: number): void {
    this.packetId = packetId
    this.failures = 0
    this.othersPass = false
    this.verdict = undefined
  }
}
