import type { ISubackPacket, ISubscribePacket, IUnsubscribePacket } from 'mqtt-packet'
import { explainReason } from '../../client/refusals.js'
import type { QoS } from '../../mqtt/packet.js'
import { isFailure } from '../../mqtt/reasons.js'
import type { LineQueue } from './line-queue.js'
import type { WatchedSessions } from './sessions.js'
import type { WatchedConnection } from './watched.js'

/** Pairs one connection's SUBSCRIBE packets with their SUBACK, and keeps its session's subscriptions up to date. */
export class SubscriptionRequests {
  private readonly pending = new Map<number | undefined, ISubscribePacket['subscriptions']>()
  /** Filters that were unsubscribed while a SUBACK was still to come, which must not bring them back. */
  private readonly withdrawnEarly = new Set<string>()

  constructor(
    private readonly context: { sessions: WatchedSessions; lines: LineQueue },
    private readonly connection: WatchedConnection,
  ) {}

  requested({ messageId, subscriptions }: ISubscribePacket): void {
    this.pending.set(messageId, subscriptions)
    for (const { topic } of subscriptions) this.withdrawnEarly.delete(topic)
  }

  /** `isBridge`: a Mosquitto bridge is never sent its own messages. */
  answered({ messageId, granted }: ISubackPacket, isBridge: boolean): void {
    const { sessions, lines } = this.context
    const { connection } = this
    const { session, who } = connection
    const requests = this.pending.get(messageId) ?? []
    this.pending.delete(messageId)
    if (session === undefined) return
    for (const [index, { topic: filter, nl }] of requests.slice(0, granted.length).entries()) {
      const code = granted[index] as number
      if (isFailure(code)) {
        lines.add({
          type: 'subscription-refused',
          ...who,
          filter,
          reason: `the broker answered ${explainReason(code)}`,
        })
        continue
      }
      if (this.withdrawnEarly.has(filter)) continue
      const qos = code as QoS
      sessions.subscribe({ session, requested: filter, qos, noLocal: nl === true || isBridge, madeOn: connection })
      lines.add({ type: 'subscribed', ...who, filter, qos })
    }
    if (this.pending.size === 0) this.withdrawnEarly.clear()
  }

  /** Takes effect before the UNSUBACK, since the broker may stop sending at once. */
  withdrawn({ unsubscriptions }: IUnsubscribePacket): void {
    const { session, who } = this.connection
    for (const filter of unsubscriptions) {
      if (session !== undefined) this.context.sessions.unsubscribe(session, filter)
      this.context.lines.add({ type: 'unsubscribed', ...who, filter })
      if (this.pending.size > 0) this.withdrawnEarly.add(filter)
    }
  }
}
