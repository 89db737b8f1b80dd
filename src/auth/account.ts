import type { Peer, Permits } from './access.js'
import { rangeTest } from './addresses.js'
import { claimOf, claimsOf } from './certificates.js'
import { parsePassword, type StoredPassword } from './password.js'
import { RuleSet } from './permits.js'
import type { AccessOptions, GroupConfig, PrincipalConfig } from './principals.js'

// A browser sends its client certificate on behalf of any page, so a certificate does not identify a foreign page.
export const foreignPageRefusal = (peer: Peer): string =>
  `a web page from ${peer.foreignOrigin} needs a password, or must be listed in origins`

/**
 * A principal, `anonymous` or `others`. A config may have thousands that never connect, so rules are compiled at first
 * use.
 */
export class Account {
  readonly password: StoredPassword | undefined
  /** What the certificate must have, for a principal that logs in with one. */
  readonly claim: string | undefined
  private rules: RuleSet | undefined
  private inRange: ((address: string) => boolean) | undefined

  /** `name` is the user name, or the key of the section. */
  constructor(
    readonly name: string,
    readonly config: GroupConfig & Partial<PrincipalConfig>,
    private readonly options: AccessOptions | undefined,
  ) {
    if (config.password !== undefined) this.password = parsePassword(config.password)
    else if (config.username !== undefined) this.claim = claimOf(config as PrincipalConfig)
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

  outOfRange(peer: Peer): string | undefined {
    this.inRange ??= rangeTest(this.config.from)
    return this.inRange(peer.address) ? undefined : `${peer.address} is not in the from list of ${this.name}`
  }
}
