import type { ApiClient } from '../../api/client/client.js'
import { andMore } from '../../text/phrases.js'
import { printable } from '../../text/printable.js'

const MAX_NAMED = 5

/** If `client` has no dead letters but others have, says so and names them, because the id is probably mistyped. */
export async function otherRecipients(api: ApiClient, client: string | undefined): Promise<string | undefined> {
  if (client === undefined) return undefined
  const { groups } = await api.call('dead-letters.summary', {})
  const ids = [...new Set(groups.filter(({ count }) => count > 0).map(({ clientId }) => clientId))]
  if (ids.length === 0 || ids.includes(client)) return undefined
  const others = andMore(ids.slice(0, MAX_NAMED), ids.length)
  const bridges = groups.some(({ bridge }) => bridge !== undefined)
    ? ". Give a bridge as '$bridge/NAME', in quotes"
    : ''
  return printable(`There are no dead letters for ${client}, but there are for ${others}${bridges}`)
}
