import { setTimeout as delay } from 'node:timers/promises'

const CHECK_MS = 1000

/** The messages that await the other broker's ack on one link. */
export class UnackedMessages {
  count = 0
  /** Indexed by packet id: the message's local QoS (0 if there is none), and the round in which it was sent. */
  private readonly qos = new Uint8Array(0x10000)
  private readonly rounds = new Uint8Array(0x10000)
  /** 0 or 1. A new round begins once all messages of the previous one are acknowledged. */
  private round = 0
  /** How many messages of the previous round are still unacknowledged. */
  private older = 0

  add(packetId: number, qos: number): void {
    this.remove(packetId)
    this.qos[packetId] = qos
    this.rounds[packetId] = this.round
    this.count++
  }

  /** Returns the message's QoS, or 0 if no ack was expected. */
  remove(packetId: number): number {
    const qos = this.qos[packetId]
    if (qos === 0) return 0
    this.qos[packetId] = 0
    this.count--
    if (this.rounds[packetId] !== this.round) this.older--
    return qos
  }

  /**
   * Resolves once the other broker has evidently discarded messages: it answered a ping sent after them, and another
   * after `ackTimeoutMs`, but acknowledged none of them. A slow link would delay the pings too. Rejects when `signal`
   * aborts.
   */
  async discarded(ping: () => Promise<void>, ackTimeoutMs: () => number, signal: AbortSignal): Promise<void> {
    for (;;) {
      if (this.older === 0) {
        this.round ^= 1
        this.older = this.count
      }
      const before = this.older
      await delay(CHECK_MS, undefined, { signal })
      if (before === 0 || this.older < before) continue
      await ping()
      await delay(ackTimeoutMs(), undefined, { signal })
      await ping()
      if (this.older === before) return
    }
  }
}
