import type { Broker, Session } from '../broker/index.js'
import { Message } from '../broker/model/message.js'
import { Origin } from '../broker/model/origin.js'
import type { RemoteSession } from '../broker/model/saved-session.js'
import type { BridgeConfig } from '../config/config.js'
import type { BridgeStatus } from './status.js'

/** Tells this broker's own clients whether the bridge is connected. `session` is unset if another node runs it. */
export function publishLocalStatus(
  broker: Broker,
  session: Session | undefined,
  { status }: BridgeConfig,
  state: BridgeStatus['state'],
): void {
  if (!session || state === 'standby') return
  if (state === 'connecting') return broker.turn.later(() => correctStaleStatus(broker, session))
  if (!status || status.at === 'remote') return
  const payload = state === 'connected' ? status.online : status.offline
  broker.turn.later(() => publish(broker, session, status.topic, payload, status.retain))
}

/** What `correctStaleStatus` needs to have been stored before the link goes up. */
export function retainedLocalStatus({ status }: BridgeConfig): RemoteSession['localStatus'] {
  if (!status?.retain || status.at === 'remote') return undefined
  return { topic: status.topic, online: status.online, offline: status.offline }
}

/** A process that died has left its bridge online. Call within a turn, while the bridge has no link. */
export function correctStaleStatus(broker: Broker, session: Session): void {
  const status = session.remote?.localStatus
  if (status === undefined) return
  for (const retained of [...broker.retained.scan(status.topic)]) {
    if (retained?.toMessage().payload.toString() === status.online)
      publish(broker, session, status.topic, status.offline, true)
  }
}

function publish(broker: Broker, session: Session, topic: string, payload: string, retain: boolean): void {
  // With the bridge as its sender, no `out` rule forwards it.
  const origin = new Origin('bridge', session.bridge as string)
  broker.router.publish(Message.of({ topic, payload, qos: 1, retain }, origin), session)
}
