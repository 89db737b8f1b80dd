import type { Broker } from '../../broker/index.js'
import { describeReason } from '../../broker/model/dead-letter.js'
import type { Signal } from '../../broker/ports/signal.js'
import type { TransportFault } from '../../transport/fault.js'
import { clientOfConnection, clientOfSession, connectFacts, disconnectFacts, subscriptionFacts } from './facts.js'
import { FellTogether } from './fell-together.js'
import type { ClientFacts } from './lines.js'

export interface ClientEventSources {
  broker: Broker
  transportFaults: Signal<[fault: TransportFault]>
  monitor: { worstLagMs: number }
}

/** Describes what happens to clients, once for the recording and all live traces. */
export function watchClients(
  { broker, transportFaults, monitor }: ClientEventSources,
  emit: (facts: ClientFacts) => void,
): void {
  const { events } = broker
  const fellTogether = new FellTogether()
  events.connected.on((connection, session, resumed) => emit(connectFacts(connection, session, resumed)))
  events.disconnected.on((connection, session, end) => {
    const facts = disconnectFacts(broker, connection, session, end)
    if (fellTogether.mark(facts, broker.turn.now)) facts.lagMs = monitor.worstLagMs
    emit(facts)
  })
  events.refused.on((connection, { code, why }) => {
    // A port check, or a load balancer's probe.
    if (code === 'shutdown' || (connection.bytesReceived === 0 && code === 'connection-lost')) return
    emit({ type: 'refused', ...clientOfConnection(connection), code, reason: why, listener: connection.peer.listener })
  })
  transportFaults.on(({ code, why, address, listener }) => {
    emit({ type: 'refused', address: address || undefined, code, reason: why, listener })
  })
  events.subscribed.on((subscription) => emit(subscriptionFacts('subscribed', subscription)))
  events.unsubscribed.on((subscription) => {
    if (!subscription.session.ended) emit(subscriptionFacts('unsubscribed', subscription))
  })
  events.subscribeRefused.on((session, filter, { why }) => {
    emit({ type: 'subscription-refused', ...clientOfSession(session), filter, reason: why })
  })
  events.willFired.on(({ origin: { clientId, username, address }, topic, retain }, reason) => {
    emit({ type: 'will', clientId, username, address, topic: topic.toString(), retain, reason })
  })
  events.sessionEnded.on((session, code) => {
    if (session.stored) emit({ type: 'session-ended', ...clientOfSession(session), code })
  })
  events.deadLettered.on((info, messages, message) => {
    const { clientId, reason: code } = info
    const topic = message?.topic.toString()
    emit({ type: 'dead-letter', clientId: clientId || undefined, code, reason: describeReason(info), messages, topic })
  })
}
