import { setTimeout as sleep } from 'node:timers/promises'
import { nameFault } from '../mqtt/utf8.js'
import { Slices } from '../pacing/slices.js'
import type { Topic } from '../topics/topic.js'
import {
  type Access,
  type Credentials,
  EMBEDDER,
  type Identity,
  type Login,
  type Peer,
  type Permits,
  type Verdict,
} from './access.js'
import { Account, foreignPageRefusal } from './account.js'
import { claimsOf } from './certificates.js'
import { parsePassword, type StoredPassword } from './password.js'
import { type CheckResult, MAX_WAITING, PasswordChecker } from './password-checker.js'
import { cite, RuleSet, Unrestricted } from './permits.js'
import type { AccessConfig, AccessOptions, LoginRules, PrincipalConfig } from './principals.js'
import { clientIdsIn, similarity } from './rule-index.js'
import { LoginThrottle } from './throttle.js'

const OPEN = new Unrestricted('no principals are configured, so every topic is open on loopback')
const TRUSTED = new Unrestricted('a bridge or a plugin needs no permit')
const BUSY: Login = { refused: 'busy', why: 'too many logins are waiting for their passwords to be checked' }

const notAuthorized = (why: string): Login => ({ refused: 'not-authorized', why })
/** Nobody has vetted the names of `others`, so one that could pass for a wildcard is refused. */
const isUsableName = (name: string): boolean => !/[+#]/.test(name) && nameFault(name) === undefined

type Eventually<Value> = Value | Promise<Value>

/** A user who may publish to a topic. */
export interface PermittedPublisher {
  identity: Identity
  /** The client id that the user must have, if the permit contains `%c`. */
  clientId?: string
  verdict: Verdict
}

/** `Access`, plus the queries that need no login. */
export interface AccessRules extends Access {
  /**
   * A principal's permits or, with no name, those of a client without credentials. Undefined if there is no such user.
   */
  permitsOfUser(username: string | undefined, clientId: string): Permits | undefined
  /** Who a client with that user name is once it has logged in at a listener. Undefined if it cannot log in there. */
  identityAt(listener: LoginRules, username: string | undefined): Identity | undefined
  /** Everybody who could log in, apart from those whom plugins let in. `%u` stands for the names of `others`. */
  identities(): Iterable<Identity>
  /** Yields undefined for each user who may not publish, so that the caller can pause a long search. */
  publishersOf(topic: Topic): Iterable<PermittedPublisher | undefined>
  /**
   * Explains why nobody may publish to a topic. Yields the best answer so far after each user, so that the caller can
   * pause.
   */
  whyNoPublisher(topic: Topic): Iterable<string>
}

/**
 * On a reload, pass the `previous` rules, which keeps the cache of checked passwords and the counts of failed logins.
 */
export function createAccess(config: AccessConfig, previous?: Access): AccessRules {
  const access = new ConfiguredAccess(config, previous)
  for (const [realm, principal] of access.allPrincipals(config)) realm.add(principal)
  return access
}

/** Like `createAccess`, but yields to the event loop so that the broker keeps serving. */
export async function createAccessInSlices(config: AccessConfig, previous: Access): Promise<AccessRules> {
  const access = new ConfiguredAccess(config, previous)
  await new Slices().each(access.allPrincipals(config), ([realm, principal]) => realm.add(principal))
  return access
}

function andThen<Value, Result>(
  value: Eventually<Value>,
  next: (value: Value) => Eventually<Result>,
): Eventually<Result> {
  return value instanceof Promise ? value.then(next) : next(value)
}

/** The rules of one realm. Those of the top level pass on what concerns the other realms. */
class ConfiguredAccess implements AccessRules {
  private readonly realms = new Map<string, ConfiguredAccess>()
  private readonly users = new Map<string, Account>()
  private readonly byClaim = new Map<string, Account>()
  private readonly anonymous: Account | undefined
  private readonly others: Account | undefined
  private readonly options: AccessOptions | undefined
  private readonly open: boolean
  private readonly plugins: string[]
  /**
   * The slowest hash in use. Every failed login takes as long as this one, so that timing does not reveal user names.
   */
  private slowest = parsePassword('')
  private readonly checker: PasswordChecker
  private readonly throttle: LoginThrottle
  private delayed = 0

  /** Call `add` for each of `allPrincipals` before use. */
  constructor(
    config: AccessConfig,
    before: Access | undefined,
    private readonly realm?: string,
  ) {
    const previous = before instanceof ConfiguredAccess ? before : undefined
    this.checker = previous?.checker ?? new PasswordChecker()
    this.throttle = previous?.throttle ?? new LoginThrottle()
    this.options = config.access
    this.anonymous = config.anonymous && new Account('anonymous', config.anonymous, config.access)
    this.others = config.others && new Account('others', config.others, config.access)
    this.plugins = [EMBEDDER, ...config.plugins.map(({ name }) => name)]
    for (const [name, rules] of Object.entries(config.realms ?? {}))
      this.realms.set(name, new ConfiguredAccess({ ...rules, access: config.access, plugins: [] }, this, name))
    const hasRealms = realm !== undefined || this.realms.size > 0
    this.open = config.principals.length === 0 && !this.anonymous && !this.others && !hasRealms
  }

  *allPrincipals({ principals, realms = {} }: AccessConfig): Generator<[ConfiguredAccess, PrincipalConfig]> {
    for (const principal of principals) yield [this, principal]
    for (const [name, realm] of this.realms) for (const principal of realms[name].principals) yield [realm, principal]
  }

  private realmNamed(name: string | undefined): ConfiguredAccess | undefined {
    return name === this.realm ? this : this.realms.get(name ?? '')
  }

  private identityOf(username: string | undefined): Identity {
    const identity: Identity = username === undefined ? { kind: 'anonymous' } : { kind: 'principal', username }
    return this.realm === undefined ? identity : { ...identity, realm: this.realm }
  }

  add(principal: PrincipalConfig): void {
    const account = new Account(principal.username, principal, this.options)
    this.users.set(principal.username, account)
    if (account.claim !== undefined) this.byClaim.set(account.claim, account)
    if (account.password && account.password.cost > this.slowest.cost) this.slowest = account.password
  }

  login(credentials: Credentials, abandoned: () => boolean): Eventually<Login> {
    const { peer, clientId } = credentials
    const realm = this.realmNamed(peer.rules?.realm)
    if (!realm) return notAuthorized(`the realm ${peer.rules?.realm} is no longer in the config`)
    return andThen(realm.authenticate(credentials, abandoned), (login) => {
      if ('refused' in login) return login
      const why = realm.whyWrongClientId(
        login.identity,
        peer.rules?.usernameAsClientId ? login.identity.username : clientId,
      )
      return why === undefined ? login : notAuthorized(why)
    })
  }

  private whyWrongClientId(identity: Identity, clientId: string | undefined): string | undefined {
    const required = this.accountOf(identity)?.config.clientId ?? clientId
    return required === clientId ? undefined : `${identity.username} must have the client id ${required}`
  }

  private authenticate({ username, password, peer }: Credentials, abandoned: () => boolean): Eventually<Login> {
    const login = peer.rules?.login
    if (login === 'cn' || login === 'subject') {
      const name = peer.certificate?.[login === 'cn' ? 'commonName' : 'subject']
      return name ? this.loginVouchedFor(name, peer) : notAuthorized(`it has no certificate with one ${login}`)
    }
    if (!username || (this.users.size === 0 && login === undefined)) return this.loginWithoutName(peer)
    if (login === 'unchecked') return this.loginVouchedFor(username, peer)
    const account = this.users.get(username)
    if (account?.claim !== undefined && account.whyRefused(peer) === undefined)
      return { identity: this.identityOf(username) }
    // Copied, because it may be a view of a read buffer.
    const attempt = { username, password: Buffer.from(password ?? ''), peer }
    const delay = this.throttle.delayFor(peer.address)
    if (delay === 0) return this.loginWithPassword(attempt, abandoned)
    // The right password is delayed too. Otherwise an attacker could take any slow answer as a failure and hang up
    // early.
    if (this.delayed >= MAX_WAITING) return BUSY
    this.delayed++
    return sleep(delay, undefined, { ref: false }).then(() => {
      this.delayed--
      return abandoned() ? BUSY : this.loginWithPassword(attempt, abandoned)
    })
  }

  /** The listener takes the name from a certificate, or believes the client. */
  private loginVouchedFor(username: string, peer: Peer): Login {
    const identity = this.identityOf(username)
    const account = this.accountOf(identity)
    const why = account ? account.whyRefused(peer) : `${username} is neither a principal nor one of the others`
    return why === undefined ? { identity } : notAuthorized(why)
  }

  private loginWithoutName(peer: Peer): Login {
    const claims = peer.certificate && peer.rules?.login === undefined ? claimsOf(peer.certificate) : []
    const named = claims.find((claim) => this.byClaim.has(claim))
    if (named === undefined && peer.rules?.anonymous === false)
      return notAuthorized('no user name was given, and this listener takes no anonymous clients')
    const account = named === undefined ? this.anonymous : this.byClaim.get(named)
    const why = account ? account.whyRefused(peer) : this.whyNotOpen(peer)
    if (why !== undefined) return notAuthorized(why)
    return { identity: account ? this.identityOf(account.config.username) : { kind: 'open' } }
  }

  private whyNotOpen(peer: Peer): string | undefined {
    if (!this.open) {
      if (!peer.certificate || peer.rules?.login)
        return 'no user name was given, and the config has no anonymous section'
      return `no principal is named by the certificate (${claimsOf(peer.certificate).slice(1).reverse().join(', ')})`
    }
    if (!peer.loopback) return 'no principals are configured, and this listener is not on loopback'
    return peer.foreignOrigin === undefined ? undefined : foreignPageRefusal(peer)
  }

  private loginWithPassword(
    { username, password, peer }: { username: string; password: Buffer; peer: Peer },
    abandoned: () => boolean,
  ): Eventually<Login> {
    const check = (stored: StoredPassword): Eventually<CheckResult> =>
      this.checker.check(stored, password, peer.address, abandoned)
    const refuse = (why: string, costPaid: number): Eventually<Login> => {
      this.throttle.failed(peer.address)
      const refusal: Login = { refused: 'bad-credentials', why }
      if (costPaid >= this.slowest.cost) return refusal
      const decoy = { ...this.slowest, text: `decoy ${username}`, expected: Buffer.alloc(this.slowest.expected.length) }
      return andThen(check(decoy), (result) => (result === 'busy' ? BUSY : refusal))
    }
    const account = this.users.get(username)
    const whyRefused = account ? account.whyRefused(peer) : 'no principal has this user name'
    const stored = account?.password
    if (whyRefused !== undefined || !stored) return refuse(whyRefused as string, -1)
    return andThen(check(stored), (result): Eventually<Login> => {
      if (result === 'busy') return BUSY
      if (result) return { identity: this.identityOf(username) }
      return refuse(password.length > 0 ? 'the password is wrong' : 'no password was given', stored.cost)
    })
  }

  private accountOf({ kind, username = '' }: Identity): Account | undefined {
    if (kind === 'anonymous') return this.anonymous
    return this.users.get(username) ?? (isUsableName(username) ? this.others : undefined)
  }

  identityAt(listener: LoginRules, username: string | undefined): Identity | undefined {
    const realm = this.realmNamed(listener.realm)
    if (realm === undefined) return undefined
    if (realm.open) return { kind: 'open' }
    const { login, anonymous } = listener
    const identity = realm.identityOf(realm.users.size === 0 && login === undefined ? undefined : username || undefined)
    const vouched = login !== undefined && login !== 'password'
    const account = realm.accountOf(identity)
    if (identity.kind === 'anonymous' ? anonymous === false : account === realm.others && !vouched) return undefined
    return account && identity
  }

  permitsOf(identity: Identity, clientId: string): Permits | undefined {
    if (identity.kind === 'trusted') return TRUSTED
    if (identity.kind === 'open') return this.open ? OPEN : undefined
    if (identity.kind === 'plugin') return this.permitsFromPlugin(identity, clientId)
    return this.realmNamed(identity.realm)?.accountOf(identity)?.permitsFor(clientId, identity)
  }

  private permitsFromPlugin(identity: Identity, clientId: string): Permits | undefined {
    const { plugin = '', principal, rules = [], username } = identity
    if (!this.plugins.includes(plugin)) return undefined
    if (principal === undefined)
      return new RuleSet(rules, username ?? 'anonymous', this.options).permitsFor(clientId, identity)
    return this.users.get(principal)?.permitsFor(clientId, identity)
  }

  revoked(identity: Identity, peer: Peer, previous: Access): string | undefined {
    if (identity.kind === 'trusted') return undefined
    if (identity.kind === 'open') return this.open ? undefined : 'the config now says who may log in'
    if (identity.kind === 'plugin')
      return identity.principal === undefined ? undefined : this.users.get(identity.principal)?.outOfRange(peer)
    const account = this.realmNamed(identity.realm)?.accountOf(identity)
    if (!account) return `${identity.username ?? 'anonymous'} is no longer in the config`
    const before =
      previous instanceof ConfiguredAccess ? previous.realmNamed(identity.realm)?.accountOf(identity) : undefined
    if (before?.password?.text !== account.password?.text) return `the password of ${identity.username} changed`
    return account.whyRefused(peer)
  }

  permitsOfUser(username: string | undefined, clientId: string): Permits | undefined {
    if (this.open) return OPEN
    const account = username === undefined || this.users.size === 0 ? this.anonymous : this.users.get(username)
    if (account) return account.permitsFor(clientId)
    for (const realm of this.realms.values()) {
      const permits = realm.permitsOfUser(username, clientId)
      if (permits) return permits
    }
    return username === undefined ? undefined : this.others?.permitsFor(clientId, { username })
  }

  *publishersOf(topic: Topic): Generator<PermittedPublisher | undefined> {
    if (this.open && OPEN.mayPublish(topic)) yield { identity: { kind: 'open' }, verdict: OPEN.explainPublish(topic) }
    for (const [realm, account] of this.accounts()) {
      const identity = realm.identityOf(account === realm.others ? '%u' : account.config.username)
      yield publisherIn(account, identity, topic)
    }
  }

  *identities(): Generator<Identity> {
    if (this.open) yield { kind: 'open' }
    for (const [realm, account] of this.accounts())
      yield realm.identityOf(account === realm.others ? '%u' : account.config.username)
  }

  private *accounts(): Generator<[ConfiguredAccess, Account]> {
    for (const account of this.users.values()) yield [this, account]
    for (const account of [this.anonymous, this.others]) if (account) yield [this, account]
    for (const realm of this.realms.values()) yield* realm.accounts()
  }

  *whyNoPublisher(topic: Topic): Generator<string> {
    const unrestricted = OPEN.explainPublish(topic)
    if (!unrestricted.allowed) return yield unrestricted.why
    const levels = topic.toString().split('/')
    let best = { score: -1, why: 'the config has no pub permit' }
    for (const [, account] of this.accounts()) {
      const { rule, nearest, why } = account.permitsFor('%c').explainPublish(topic)
      const owner = account.name
      if (rule) return yield `${owner} has ${why}`
      const score = nearest ? similarity(nearest.filter.split('/'), levels) : -1
      if (nearest && score > best.score) best = { score, why: `the nearest is ${cite(nearest)}, of ${owner}` }
      yield best.why
    }
  }
}

/** Tries a client id that matches no topic level, then each id that would make a permit match. */
function publisherIn(account: Account, identity: Identity, topic: Topic): PermittedPublisher | undefined {
  const candidates = account.config.permissions.flatMap(({ filter }) => clientIdsIn(filter, topic))
  for (const clientId of [undefined, ...candidates]) {
    const permits = account.permitsFor(clientId ?? '\0', identity)
    if (permits.mayPublish(topic)) return { identity, clientId, verdict: permits.explainPublish(topic) }
  }
  return undefined
}
