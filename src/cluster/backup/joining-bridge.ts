import type { SavedSession } from '../../broker/model/saved-session.js'
import type { Row } from '../../broker/ports/store.js'

/**
 * Rewrites a session row of a joining broker, so that a bridge's session cannot collide with the cluster's bridge of
 * the same name. The node that runs the bridge then renames or merges the session: see `Ownership` in src/bridge.
 */
export function withOwnBridgeId(row: Row, node: string): Row {
  const saved: SavedSession = JSON.parse(row.value.toString())
  if (saved.bridge === undefined || saved.clientId !== `$bridge/${saved.bridge}`) return row
  return { ...row, value: Buffer.from(JSON.stringify({ ...saved, clientId: `${saved.clientId}@${node}` })) }
}
