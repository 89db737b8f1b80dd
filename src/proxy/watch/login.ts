import type { IConnackPacket } from 'mqtt-packet'
import type { Connect } from '../../mqtt/connect.js'
import { NEVER_EXPIRES, VERSION_NAMES } from '../../mqtt/packet.js'
import type { Connected } from '../../observe/trace/lines.js'
import type { WatchedSessions } from './sessions.js'
import type { WatchedConnection } from './watched.js'

/** What is kept of a CONNECT. */
export type Login = Omit<Connect, 'will' | 'password'>

/** What the client asked for, as the broker's CONNACK has changed it. `login` is unset if it could not be read. */
export function describeLogin(
  { who, version }: WatchedConnection,
  login: Login | undefined,
  { sessionPresent, properties = {} }: IConnackPacket,
  sessions: WatchedSessions,
): Connected & { clientId: string } {
  // Before 5.0, a broker does not say which id it gave to a client without one.
  const clientId = who.clientId ?? properties.assignedClientIdentifier ?? `(${who.address})`
  const keepalive = properties.serverKeepAlive ?? login?.keepalive ?? 0
  const cleanStart = login?.clean !== false
  const interval = properties.sessionExpiryInterval ?? login?.properties?.sessionExpiryInterval ?? 0
  const lasts = version < 5 ? !cleanStart : interval === NEVER_EXPIRES
  // 3.1 has no Session Present flag.
  const resumed = version === 3 ? !cleanStart && sessions.get(clientId) !== undefined : sessionPresent
  const mqtt = VERSION_NAMES[version]
  return { type: 'connected', ...who, clientId, mqtt, keepalive, expiry: lasts ? null : interval, cleanStart, resumed }
}
