import type { Hangup } from '../client/link-error.js'
import { Reason } from '../mqtt/reasons.js'

/** The codes of a DISCONNECT that blame a packet: the rest of these are payload format, retain and QoS. */
const BLAMING: number[] = [
  ...[Reason.malformedPacket, Reason.protocolError, Reason.notAuthorized, Reason.topicInvalid, Reason.packetTooLarge],
  ...[0x99, 0x9a, 0x9b],
]
const STRIKES = 3
const MAX_PASSED_OVER = 1024

/**
 * Some brokers refuse a message by closing the link or by never answering, which on 3.1.1 is also how they say "not now".
 * So a message is given up only if that happens to it again just after a later one was accepted.
 */
export class Suspect {
  private packetId = 0
  private strikes = 0
  private othersPass = false
  private verdict: string | undefined = undefined

  /** How many messages the next link should pass over, to see if later ones are accepted. Every other link tries. */
  get toPassOver(): number {
    const beyond = this.strikes - STRIKES
    const tries = this.verdict === undefined && beyond >= 0 && beyond % 2 === 0
    return tries ? Math.min(2 ** (beyond / 2), MAX_PASSED_OVER) : 0
  }

  /** Why the message of that id is to be given up, if it is. */
  verdictOn(packetId: number): string | undefined {
    return packetId === this.packetId ? this.verdict : undefined
  }

  answered(packetId: number): void {
    if (packetId === this.packetId) this.begin(0)
  }

  laterAccepted(): void {
    this.othersPass = true
  }

  /** The link ended while one message alone awaited its answer. `packetId` is that of the first in line. */
  strike(packetId: number, { why, byRemote }: Hangup): void {
    const { othersPass } = this
    this.othersPass = false
    if (byRemote === undefined || (byRemote.reason !== undefined && !BLAMING.includes(byRemote.reason))) return
    if (packetId !== this.packetId) this.begin(packetId)
    else if (othersPass) this.verdict = `whenever it was sent, ${why}`
    this.strikes++
  }

  private begin(packetId: number): void {
    this.packetId = packetId
    this.strikes = 0
    this.othersPass = false
    this.verdict = undefined
  }
}
