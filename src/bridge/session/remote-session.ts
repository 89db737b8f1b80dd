import { randomBytes } from 'node:crypto'
import type { Broker, Session } from '../../broker/index.js'
import type { RemoteSession } from '../../broker/model/saved-session.js'
import type { BridgeConfig, Config } from '../../config/config.js'
import { distinct, sessionIdOf } from './local-session.js'

// What a bridge's local session remembers about its session at the other broker. It is stored with the local session,
// and moves with it.

/** For a new bridge. The id has a random part, because many sites may have the same config and so the same names. */
export function newRemoteSession({ cluster, name }: Config, bridge: string): RemoteSession {
  return { clientId: `${cluster?.name ?? name}-${bridge}-${randomBytes(4).toString('hex')}`, rules: [] }
}

/** A session stored without this record connected as `NODE-BRIDGE`, and is assumed to have the current rules. */
export function remoteSessionOf({ config }: Broker, session: Session, bridge: BridgeConfig): RemoteSession {
  if (session.remote !== undefined) return session.remote
  const node = session.clientId.slice(`${sessionIdOf(bridge.name)}@`.length) || config.name
  const clientId = `${node}-${bridge.name}`
  return { clientId, lastId: bridge.clientId ?? clientId, rules: distinct(bridge.in), echoes: bridge.version < 5 }
}

export async function saveRemoteSession(broker: Broker, session: Session, remote: RemoteSession): Promise<void> {
  if (JSON.stringify(remote) === JSON.stringify(session.remote)) return
  broker.sessions.setRemote(session, remote)
  await broker.saved()
}
