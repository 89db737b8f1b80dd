import { basename } from 'node:path'
import { BRIDGE_STATES } from '../../../auth/permits.js'
import type { MosquittoConf, Plugin, Scope } from '../conf.js'
import type { Findings } from '../findings.js'
import { isWritable, type Place, unreadable } from '../lines.js'
import { Acl } from './acl.js'
import { DynamicSecurity } from './dynamic-security.js'
import { type Login, readPasswords } from './passwords.js'
import { type Access, allowedBy, inBoth, type Permission, permissionOf, type Rule, type Topics } from './permissions.js'
import { ANY_OTHER, type User } from './rule-filter.js'

/** A file that says who may log in, or what they may do. */
export interface Source {
  kind: 'password_file' | 'acl_file' | 'config_file'
  file: string
}

const PLUGIN_FILES: [RegExp, Source['kind']][] = [
  [/^mosquitto_password_file\./, 'password_file'],
  [/^mosquitto_acl_file\./, 'acl_file'],
  [/^mosquitto_dynamic_security\./, 'config_file'],
]
/** Plugins of Mosquitto's own that check no client. */
export const NO_ACCESS_PLUGIN = /^mosquitto_(persist_\w+|sparkplug_aware)\./

export const nameOf = ({ path }: Plugin): string => basename(path.replaceAll('\\', '/'))

/** The files that Mosquitto consults for a listener, in its order; or the plugin that hubctl has nothing like. */
export function sourcesOf(...scopes: Scope[]): Source[] | Plugin {
  const sources: Source[] = []
  for (const { plugins, options } of scopes) {
    for (const plugin of plugins.filter((one) => !NO_ACCESS_PLUGIN.test(nameOf(one)))) {
      const kind = PLUGIN_FILES.find(([name]) => name.test(nameOf(plugin)))?.[1]
      if (kind === undefined) return plugin
      const file = plugin.options.path(kind)
      if (file === undefined) throw unreadable(plugin.at, `this plugin needs plugin_opt_${kind}`)
      sources.push({ kind, file })
    }
    for (const kind of ['password_file', 'acl_file'] as const) {
      const file = options.path(kind)
      if (file !== undefined) sources.push({ kind, file })
    }
  }
  return sources
}

export interface RealmInput {
  principals?: { username: string; password?: string; clientId?: string; permissions: Permission[] }[]
  anonymous?: { permissions: Permission[] }
  others?: { permissions: Permission[] }
}

/** The users and rules of the listeners that consult the same files. */
export class Realm {
  /** Set by each listener that accepts clients with no name; with a password; with a name that it does not check. */
  readonly takes = { anonymous: false, passwords: false, anyName: false }
  readonly hasPasswords: boolean
  readonly hasRules: boolean
  /** Whether Mosquitto accepted filters that reach further than their client may read. */
  acceptsWiderFilters = false
  private readonly logins = new Map<string, Login>()
  private readonly named = new Map<string, Place>()
  private readonly checkers: (Acl | DynamicSecurity)[] = []
  private readonly everything: Record<Access, string[]>

  /** A permit cannot cover every first level that starts with $, so `reserved` has filters for those in use. */
  constructor(
    sources: Source[],
    private readonly conf: MosquittoConf,
    reserved: string[],
    private readonly findings: Findings,
  ) {
    const readable = ['#', '$SYS/#', ...reserved]
    this.everything = { publish: ['#', BRIDGE_STATES, ...reserved], subscribe: readable, receive: readable }
    let lastWord = false
    for (const { kind, file } of sources) {
      const checker = this.checkerOf({ kind, file })
      if (checker) this.checkers.push(checker)
      if (checker instanceof Acl) {
        for (const [name, at] of checker.users) this.named.set(name, at)
        continue
      }
      const logins = checker ? checker.logins : readPasswords(file, findings)
      for (const [name, login] of logins) {
        this.named.set(name, login.at)
        if (!lastWord && !this.logins.has(name)) this.logins.set(name, login)
      }
      // A password file refuses the names that it lacks, where dynamic security leaves them to the next source.
      lastWord ||= kind === 'password_file'
    }
    this.hasPasswords = sources.some(({ kind }) => kind !== 'acl_file')
    this.hasRules = this.checkers.length > 0
  }

  private checkerOf({ kind, file }: Source): Acl | DynamicSecurity | undefined {
    const { version } = this.conf
    if (kind === 'acl_file') return new Acl(file, version, this.findings)
    return kind === 'config_file' ? new DynamicSecurity(file, version, this.everything, this.findings) : undefined
  }

  toConfig(): RealmInput {
    const { anonymous, passwords, anyName } = this.takes
    const principals: RealmInput['principals'] = []
    let othersAreSafe = true
    for (const [username, at] of this.named) {
      const { hash, clientId } = (passwords && this.logins.get(username)) || {}
      if (hash === undefined && !anyName) {
        if (!this.logins.has(username)) this.findings.needless('the rules of users who have no password')
      } else if (username !== '' && isWritable(username) && clientId !== '' && isWritable(clientId ?? ''))
        principals.push({ username, password: hash, clientId, permissions: this.permissionsOf(username) })
      else {
        this.findings.leftOut(at, `the user ${username}`, 'a config cannot hold its name or client id', 'Rename it.')
        // As one of the others, it would lose its denies.
        othersAreSafe = false
      }
    }
    return {
      principals: principals.length > 0 ? principals : undefined,
      anonymous: anonymous ? { permissions: this.permissionsOf(undefined) } : undefined,
      others: anyName && othersAreSafe ? { permissions: this.permissionsOf(ANY_OTHER) } : undefined,
    }
  }

  private permissionsOf(user: User): Permission[] {
    const [subscribe, receive] = [this.topicsOf(user, 'subscribe'), this.topicsOf(user, 'receive')]
    const sub = permissionOf('sub', inBoth(receive, subscribe))
    if (!this.hasRules || JSON.stringify(sub) !== JSON.stringify(permissionOf('sub', inBoth(subscribe, subscribe))))
      this.acceptsWiderFilters = true
    return [...permissionOf('pub', this.topicsOf(user, 'publish')), ...sub]
  }

  private topicsOf(user: User, access: Access): Topics {
    const all = this.everything[access].map((filter): Rule => ({ at: this.conf, allow: true, filter }))
    const rules = this.hasRules ? [] : [all]
    for (const checker of this.checkers) {
      if (checker instanceof DynamicSecurity) rules.push(checker.rulesOf(user, access))
      else {
        // An ACL file accepts every subscription, and has the last word on every message.
        rules.push(
          access === 'subscribe'
            ? [...all, ...checker.rulesOf(user, 'receive').filter(({ allow }) => allow)]
            : checker.rulesOf(user, access),
        )
        this.acceptsWiderFilters = true
        break
      }
    }
    return allowedBy(rules.flat(), this.findings)
  }
}
