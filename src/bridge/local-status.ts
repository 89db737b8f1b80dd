import type { Broker, Session } from '../broker/index.js'
import { Message } from '../broker/model/message.js'
import { Origin } from '../broker/model/origin.js'
import type { BridgeConfig } from '../config/config.js'
import type { BridgeStatus } from './status.js'

/** Tells this broker's own clients whether the bridge is connected. `session` is unset if another node runs it. */
export function publishLocalStatus(
  broker: Broker,
  session: Session | undefined,
  { name, status }: BridgeConfig,
  state: BridgeStatus['state'],
): void {
  if (!session || !status || status.at === 'remote' || state === 'connecting' || state === 'standby') return
  const { topic, online, offline, retain } = status
  const payload = state === 'connected' ? online : offline
  // With the bridge as its sender, no `out` rule forwards it.
  const message = Message.of({ topic, payload, qos: 1, retain }, new Origin('bridge', name))
  broker.turn.later(() => broker.router.publish(message, session))
}
