import type { SavedSession } from '../../broker/model/saved-session.js'
import type { Row } from '../../broker/ports/store.js'

/**
 * For a row of a joining broker's sessions. A bridge's session gets an id that cannot collide with that of the cluster's
 * own bridge. The node that runs the bridge then renames or merges it: see `Ownership` in src/bridge.
 */
export function withOwnBridgeId(row: Row, node: string): Row {
  const saved: SavedSession = JSON.parse(row.value.toString())
  if (saved.bridge === undefined || saved.clientId !== `$bridge/${saved.bridge}`) return row
  return { ...row, value: Buffer.from(JSON.stringify({ ...saved, clientId: `${saved.clientId}@${node}` })) }
}
