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
  type Visitor,
} from './access.js'
import { Account, AddedAccount, foreignPageRefusal, HIDDEN_BY_PROXY } from './account.js'
import { isLoopback } from './addresses.js'
import { claimsOf } from './certificates.js'
import { parsePassword } from './password.js'
import { andThen, type Eventually, PasswordLogins } from './password-logins.js'
import { RuleSet, Unrestricted } from './permits.js'
import type { AccessConfig, AccessOptions, LoginRules, PrincipalConfig } from './principals.js'
import { nearestPublishPermit, type PermittedPublisher, publisherIn } from './publishers.js'
import type { UserEntry } from './registry/entries.js'
import { describeBan, Registry } from './registry/registry.js'
import { valuesIn } from './rule-index.js'
import { isToken, TokenLogins } from './token-logins.js'

const OPEN = new Unrestricted('no principals are configured, so every topic is open on loopback')
const TRUSTED = new Unrestricted('a bridge or a plugin needs no permit')
const NO_RULES = new Unrestricted('the config has no permits at all, so every topic is open to its users')

const notAuthorized = (why: string): Login => ({ refused: 'not-authorized', why })
/** Nobody has vetted the names of `others`, so one that could pass for a wildcard is refused. */
const isUsableName = (name: string): boolean => !/[+#]/.test(name) && nameFault(name) === undefined

/** `Access`, plus the queries that need no login. */
export interface AccessRules extends Access {
  /** The users and bans that operators have added. They belong to the top level, not to a realm. */
  readonly registry: Registry
  /** Whether every client on loopback gets in, because nothing says who may. */
  readonly open: boolean
  isPrincipal(username: string): boolean
  /** What a user of that name would be permitted with that role. Undefined if there is no such role. */
  permitsOfRole(role: string, username: string | undefined, clientId: string): Permits | undefined
  /** Whether a principal or added user may use any topic. */
  hasPermits(username: string): boolean
  /** Why a client cannot log in from that address, bans apart. Where only its user name is known, its likeliest account counts. */
  whyNotFrom(address: string, who: Identity | { username?: string }): string | undefined
  /** Who a client with that user name is once it has logged in at a listener. Undefined if it cannot log in there. */
  identityAt(listener: LoginRules, username: string | undefined): Identity | undefined
  /**
   * Everybody who could log in, apart from those whom plugins let in, as the identities to try for a topic or filter. A
   * user has one. `others` and tokens have `%u`, for any name, and then each name that would make a permit match.
   */
  identities(subject: string): Iterable<Identity[]>
  /** Yields undefined for each user who may not publish, so that the caller can pause a long search. */
  publishersOf(topic: Topic): Iterable<PermittedPublisher | undefined>
  /**
   * Explains why nobody may publish to a topic. Yields the best answer so far after each user, so that the caller can
   * pause.
   */
  whyNoPublisher(topic: Topic): Iterable<string>
}

/**
 * On a reload, pass the `previous` rules, which keeps the registry, the checked passwords and the counts of failed logins.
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

/** The rules of one realm. Those of the top level pass on what concerns the other realms. */
class ConfiguredAccess implements AccessRules {
  readonly registry: Registry
  private readonly roles = new Map<string, Account>()
  private readonly realms = new Map<string, ConfiguredAccess>()
  private readonly users = new Map<string, Account>()
  private readonly byClaim = new Map<string, Account>()
  private readonly anonymous: Account | undefined
  private readonly others: Account | undefined
  private readonly options: AccessOptions | undefined
  /** The config says nothing of who may log in. */
  private readonly namesNobody: boolean
  private readonly plugins: string[]
  /**
   * The slowest hash in use. Every failed login takes as long as this one, so that timing does not reveal user names.
   */
  private slowest = parsePassword('')
  private readonly passwords: PasswordLogins
  private readonly tokens: TokenLogins | undefined

  /** Call `add` for each of `allPrincipals` before use. */
  constructor(
    config: AccessConfig,
    before: Access | undefined,
    private readonly realm?: string,
  ) {
    const previous = before instanceof ConfiguredAccess ? before : undefined
    this.registry = previous?.registry ?? new Registry()
    this.passwords = previous?.passwords ?? new PasswordLogins()
    this.tokens = config.jwt && (previous?.tokens?.follows(config.jwt) ? previous.tokens : new TokenLogins(config.jwt))
    for (const [name, { permissions }] of Object.entries(config.roles ?? {}))
      this.roles.set(name, new Account(`the role ${name}`, { permissions, from: [] }, config.access))
    this.options = config.access
    this.anonymous = config.anonymous && new Account('anonymous', config.anonymous, config.access)
    this.others = config.others && new Account('others', config.others, config.access)
    this.plugins = [EMBEDDER, ...config.plugins.map(({ name }) => name)]
    for (const [name, rules] of Object.entries(config.realms ?? {}))
      this.realms.set(name, new ConfiguredAccess({ ...rules, access: config.access, plugins: [] }, this, name))
    const hasRealms = realm !== undefined || this.realms.size > 0
    this.namesNobody = config.principals.length === 0 && !this.anonymous && !this.others && !hasRealms && !config.jwt
  }

  get open(): boolean {
    return this.namesNobody && !this.registry.hasHadUsers
  }

  /** If not, a user name is ignored. */
  private get hasUsers(): boolean {
    return this.users.size > 0 || this.tokens !== undefined || (this.realm === undefined && this.registry.hasHadUsers)
  }

  private get tokenRole(): Account | undefined {
    return this.tokens && this.roles.get(this.tokens.config.role)
  }

  /** A principal, or a user that `hubctl users` added. */
  private userNamed(username: string): Account | undefined {
    const principal = this.users.get(username)
    const added = principal || this.realm !== undefined ? undefined : this.registry.user(username)
    return added ? this.accountOfAdded(added) : principal
  }

  private accountOfAdded(user: UserEntry): Account {
    const role = user.role === undefined ? undefined : this.roles.get(user.role)
    if (role !== undefined) return new AddedAccount(user, role)
    const none = { permissions: [], from: [] }
    if (user.role === undefined && this.namesNobody && this.roles.size === 0)
      return new AddedAccount(user, { config: none, permitsFor: () => NO_RULES })
    const lack = user.role === undefined ? 'which has no role' : `whose role ${user.role} is not in the config`
    return new AddedAccount(user, new Account(`${user.name}, ${lack},`, none, this.options))
  }

  isPrincipal(username: string): boolean {
    return this.users.has(username)
  }

  permitsOfRole(role: string, username: string | undefined, clientId: string): Permits | undefined {
    return this.roles.get(role)?.permitsFor(clientId, { username })
  }

  hasPermits(username: string): boolean {
    const account = this.userNamed(username)
    return (
      account?.permitsFor(undefined) === NO_RULES ||
      !!account?.config.permissions.some(({ effect }) => effect === 'permit')
    )
  }

  banOn(visitor: Visitor, now: number): string | undefined {
    const ban = this.registry.banOn(visitor, now)
    return ban && describeBan(ban)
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
    if (this.realm !== undefined) return { ...identity, realm: this.realm }
    const passwordSetAt = this.passwordSetAt(username)
    return passwordSetAt === undefined ? identity : { passwordSetAt, ...identity }
  }

  private passwordSetAt(username = ''): number | undefined {
    return this.users.has(username) ? undefined : this.registry.user(username)?.passwordSetAt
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

  private authenticate(credentials: Credentials, abandoned: () => boolean): Eventually<Login> {
    const { username, password, peer } = credentials
    const login = peer.rules?.login
    if (login === 'cn' || login === 'subject') {
      const name = peer.certificate?.[login === 'cn' ? 'commonName' : 'subject']
      return name ? this.loginVouchedFor(name, peer) : notAuthorized(`it has no certificate with one ${login}`)
    }
    if (this.tokens && password && isToken(password)) return this.tokens.login(password.toString())
    if (!username || (!this.hasUsers && login === undefined)) return this.loginWithoutName(peer)
    if (login === 'unchecked') return this.loginVouchedFor(username, peer)
    const account = this.userNamed(username)
    if (account?.claim !== undefined && account.whyRefused(peer) === undefined)
      return { identity: this.identityOf(username) }
    const added = this.registry.slowest
    const slowest = added && added.cost > this.slowest.cost ? added : this.slowest
    return this.passwords.login(credentials, { account, identity: this.identityOf(username), slowest }, abandoned)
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
      if (this.namesNobody) return 'no user name was given, and the broker has had users since `hubctl users` added one'
      if (!peer.certificate || peer.rules?.login)
        return 'no user name was given, and the config has no anonymous section'
      return `no principal is named by the certificate (${claimsOf(peer.certificate).slice(1).reverse().join(', ')})`
    }
    if (peer.hiddenByProxy) return HIDDEN_BY_PROXY
    if (!peer.loopback) return 'no principals are configured, and the client or its listener is not on loopback'
    return peer.foreignOrigin === undefined ? undefined : foreignPageRefusal(peer)
  }

  private accountOf({ kind, username = '' }: Identity): Account | undefined {
    if (kind === 'anonymous') return this.anonymous
    if (kind === 'token') return this.tokenRole
    return this.userNamed(username) ?? (isUsableName(username) ? this.others : undefined)
  }

  identityAt(listener: LoginRules, username: string | undefined): Identity | undefined {
    const realm = this.realmNamed(listener.realm)
    if (realm === undefined) return undefined
    if (realm.open) return { kind: 'open' }
    const { login, anonymous } = listener
    const identity = realm.identityOf(!realm.hasUsers && login === undefined ? undefined : username || undefined)
    const vouched = login !== undefined && login !== 'password'
    const account = realm.accountOf(identity)
    const refused = identity.kind === 'anonymous' ? anonymous === false : account === realm.others && !vouched
    if (account && !refused) return identity
    return realm.tokens && username && login !== 'cn' && login !== 'subject' ? { kind: 'token', username } : undefined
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
    return this.userNamed(principal)?.permitsFor(clientId, identity)
  }

  revoked(identity: Identity, peer: Peer, previous: Access): string | undefined {
    if (identity.kind === 'trusted') return undefined
    if (identity.kind === 'open')
      return this.open ? undefined : `${this.namesNobody ? 'the list of users' : 'the config'} now says who may log in`
    if (identity.kind === 'plugin')
      return identity.principal === undefined ? undefined : this.users.get(identity.principal)?.outOfRange(peer)
    const earlier = previous instanceof ConfiguredAccess ? previous : undefined
    if (identity.kind === 'token') return earlier?.tokens === this.tokens ? undefined : 'the jwt settings changed'
    const { username = 'anonymous', passwordSetAt } = identity
    if (passwordSetAt !== undefined && passwordSetAt !== this.passwordSetAt(username))
      return this.userNamed(username) ? `the password of ${username} changed` : `the user ${username} was removed`
    const account = this.realmNamed(identity.realm)?.accountOf(identity)
    if (!account) return `${username} is no longer in the config`
    const before = earlier?.realmNamed(identity.realm)?.accountOf(identity)
    if (before?.config.password !== account.config.password) return `the password of ${username} changed`
    return account.whyRefused(peer)
  }

  permitsOfUser(username: string | undefined, clientId: string): Permits | undefined {
    const found = this.likeliestAccount(username)
    return found === 'open' ? OPEN : found?.account.permitsFor(clientId, found.as)
  }

  whyNotFrom(address: string, who: Identity | { username?: string }): string | undefined {
    const found = 'kind' in who ? this.accountWithRanges(who) : this.likeliestAccount(who.username)
    if (found !== 'open') return found?.account?.outOfRange({ address })
    return isLoopback(address) ? undefined : `no principals are configured, and ${address} is not loopback`
  }

  private accountWithRanges(identity: Identity): 'open' | { account: Account | undefined } {
    const { kind, principal, realm } = identity
    if (kind === 'open') return kind
    if (kind === 'plugin' || kind === 'trusted')
      return { account: principal === undefined ? undefined : this.users.get(principal) }
    return { account: this.realmNamed(realm)?.accountOf(identity) }
  }

  /** The account for a user name whose listener is not known. `as` is set where the account may lack the name. */
  private likeliestAccount(
    username: string | undefined,
  ): 'open' | { account: Account; as?: { username: string } } | undefined {
    if (this.open) return 'open'
    const account = username === undefined || !this.hasUsers ? this.anonymous : this.userNamed(username)
    if (account) return { account }
    const realms = [...this.realms.values()]
    if (username !== undefined) {
      const named = realms.find((realm) => realm.isPrincipal(username))?.userNamed(username)
      const fitting = named ?? this.others ?? this.tokenRole
      if (fitting) return { account: fitting, as: { username } }
    }
    return realms.map((realm) => realm.likeliestAccount(username)).find((found) => found !== undefined)
  }

  *publishersOf(topic: Topic): Generator<PermittedPublisher | undefined> {
    if (this.open && OPEN.mayPublish(topic)) yield { identity: { kind: 'open' }, verdict: OPEN.explainPublish(topic) }
    const name = topic.toString()
    for (const [realm, account] of this.accounts()) yield publisherIn(account, realm.identitiesOf(account, name), topic)
  }

  *identities(subject: string): Generator<Identity[]> {
    if (this.open) yield [{ kind: 'open' }]
    for (const [realm, account] of this.accounts()) yield realm.identitiesOf(account, subject)
  }

  private identitiesOf(account: Account, subject: string): Identity[] {
    if (account !== this.others && account !== this.tokenRole) return [this.identityOf(account.config.username)]
    const fitting = account.config.permissions.flatMap(({ filter }) => valuesIn(filter, '%u', subject))
    const names = ['%u', ...fitting.filter(isUsableName)]
    if (account === this.tokenRole) return names.map((username) => ({ kind: 'token', username }))
    return names.filter((name) => !this.userNamed(name)).map((name) => this.identityOf(name))
  }

  private *accounts(): Generator<[ConfiguredAccess, Account]> {
    for (const account of this.users.values()) yield [this, account]
    if (this.realm === undefined) for (const user of this.registry.users()) yield [this, this.accountOfAdded(user)]
    for (const account of [this.anonymous, this.others, this.tokenRole]) if (account) yield [this, account]
    for (const realm of this.realms.values()) yield* realm.accounts()
  }

  *whyNoPublisher(topic: Topic): Generator<string> {
    const unrestricted = OPEN.explainPublish(topic)
    if (!unrestricted.allowed) return yield unrestricted.why
    yield* nearestPublishPermit(this.accounts(), topic)
  }
}
