import { setTimeout as sleep } from 'node:timers/promises'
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
import { rangeTest } from './addresses.js'
import { claimOf, claimsOf } from './certificates.js'
import { parsePassword, type StoredPassword } from './password.js'
import { type CheckResult, MAX_WAITING, PasswordChecker } from './password-checker.js'
import { cite, RuleSet, Unrestricted } from './permits.js'
import type { AccessConfig, PermitRule, PrincipalConfig } from './principals.js'
import { isPlaceholder, similarity } from './rule-index.js'
import { LoginThrottle } from './throttle.js'

const OPEN = new Unrestricted('no principals are configured, so every topic is open on loopback')
const TRUSTED = new Unrestricted('a bridge or a plugin needs no permit')
const BUSY: Login = { refused: 'busy', why: 'too many logins are waiting for their passwords to be checked' }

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
  for (const principal of config.principals) access.add(principal)
  return access
}

/** Like `createAccess`, but yields to the event loop so that the broker keeps serving. */
export async function createAccessInSlices(config: AccessConfig, previous: Access): Promise<AccessRules> {
  const access = new ConfiguredAccess(config, previous)
  await new Slices().each(config.principals, (principal) => access.add(principal))
  return access
}

/** A principal, or `anonymous`. A config may have thousands that never connect, so rules are compiled at first use. */
class Account {
  private rules: RuleSet | undefined
  private inRange: ((address: string) => boolean) | undefined

  constructor(
    readonly config: { username?: string; permissions: PermitRule[]; from: string[] },
    readonly password?: StoredPassword,
    /** What the certificate must have, for a principal that logs in with one. */
    readonly claim?: string,
  ) {}

  get identity(): Identity {
    const { username } = this.config
    return username === undefined ? { kind: 'anonymous' } : { kind: 'principal', username }
  }

  permitsFor(clientId: string | undefined, user: { username?: string } = this.config): Permits {
    this.rules ??= new RuleSet(this.config.permissions, this.config.username)
    return this.rules.permitsFor(clientId, user)
  }

  /** Why this peer cannot log in as this user, whatever password it gives. */
  whyRefused(peer: Peer): string | undefined {
    const name = this.config.username ?? 'anonymous'
    if (peer.foreignOrigin !== undefined && !this.password) return foreignPageRefusal(peer)
    if (this.claim !== undefined) {
      if (!peer.certificate) return `${name} logs in with a certificate, and none that certificate.ca signed was sent`
      if (!claimsOf(peer.certificate).includes(this.claim)) return `the certificate does not have ${this.claim}`
    }
    return this.outOfRange(peer)
  }

  outOfRange(peer: Peer): string | undefined {
    const name = this.config.username ?? 'anonymous'
    this.inRange ??= rangeTest(this.config.from)
    return this.inRange(peer.address) ? undefined : `${peer.address} is not in the from list of ${name}`
  }
}

function accountOf(principal: PrincipalConfig): Account {
  if (principal.password === undefined) return new Account(principal, undefined, claimOf(principal))
  return new Account(principal, parsePassword(principal.password))
}

// A browser sends its client certificate on behalf of any page, so a certificate does not identify a foreign page.
const foreignPageRefusal = (peer: Peer): string =>
  `a web page from ${peer.foreignOrigin} needs a password, or must be listed in origins`

function andThen<Value, Result>(
  value: Eventually<Value>,
  next: (value: Value) => Eventually<Result>,
): Eventually<Result> {
  return value instanceof Promise ? value.then(next) : next(value)
}

class ConfiguredAccess implements AccessRules {
  private readonly users = new Map<string, Account>()
  private readonly byClaim = new Map<string, Account>()
  private readonly anonymous: Account | undefined
  private readonly open: boolean
  private readonly plugins: string[]
  /**
   * The slowest hash in use. Every failed login takes as long as this one, so that timing does not reveal user names.
   */
  private slowest = parsePassword('')
  private readonly checker: PasswordChecker
  private readonly throttle: LoginThrottle
  private delayed = 0

  /** Call `add` for each of the config's principals before use. */
  constructor(config: AccessConfig, before: Access | undefined) {
    const previous = before instanceof ConfiguredAccess ? before : undefined
    this.checker = previous?.checker ?? new PasswordChecker()
    this.throttle = previous?.throttle ?? new LoginThrottle()
    this.anonymous = config.anonymous && new Account(config.anonymous)
    this.plugins = [EMBEDDER, ...config.plugins.map(({ name }) => name)]
    this.open = config.principals.length === 0 && !this.anonymous
  }

  add(principal: PrincipalConfig): void {
    const account = accountOf(principal)
    this.users.set(principal.username, account)
    if (account.claim !== undefined) this.byClaim.set(account.claim, account)
    if (account.password && account.password.cost > this.slowest.cost) this.slowest = account.password
  }

  login({ username, password, peer }: Credentials, abandoned: () => boolean): Eventually<Login> {
    if (!username || this.users.size === 0) return this.loginWithoutName(peer)
    const account = this.users.get(username)
    if (account?.claim !== undefined && account.whyRefused(peer) === undefined) return { identity: account.identity }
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

  private loginWithoutName(peer: Peer): Login {
    const named = peer.certificate && claimsOf(peer.certificate).find((claim) => this.byClaim.has(claim))
    const account = named === undefined ? this.anonymous : this.byClaim.get(named)
    const why = account ? account.whyRefused(peer) : this.whyNotOpen(peer)
    return why === undefined ? { identity: account?.identity ?? { kind: 'open' } } : { refused: 'not-authorized', why }
  }

  private whyNotOpen(peer: Peer): string | undefined {
    if (!this.open) {
      if (!peer.certificate) return 'no user name was given, and the config has no anonymous section'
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
      if (result) return { identity: account.identity }
      return refuse(password.length > 0 ? 'the password is wrong' : 'no password was given', stored.cost)
    })
  }

  private accountOf({ kind, username = '' }: Identity): Account | undefined {
    return kind === 'anonymous' ? this.anonymous : this.users.get(username)
  }

  permitsOf(identity: Identity, clientId: string): Permits | undefined {
    if (identity.kind === 'trusted') return TRUSTED
    if (identity.kind === 'open') return this.open ? OPEN : undefined
    if (identity.kind === 'plugin') return this.permitsFromPlugin(identity, clientId)
    return this.accountOf(identity)?.permitsFor(clientId)
  }

  private permitsFromPlugin(identity: Identity, clientId: string): Permits | undefined {
    const { plugin = '', principal, rules = [], username } = identity
    if (!this.plugins.includes(plugin)) return undefined
    if (principal === undefined) return new RuleSet(rules, username).permitsFor(clientId)
    return this.users.get(principal)?.permitsFor(clientId, identity)
  }

  revoked(identity: Identity, peer: Peer, previous: Access): string | undefined {
    if (identity.kind === 'trusted') return undefined
    if (identity.kind === 'open') return this.open ? undefined : 'the config now says who may log in'
    if (identity.kind === 'plugin')
      return identity.principal === undefined ? undefined : this.users.get(identity.principal)?.outOfRange(peer)
    const account = this.accountOf(identity)
    if (!account) return `${identity.username ?? 'anonymous'} is no longer in the config`
    const before = previous instanceof ConfiguredAccess ? previous.accountOf(identity) : undefined
    if (before?.password?.text !== account.password?.text) return `the password of ${identity.username} changed`
    return account.whyRefused(peer)
  }

  permitsOfUser(username: string | undefined, clientId: string): Permits | undefined {
    if (this.open) return OPEN
    const account = username === undefined || this.users.size === 0 ? this.anonymous : this.users.get(username)
    return account?.permitsFor(clientId)
  }

  *publishersOf(topic: Topic): Generator<PermittedPublisher | undefined> {
    if (this.open && OPEN.mayPublish(topic)) yield { identity: { kind: 'open' }, verdict: OPEN.explainPublish(topic) }
    for (const account of this.users.values()) yield publisherIn(account, topic)
    if (this.anonymous) yield publisherIn(this.anonymous, topic)
  }

  *whyNoPublisher(topic: Topic): Generator<string> {
    const unrestricted = OPEN.explainPublish(topic)
    if (!unrestricted.allowed) return yield unrestricted.why
    const levels = topic.toString().split('/')
    let best = { score: -1, why: 'the config has no pub permit' }
    for (const account of [...this.users.values(), ...(this.anonymous ? [this.anonymous] : [])]) {
      const { rule, nearest, why } = account.permitsFor('%c').explainPublish(topic)
      const owner = account.config.username ?? 'anonymous'
      if (rule) return yield `${owner} has ${why}`
      const score = nearest ? similarity(nearest.filter.split('/'), levels) : -1
      if (nearest && score > best.score) best = { score, why: `the nearest is ${cite(nearest)}, of ${owner}` }
      yield best.why
    }
  }
}

/** Tries a client id that matches no topic level, then each level of this topic as the client id. */
function publisherIn(account: Account, topic: Topic): PermittedPublisher | undefined {
  const usesNames = account.config.permissions.some(({ filter }) => filter.split('/').some(isPlaceholder))
  for (const clientId of [undefined, ...(usesNames ? topic.toString().split('/') : [])]) {
    const permits = account.permitsFor(clientId ?? '\0')
    if (permits.mayPublish(topic))
      return { identity: account.identity, clientId, verdict: permits.explainPublish(topic) }
  }
  return undefined
}
