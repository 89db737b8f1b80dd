import { isIP } from 'node:net'
import type { Identity, Permits, Verdict } from '../../auth/access.js'
import { plainAddress } from '../../auth/addresses.js'
import type { LoginRules } from '../../auth/principals.js'
import type { AccessRules } from '../../auth/rules.js'
import type { Broker } from '../../broker/index.js'
import { UserError } from '../../text/user-error.js'

/** The client that a question is about. */
export interface Asker {
  user?: string
  /** Takes `user` for one that was added with this role. */
  role?: string
  client?: string
  /** A client that gives no user name. */
  anonymous?: boolean
  /** The URL or port of the listener that it connects to, where listeners have rules of their own. */
  listener?: string
  /** The IP address that it connects from. Without it, bans of addresses and `from` lists do not count. */
  address?: string
}

export interface RouteTestContext {
  broker: Broker
  access: AccessRules
  /** Missing offline. */
  plugins?: { namesFor(hook: string): string[] }
}

/** Why that client could not connect from the asker's address: a ban, or a `from` list. */
export function whyKeptOut(
  context: RouteTestContext,
  asker: Asker,
  who: { username?: string; clientId?: string },
  known?: Identity,
): string | undefined {
  const { access } = context
  const ban = banOn(context, asker, who)
  if (ban !== undefined || asker.address === undefined || asker.role !== undefined) return ban
  const listener = asker.listener === undefined ? undefined : listenerNamed(context, asker.listener)
  const identity = known ?? (listener ? access.identityAt(listener, who.username) : who)
  return identity && access.whyNotFrom(plainAddress(asker.address), identity)
}

function banOn(
  { access }: RouteTestContext,
  asker: Asker,
  who: { username?: string; clientId?: string },
): string | undefined {
  const address = plainAddress(asker.address ?? '')
  if (asker.address !== undefined && isIP(address) === 0)
    throw new UserError(`"${asker.address}" is not an IP address`, 'Write it as 10.1.2.3 or fd00::1.')
  return access.banOn({ address, ...who }, Date.now())
}

/** What every answer says about who gave it. */
export interface AnswerSource {
  /** `config`: no broker was asked, so no client's subscriptions are known. */
  source: 'broker' | 'config'
  node: string
  /** The cluster's name, if the broker is in one. */
  cluster?: string
  file?: string
  /** Plugins that a real attempt would run. Offline, their hooks are not known. */
  hooks: { hook?: string; plugins: string[] }[]
  /** How many addresses and ranges are banned, if the question named no address to check against them. */
  uncheckedBans?: number
}

export interface Judged<Result extends Verdict> {
  /** `unknown`: it could not log in. */
  from: { username?: string; clientId?: string; unknown?: true }
  verdict: Result | Verdict
}

export function answerSource(
  { broker: { config }, access, plugins }: RouteTestContext,
  asker: Asker,
  hookNames: string[],
): AnswerSource {
  const hooks = plugins
    ? hookNames.map((hook) => ({ hook, plugins: plugins.namesFor(hook) }))
    : [{ plugins: config.plugins.map(({ name }) => name) }]
  return {
    source: plugins ? 'broker' : 'config',
    node: config.name,
    cluster: plugins && config.cluster?.name,
    file: config.file,
    hooks: hooks.filter((each) => each.plugins.length > 0),
    uncheckedBans: (asker.address === undefined && access.registry.countAddressBans(Date.now())) || undefined,
  }
}

/**
 * Has `judge` decide on a topic or filter with the asker's permits. Undefined if the question names nobody: a client id
 * alone names somebody only if it has a session or a ban.
 */
export function judgeAsker<Result extends Verdict>(
  context: RouteTestContext,
  asker: Asker,
  subject: string,
  judge: (permits: Permits) => Result,
): Judged<Result> | undefined {
  const { user, client, anonymous, listener } = asker
  const session =
    client === undefined || (listener ?? asker.role) !== undefined ? undefined : context.broker.sessions.get(client)
  const asSession = session !== undefined && ((user === undefined && !anonymous) || user === session.identity.username)
  const from = { username: asSession ? session.identity.username : user, clientId: client }
  const named = asSession || anonymous || (user ?? listener) !== undefined
  const why = named
    ? whyKeptOut(context, asker, from, asSession ? session.identity : undefined)
    : banOn(context, asker, from)
  if (!named && client === undefined) return undefined
  if (why !== undefined) return { from, verdict: { allowed: false, why } }
  if (asSession) return { from, verdict: judge(session.permits) }
  if (!named) return undefined
  const permitsFor = permitsOf(context, asker)
  const permits = permitsFor(client ?? '%c')
  if (permits === undefined)
    return { from: { ...from, unknown: true }, verdict: { allowed: false, why: whyUnknown(asker) } }
  const verdict = client === undefined ? withAnyClientId(subject, judge(permits), permitsFor, judge) : judge(permits)
  return { from, verdict }
}

/** With no client id given, a permit with %c counts if one of the subject's levels, as the id, would satisfy it. */
export function withAnyClientId<Result extends Verdict>(
  subject: string,
  plain: Result,
  permitsFor: (clientId: string) => Permits | undefined,
  judge: (permits: Permits) => Result,
): Result {
  if (plain.allowed && plain.rule) return plain
  for (const clientId of subject.split('/')) {
    const other = judge(permitsFor(clientId) as Permits)
    if (other.allowed && other.rule?.effect === 'permit')
      return { ...other, why: `${other.why}, if the client id is ${clientId}` }
  }
  return plain
}

function permitsOf(
  context: RouteTestContext,
  { user, role, listener }: Asker,
): (clientId: string) => Permits | undefined {
  const { broker, access } = context
  if (role !== undefined) {
    if (!Object.hasOwn(broker.config.roles, role)) throw new UserError(`The config has no role ${role}`)
    return (clientId) => access.permitsOfRole(role, user, clientId)
  }
  if (listener === undefined) return (clientId) => access.permitsOfUser(user, clientId)
  const identity = access.identityAt(listenerNamed(context, listener), user)
  return (clientId) => identity && access.permitsOf(identity, clientId)
}

function listenerNamed({ broker }: RouteTestContext, name: string): LoginRules {
  const { listen } = broker.config
  const found = listen.find(({ url, port }) => url === name || String(port) === name)
  if (found) return found
  throw new UserError(`There is no listener ${name}`, `Use one of ${listen.map(({ url }) => url).join(', ')}.`)
}

function whyUnknown({ user, listener }: Asker): string {
  if (listener !== undefined) return `${user ?? 'an anonymous client'} cannot log in at ${listener}`
  return user === undefined ? 'the config has no anonymous section' : `no principal has the user name ${user}`
}
