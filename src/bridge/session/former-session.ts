import type { Broker, Session } from '../../broker/index.js'
import type { BridgeConfig } from '../../config/config.js'
import { type BridgeState, Connector } from '../connector.js'
import { syncSubscriptions } from './local-session.js'
import { remoteSessionOf } from './remote-session.js'

// Merges a former session (see `Ownership`) into the bridge's current one, so that no message is lost in either
// direction.

/** Stops the former session from queueing, and puts its backlog at the front of the bridge's own. */
export async function mergeBacklog(broker: Broker, former: Session, session: Session): Promise<void> {
  const { turn } = broker
  await turn.run(() => former.ended || syncSubscriptions(broker, former, []))
  await broker.cluster.peers?.caughtUp()
  await turn.run(() => {
    if (!former.ended && !session.ended) session.deliveryQueue.prependQueueOf(former.deliveryQueue)
  })
  await broker.saved()
}

/**
 * Whether the former session has its own session at the other broker, where messages may be queued. One from a backup
 * may have the same client id there as `current`.
 */
export function hasOwnInbound(broker: Broker, former: Session, current: Session, config: BridgeConfig): boolean {
  const { rules, clientId, lastId = clientId } = remoteSessionOf(broker, former, config)
  return rules.length > 0 && lastId !== (config.clientId ?? remoteSessionOf(broker, current, config).clientId)
}

/**
 * Connects with the former session's id, unsubscribes, and receives what is queued there. Throws if the link ends
 * first.
 */
export async function drainInbound(
  broker: Broker,
  former: Session,
  config: BridgeConfig,
  shared: BridgeState,
  stop: AbortSignal,
): Promise<void> {
  const drained = new AbortController()
  const remote = remoteSessionOf(broker, former, config)
  broker.sessions.setRemote(former, remote)
  const clientId = remote.lastId ?? remote.clientId
  const draining = { ...config, clientId, cleanSession: false, status: undefined, in: [], out: [] }
  const reports = { linked() {}, note() {}, held() {}, slowed() {}, takenOver() {} }
  const connector = new Connector(broker, draining, shared, reports, () => drained.abort())
  const why = await connector.link(former, AbortSignal.any([stop, drained.signal]))
  if (!drained.signal.aborted) throw new Error(`the messages queued there for ${clientId} cannot be fetched: ${why}`)
}
