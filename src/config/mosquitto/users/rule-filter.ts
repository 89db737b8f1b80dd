import { hasPlaceholder } from '../../../auth/rule-index.js'
import { filterFault } from '../../../topics/filter.js'
import { LIKE_A_WILDCARD } from '../../checks/principals.js'
import type { Findings } from '../findings.js'
import { unreadable } from '../lines.js'
import type { Rule } from './permissions.js'

/** Stands for every user name that no file mentions. */
export const ANY_OTHER = Symbol('any other user')
/** Undefined is an anonymous client. */
export type User = string | typeof ANY_OTHER | undefined

/** Where `%c` and `%u` stand for names. Mosquitto 2.0 fills them in anywhere, and 2.1 only as a whole level. */
export type Placeholders = 'nowhere' | 'whole-level' | 'anywhere'

/**
 * Mosquitto delivers no client's message on these topics. It checks a shared subscription against each message's topic.
 */
const NO_TOPIC = /^\$(share|CONTROL|queue\/|local\/)/
/** Marks a placeholder that stays one, as opposed to a literal `%c` in a user name or a `topic` line. */
const MARK = '\0'

/**
 * A rule of Mosquitto's as it applies to one user. If hubctl cannot express a level, a permit is dropped and a deny is
 * widened.
 */
export function ruleFor(rule: Rule, user: User, placeholders: Placeholders, findings: Findings): Rule[] {
  const { at, allow, filter: written } = rule
  if (NO_TOPIC.test(written)) return []
  const drop = (why: string): [] => {
    findings.changed(at, `the permit ${written} is dropped: ${why}`)
    return []
  }
  const filled = fillIn(written, user, placeholders)
  if (filled === undefined) return []
  // A name fills one level in Mosquitto 2.1, and gives no access to the topics that start with $.
  const spills = filled.split('/').length > written.split('/').length && placeholders === 'whole-level'
  if (spills || (filled.startsWith('$') && !written.startsWith('$') && (allow || NO_TOPIC.test(filled)))) return []
  const levels = filled.split('/')
  const expressible = levels.map(isExpressible)
  const filter = levels.map((level, index) => (expressible[index] ? level.replaceAll(MARK, '%') : '+')).join('/')
  const fault = filterFault(filter)
  if (fault || !expressible.every(Boolean)) {
    if (allow) return drop(fault ? `it ${fault}` : 'to Mosquitto it is plain text, but it looks like a pattern')
    // A wildcard does not cover a first level that starts with $.
    if (fault || (!expressible[0] && filled.startsWith('$')))
      throw unreadable(at, 'hubctl has no way to deny these topics')
    findings.changed(at, `the deny ${written} now covers all of ${filter}`)
  }
  return [{ at, allow, filter }]
}

/** Undefined if the filter needs a user name and there is none. */
function fillIn(filter: string, user: User, placeholders: Placeholders): string | undefined {
  if (placeholders === 'nowhere') return filter
  const pattern = placeholders === 'anywhere' ? /%[cu]/g : /(?<=^|\/)%[cu](?=\/|$)/g
  if (user === undefined && filter.match(pattern)?.includes('%u')) return undefined
  return filter.replace(pattern, (found) => (found === '%u' && typeof user === 'string' ? user : MARK + found[1]))
}

function isExpressible(level: string, index: number): boolean {
  if (hasPlaceholder(level) || LIKE_A_WILDCARD.test(level) || level.includes('{{')) return false
  if (index === 0 && level.startsWith('$') && level.includes(MARK)) return false
  // To hubctl, `%c` before a hex digit is percent-encoding.
  return !level.split(MARK).some((part, at) => at > 0 && !hasPlaceholder(`%${part.replaceAll('%', '')}`))
}
