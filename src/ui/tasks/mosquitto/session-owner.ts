import type { Identity } from '../../../auth/access.js'
import type { AccessRules } from '../../../auth/rules.js'
import { sameUser } from '../../../broker/index.js'
import type { ListenerConfig } from '../../../config/config.js'
import type { StoredSession } from '../../../config/mosquitto/database/database.js'

/**
 * Whose an imported session is. The file often lacks the listener, and old ones the user name, so the identity also lists
 * who else may resume it. Undefined if its user cannot log in anywhere.
 */
export function ownerOf(
  { username, port, owner }: StoredSession,
  listeners: ListenerConfig[],
  access: AccessRules,
): Identity | undefined {
  const ownFirst = listeners.toSorted((one, other) => Number(other.port === port) - Number(one.port === port))
  const names = owner === 'doubtful' ? [username, undefined] : [username]
  const all = names.flatMap((name) => ownFirst.flatMap((listener) => access.identityAt(listener, name) ?? []))
  const [likeliest, ...others] = all.filter((one, index) => all.findIndex((other) => sameUser(one, other)) === index)
  if (owner === 'unknown') return { ...(likeliest ?? { kind: 'anonymous' }), orElse: 'anybody' }
  return others.length > 0 ? { ...likeliest, orElse: others } : likeliest
}
