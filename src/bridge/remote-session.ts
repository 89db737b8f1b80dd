import { randomBytes } from 'node:crypto'
import type { Broker, Session } from '../broker/index.js'
import type { RemoteSession } from '../broker/model/saved-session.js'
import type { BridgeConfig, Config } from '../config/config.js'
import { distinct, sessionIdOf } from './session.js'

// What a bridge's session remembers of its counterpart at the other broker. It is stored, and moves, with the session.

/** For a new bridge. Names alone make no unique id: many sites have the same config. */
export function newRemoteSession({ cluster, name }: Config, bridge: string): RemoteSession {
  return { clientId: `${cluster?.name ?? name}-${bridge}-${randomBytes(4).toString('hex')}`, rules: [] }
}

/** A session stored without this record connected as `NODE-BRIDGE`, and is taken to have the rules of today. */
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
