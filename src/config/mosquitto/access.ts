import type { LoginRules } from '../../auth/principals.js'
import { parseListenUrl } from '../formats/urls.js'
import type { ConfigInput } from '../schema/schema.js'
import type { MosquittoConf } from './conf.js'
import type { Findings } from './findings.js'
import type { ImportedListener } from './listeners.js'
import { Realm, type RealmInput } from './users/realms.js'

type Login = LoginRules['login']

/** `listen`, and who may do what there. Listeners that consult the same files share a realm. */
export function importAccess(
  listeners: ImportedListener[],
  conf: MosquittoConf,
  reserved: string[],
  findings: Findings,
): ConfigInput {
  const realms = new Map<string, { realm: Realm; name?: string }>()
  // The realm of the first listener beyond loopback becomes the top level.
  const isLocal = ({ urls }: ImportedListener): number => Number(parseListenUrl(urls[0]).loopback)
  const members = listeners
    .toSorted((a, b) => isLocal(a) - isLocal(b))
    .map((listener) => {
      const key = JSON.stringify(listener.sources)
      const name = realms.size === 0 ? undefined : `realm${realms.size}`
      const entry = realms.get(key) ?? { realm: new Realm(listener.sources, conf, reserved, findings), name }
      realms.set(key, entry)
      return { listener, ...entry, login: admit(listener, entry.realm) }
    })
  const configs = new Map([...realms.values()].map(({ realm }) => [realm, realm.toConfig()]))
  const listen = members
    .sort((a, b) => listeners.indexOf(a.listener) - listeners.indexOf(b.listener))
    .flatMap(({ listener, realm, name, login }) => {
      const users = configs.get(realm) as RealmInput
      const keys = { realm: name, ...listener.keys, ...loginKeys(listener, login, realm, users) }
      if (login === 'password' && !listener.anonymous && !users.principals?.some(({ password }) => password))
        reportClosed(listener, realm, findings)
      const plain = Object.values(keys).every((value) => value === undefined)
      return listener.urls.map((url) => (plain ? url : { url, ...keys }))
    })
  const [top = {}, ...rest] = [...realms.values()].map(({ realm, name }) => ({ name, ...configs.get(realm) }))
  const openToPages = members.some(
    ({ listener, login }) => listener.urls[0].startsWith('ws') && (listener.anonymous || login !== 'password'),
  )
  const acceptsWider = [...configs.keys()].some((realm) => realm.acceptsWiderFilters)
  for (const { kind, file } of acceptsWider ? listeners.flatMap(({ sources }) => sources) : []) {
    if (kind === 'config_file')
      findings.changed(
        { file },
        'a filter that was refused is now accepted, and gets only what its user could subscribe to',
      )
  }
  return {
    listen,
    origins: openToPages ? ['*'] : undefined,
    // A config that names nobody would be open on loopback.
    ...(Object.values(top).some(Boolean) ? top : { others: { permissions: [] } }),
    realms: rest.length > 0 ? (rest as ConfigInput['realms']) : undefined,
    access: {
      widerFilter: acceptsWider ? 'accept' : undefined,
      deniedWill: 'drop',
      ownedClientId: 'take-over',
      bridgeState: 'by-permit',
    },
  }
}

/** Tells the realm what kinds of clients the listener accepts. Returns where their names come from, if they count. */
function admit({ keys, anonymous }: ImportedListener, realm: Realm): Login {
  const { takes } = realm
  // With no passwords to check, `allow_anonymous` lets every name in.
  const unchecked = anonymous && !realm.hasPasswords
  const namesCount = realm.hasRules || keys.usernameAsClientId
  const login = keys.login ?? (unchecked ? (namesCount ? 'unchecked' : undefined) : 'password')
  takes.anonymous ||= anonymous && keys.login === undefined
  takes.passwords ||= login === 'password'
  takes.anyName ||= login !== undefined && login !== 'password'
  return login
}

/** Only the keys that make a difference in this realm. */
function loginKeys(listener: ImportedListener, login: Login, realm: Realm, users: RealmInput): LoginRules {
  const usual = login === 'password' && users.principals && !realm.takes.anyName && !listener.keys.certificate
  return {
    login: usual ? undefined : login,
    anonymous: users.anonymous && !listener.anonymous && !listener.keys.login ? false : undefined,
  }
}

/** A listener with no passwords is of no use in Mosquitto 2, so its config was probably written for 1.x. */
function reportClosed({ at, urls }: ImportedListener, realm: Realm, findings: Findings): void {
  const why = `nobody can log in at ${urls[0]}`
  const fix =
    'Mosquitto 1.x let anonymous clients in by default. To do so, import again with --mosquitto-version 1.6, or add allow_anonymous true.'
  if (realm.hasPasswords) findings.changed(at, why, 'Add principals.')
  else findings.leftOut(at, 'anonymous access', `as in Mosquitto 2, ${why}`, fix)
}
