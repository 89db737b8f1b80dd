import type { Verdict } from '../../auth/access.js'
import { readSubscribe, readUnsubscribe } from '../../mqtt/control.js'
import type { Frame } from '../../mqtt/frame.js'
import { Reason } from '../../mqtt/reasons.js'
import { parseRequestedFilter } from '../../topics/filter.js'
import type { Connection } from '../connection.js'
import type { SubscribeRequest } from '../hooks.js'
import type { Session } from '../session.js'

/** What a filter counts for in a turn's work, where a delivery counts one. */
const FILTER_COST = 100

export function onSubscribe(connection: Connection, session: Session, frame: Frame): void {
  const { messageId, subscriptions, properties } = readSubscribe(frame, connection.sender.version)
  const requests = subscriptions.map(
    ({ topic, qos, nl = false, rap = false, rh = 0 }): SubscribeRequest => ({
      requested: topic,
      qos,
      noLocal: nl,
      retainAsPublished: rap,
      retainHandling: rh,
      identifier: properties?.subscriptionIdentifier,
      verdict: judge(session, topic),
    }),
  )
  const answer = (): void => {
    const granted = requests.map((request) => grant(connection, session, request))
    reply(connection, session, { cmd: 'suback', messageId, granted })
  }
  const { subscribe } = connection.broker.hooks
  if (subscribe === undefined) answer()
  else connection.suspend(subscribe(session, requests), answer)
}

function judge(session: Session, requested: string): Verdict {
  const parsed = parseRequestedFilter(requested)
  return typeof parsed === 'string' ? { allowed: false, why: parsed } : session.permits.judgeFilter(parsed.filter)
}

/** Returns the filter's code in SUBACK. */
function grant({ broker, sender }: Connection, session: Session, request: SubscribeRequest): number {
  const refuse = (verdict: Verdict, reason: number): number => {
    broker.counters[reason === Reason.quotaExceeded ? 'subscriptionsOverLimit' : 'subscriptionsDenied']++
    broker.events.subscribeRefused.emit(session, request.requested, verdict, reason)
    return sender.v5 ? reason : Reason.unspecified
  }
  const parsed = parseRequestedFilter(request.requested)
  if (typeof parsed === 'string') return refuse({ allowed: false, why: `the filter ${parsed}` }, Reason.filterInvalid)
  if (!request.verdict.allowed) return refuse(request.verdict, Reason.notAuthorized)
  const { subscriptions: limit } = broker.config.limits
  if (session.subscriptions.size >= limit && !session.subscriptions.has(request.requested)) {
    return refuse({ allowed: false, why: `it has ${limit} subscriptions (limits.subscriptions)` }, Reason.quotaExceeded)
  }
  broker.subscriptions.subscribe(session, request, parsed)
  return request.qos
}

export function onUnsubscribe(connection: Connection, session: Session, frame: Frame): void {
  const { messageId, unsubscriptions } = readUnsubscribe(frame, connection.sender.version)
  const { subscriptions, hooks } = connection.broker
  const answer = (filters: (string | undefined)[]): void => {
    const granted = filters.map((filter) => {
      if (filter === undefined) return Reason.implementationSpecific
      return subscriptions.unsubscribe(session, filter) ? Reason.success : Reason.noSubscriptionExisted
    })
    reply(connection, session, { cmd: 'unsuback', messageId, granted })
  }
  if (hooks.unsubscribe === undefined) answer(unsubscriptions)
  else connection.suspend(hooks.unsubscribe(session, unsubscriptions), answer)
}

function reply(
  connection: Connection,
  session: Session,
  packet: { cmd: 'suback' | 'unsuback'; messageId?: number; granted: number[] },
): void {
  const { sender, broker } = connection
  broker.turn.spent += FILTER_COST * packet.granted.length
  if (session.stored) sender.holdForCommit()
  if (broker.peers === undefined) sender.control(packet)
  else connection.suspend(broker.peers.caughtUp(), () => sender.control(packet))
}
