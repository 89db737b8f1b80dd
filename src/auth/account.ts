import type { Peer, Permits } from './access.js'
import { isLoopback, rangeTest } from './addresses.js'
import { claimOf, claimsOf } from './certificates.js'
import { parsePassword, type StoredPassword } from './password.js'
import { RuleSet } from './permits.js'
import type { AccessOptions, GroupConfig, PrincipalConfig } from './principals.js'
import type { UserEntry } from './registry/entries.js'

// A browser sends its client certificate on behalf of any page, so a certificate does not identify a foreign page.
export const foreignPageRefusal = (peer: Peer): string =>
  `a web page from ${peer.foreignOrigin} needs a password, or must be listed in origins`

export const HIDDEN_BY_PROXY =
  "it came through a proxy, so it does not count as loopback: list the proxy in the listener's proxies, and have it name the client"

/**
 * A principal, a role, `anonymous` or `others`. A config may have thousands that never connect, so rules are compiled at first
 * use.
 */
export class Account {
  /** What the certificate must have, for a principal that logs in with one. */
  readonly claim: string | undefined
  private parsed: StoredPassword | undefined
  private rules: RuleSet | undefined
  private inRange: ((address: string) => boolean) | undefined

  /** `name` is the user name, or the key of the section. */
  constructor(
    readonly name: string,
    readonly config: GroupConfig & Partial<PrincipalConfig>,
    private readonly options: AccessOptions | undefined,
  ) {
    if (config.password === undefined && config.username !== undefined) this.claim = claimOf(config as PrincipalConfig)
  }

  get password(): StoredPassword | undefined {
    if (this.config.password !== undefined) this.parsed ??= parsePassword(this.config.password)
    return this.parsed
  }

  permitsFor(clientId: string | undefined, user: { username?: string } = this.config): Permits {
    this.rules ??= new RuleSet(this.config.permissions, this.name, this.options)
    return this.rules.permitsFor(clientId, user)
  }

  /** Why this peer cannot log in as this user, whatever password it gives. */
  whyRefused(peer: Peer): string | undefined {
    const login = peer.rules?.login
    const vouched = login !== undefined && login !== 'password'
    if (peer.foreignOrigin !== undefined && (vouched || !this.password)) return foreignPageRefusal(peer)
    const pinned = this.config.serialnumber !== undefined || this.config.fingerprint !== undefined
    if (this.claim !== undefined && (pinned || !vouched)) {
      if (login === 'password') return `${this.name} has no password, and this listener asks for one`
      if (!peer.certificate)
        return `${this.name} logs in with a certificate, and none that certificate.ca signed was sent`
      if (!claimsOf(peer.certificate).includes(this.claim)) return `the certificate does not have ${this.claim}`
    }
    return this.outOfRange(peer)
  }

  outOfRange(peer: Pick<Peer, 'address' | 'hiddenByProxy'>): string | undefined {
    this.inRange ??= rangeTest(this.config.from)
    if (peer.hiddenByProxy && isLoopback(peer.address) && this.config.from.length > 0) return HIDDEN_BY_PROXY
    return this.inRange(peer.address) ? undefined : `${peer.address} is not in the from list of ${this.name}`
  }
}

/** A user that `hubctl users` added. It is made for each look-up, and shares its role's compiled rules. */
export class AddedAccount extends Account {
  constructor(
    readonly user: UserEntry,
    private readonly role: Pick<Account, 'config' | 'permitsFor'>,
  ) {
    super(
      user.name,
      { username: user.name, password: user.hash, from: [], permissions: role.config.permissions },
      undefined,
    )
  }

  override permitsFor(clientId: string | undefined, user: { username?: string } = this.config): Permits {
    return this.role.permitsFor(clientId, user)
  }
}
