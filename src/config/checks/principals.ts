import { claimOf } from '../../auth/certificates.js'
import { BRIDGE_STATES } from '../../auth/permits.js'
import type { PermitRule } from '../../auth/principals.js'
import { unbound } from '../../auth/rule-index.js'
import { covers, overlaps } from '../../topics/filter.js'
import { searchFilters } from '../../topics/filter-search.js'
import { Trie } from '../../topics/trie.js'
import type { Config, ListenerConfig } from '../config.js'
import type { KeyPath, Report } from '../diagnostic.js'
import { isEncrypted } from '../formats/urls.js'
import { type Realm, type WrittenRule, writtenRules } from '../schema/normalise.js'
import type { Settings } from '../schema/schema.js'
import { suggestKey } from '../schema/suggest.js'
import { refuseRepeats } from './repeats.js'

const HASH_FIX = 'Replace it with the output of `hubctl hash-password`.'
/** Levels that look like a wildcard or placeholder, but are literal. A deny with one would not deny what was meant. */
export const LIKE_A_WILDCARD = /(?<=^|\/)(\*+|%[CU])(?=\/|$)/

export function checkPrincipals(settings: Settings, config: Config, report: Report): void {
  refuseRepeats(settings.realms, ['realms'], ({ name }) => `realm ${name}`, 'Join the two, or rename one.', report)
  const listenersOf = (name?: string): ListenerConfig[] => config.listen.filter(({ realm }) => realm === name)
  const needNoPassword = (name?: string): boolean =>
    report.failed('certificate') ||
    report.failed('listen') ||
    listenersOf(name).some(
      (one) =>
        one.login === 'unchecked' ||
        (one.login !== 'password' && isEncrypted(one) && (one.certificate ?? config.certificate)?.ca),
    )
  checkRealm(settings, [], needNoPassword(), report)
  settings.realms.forEach((realm, index) => {
    const unused = listenersOf(realm.name).length === 0 && !report.failed('listen')
    if (unused) report.warning(['realms', index], 'no listener names this realm', 'Add realm to an item of listen.')
    checkRealm(realm, ['realms', index], unused || needNoPassword(realm.name), report)
  })
  checkRoles(settings, report)
  settings.api?.tokens.forEach((one, index) => {
    const { kind } = 'token' in one ? one.token : one
    if (kind === 'plain') report.warning(['api', 'tokens', index], 'is plain text', HASH_FIX)
  })
}

function checkRoles(settings: Settings, report: Report): void {
  const names = Object.keys(settings.roles)
  for (const name of names)
    if (!report.failed('roles', name)) checkRules(writtenRules(settings.roles[name], ['roles', name]), report)
  const checkName = (holder: { role?: string } | undefined, path: KeyPath): void => {
    if (holder?.role === undefined || names.includes(holder.role) || report.failed('roles')) return
    const meant = suggestKey(holder.role, names)
    report.error(
      [...path, 'role'],
      `there is no role ${holder.role}`,
      meant ? `Did you mean ${meant}?` : 'Add it under roles.',
    )
  }
  const checkNames = (realm: Realm, at: KeyPath): void => {
    realm.principals.forEach((principal, index) => void checkName(principal, [...at, 'principals', index]))
    for (const key of ['anonymous', 'others'] as const) checkName(realm[key], [...at, key])
  }
  checkNames(settings, [])
  settings.realms.forEach((realm, index) => void checkNames(realm, ['realms', index]))
  checkName(settings.jwt, ['jwt'])
}

function checkRealm(realm: Realm, at: KeyPath, takesCertificates: boolean, report: Report): void {
  type Principal = Realm['principals'][number]
  const user = ({ username }: Principal): string => `user ${username}`
  const claim = (one: Principal): string | undefined => (one.serialnumber ?? one.fingerprint) && claimOf(one)
  refuseRepeats(realm.principals, [...at, 'principals'], user, 'Join the two, or rename one.', report)
  refuseRepeats(realm.principals, [...at, 'principals'], claim, 'A certificate can be only one user.', report)
  realm.principals.forEach((principal, index) => {
    const path = [...at, 'principals', index]
    const { username, password, serialnumber, fingerprint } = principal
    if (password && (serialnumber || fingerprint)) {
      report.warning([...path, 'password'], `is never accepted: ${username} names a certificate`, 'Remove one of them.')
    } else if (password?.kind === 'plain') report.warning([...path, 'password'], 'is plain text', HASH_FIX)
    if (report.failed(...path)) return
    if (!password && !takesCertificates) {
      const fix = 'Give it a password, or add a TLS listener and certificate.ca.'
      report.warning(path, `${username} cannot log in: it has no password, and no listener takes certificates`, fix)
    }
    checkRules(writtenRules(principal, path), report, principal.role)
  })
  if (realm.anonymous && !report.failed(...at, 'anonymous')) checkAnonymous(realm.anonymous, at, report)
  if (realm.others && !report.failed(...at, 'others'))
    checkRules(writtenRules(realm.others, [...at, 'others']), report, realm.others.role)
}

function checkAnonymous(anonymous: NonNullable<Realm['anonymous']>, at: KeyPath, report: Report): void {
  const rules = writtenRules(anonymous, [...at, 'anonymous'])
  checkRules(rules, report, anonymous.role)
  for (const { rule, path } of rules) {
    if (rule.effect === 'permit' && rule.filter.includes('%u')) {
      report.warning(path, `${rule.filter} matches nothing: an anonymous client has no user name`, 'Use %c.')
    }
  }
}

function checkRules(all: WrittenRule[], report: Report, role?: string): void {
  for (const { rule, path } of all) checkRule(rule, path, report)
  // A deny that reaches none of these permits may be meant for one of the role's.
  if (role !== undefined) return
  for (const action of ['pub', 'sub']) {
    const rules = all.filter(({ rule }) => rule.action === action)
    if (rules.length > 1 || rules[0]?.rule.effect === 'deny') checkRedundant(rules, report)
  }
}

function checkRule({ action, effect, filter }: PermitRule, path: KeyPath, report: Report): void {
  const lookalike = LIKE_A_WILDCARD.exec(filter)?.[0]
  if (lookalike) {
    const fix = 'The wildcards are + and #, and the placeholders %c and %u.'
    report.warning(path, `in ${effect} ${filter}, ${lookalike} stands only for itself`, fix)
  }
  if (
    action === 'pub' &&
    effect === 'permit' &&
    /^\$SYS(\/|$)/.test(filter) &&
    !overlaps(unbound(filter), BRIDGE_STATES)
  ) {
    report.warning(path, `permit ${filter} is pointless: only the broker publishes under $SYS`, 'Remove it.')
  }
}

/** Warns of rules that have no effect. `rules` are those of one user and one action. */
function checkRedundant(rules: WrittenRule[], report: Report): void {
  const tries = { permit: new Trie<WrittenRule[]>(), deny: new Trie<WrittenRule[]>() }
  const seen = new Map<string, WrittenRule>()
  const earlier = new Map<WrittenRule, WrittenRule>()
  for (const written of rules) {
    const { effect, filter } = written.rule
    const same = seen.get(`${effect} ${filter}`)
    if (same) earlier.set(written, same)
    else {
      seen.set(`${effect} ${filter}`, written)
      tries[effect].ensure(unbound(filter), () => []).push(written)
    }
  }
  for (const written of rules) {
    const { effect, filter } = written.rule
    const wide = unbound(filter)
    // `#` and `+/#` cover each other, and only one of them should be reported.
    const hides = (other: WrittenRule): boolean =>
      other !== written && covers(other.rule.filter, filter) && !(filter === '#' && other.rule.effect === effect)
    const coveredBy = (trie: Trie<WrittenRule[]>): WrittenRule | undefined =>
      searchFilters(trie, wide, 'covers', (others) => others.find(hides))
    const cover = earlier.get(written) ?? coveredBy(tries.deny) ?? (effect === 'permit' && coveredBy(tries.permit))
    const meets = (other: WrittenRule): boolean => overlaps(unbound(other.rule.filter), wide)
    if (cover) {
      const by = `${cover.rule.effect} ${cover.rule.filter} (${report.where(cover.path)})`
      report.warning(
        written.path,
        `${effect} ${filter} is pointless: ${by} covers it`,
        'Remove it, or narrow the other.',
      )
    } else if (effect === 'deny' && !searchFilters(tries.permit, wide, 'overlaps', (others) => others.find(meets))) {
      const fix = 'Check its spelling and its action. What is not permitted is denied anyway.'
      report.warning(written.path, `deny ${filter} is pointless: no permit reaches it`, fix)
    }
  }
}
