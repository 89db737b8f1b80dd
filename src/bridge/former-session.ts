import type { Broker, Session } from '../broker/index.js'
import type { BridgeConfig } from '../config/config.js'
import { Connector, type Tally } from './connector.js'
import { remoteSessionOf } from './remote-session.js'
import { followRules } from './session.js'

// How a bridge that has its session takes in a second one (see `Ownership`), so that neither direction is stranded.

/** Stops the former session from queueing, and puts its backlog at the front of the bridge's own. */
export async function mergeBacklog(broker: Broker, former: Session, session: Session): Promise<void> {
  const { turn } = broker
  await turn.run(() => former.ended || followRules(broker, former, []))
  await broker.cluster.peers?.caughtUp()
  await turn.run(() => {
    if (!former.ended && !session.ended) session.deliveryQueue.prependQueueOf(former.deliveryQueue)
  })
  await broker.saved()
}

/** Whether the former session has a counterpart of its own at the other broker, where messages may wait. */
export function hasOwnInbound(broker: Broker, former: Session, config: BridgeConfig): boolean {
  const { rules, lastId } = remoteSessionOf(broker, former, config)
  return rules.length > 0 && lastId !== config.clientId
}

/** Connects under the former session's id, drops its filters and takes what waits there. Throws if the link ends first. */
export async function drainInbound(
  broker: Broker,
  former: Session,
  config: BridgeConfig,
  tally: Tally,
  stop: AbortSignal,
): Promise<void> {
  const drained = new AbortController()
  const remote = remoteSessionOf(broker, former, config)
  broker.sessions.setRemote(former, remote)
  const clientId = remote.lastId ?? remote.clientId
  const draining = { ...config, clientId, cleanSession: false, status: undefined, in: [], out: [] }
  const reports = { linked() {}, note() {}, held() {}, slowed() {}, takenOver() {} }
  const connector = new Connector(broker, draining, tally, reports, () => drained.abort())
  const why = await connector.link(former, AbortSignal.any([stop, drained.signal]))
  if (!drained.signal.aborted) throw new Error(`what waits there for ${clientId} cannot be fetched: ${why}`)
}
