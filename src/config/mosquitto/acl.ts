import { unbound } from '../../auth/rule-index.js'
import { filterFault, overlaps } from '../../topics/filter.js'
import type { Diagnostic } from '../diagnostic.js'
import { type ConfLine, notCarried, readLines, splitWord, unreadable } from './lines.js'

const ACCESSES = ['read', 'write', 'readwrite', 'deny']
/** Text that is literal to Mosquitto, and that a hubctl config would expand. */
const SPECIAL_HERE = /%[cu]|\{\{/
/** Mosquitto 2.0 substitutes the user name in such a level, and 2.1 takes it literally. */
const NAME_WITHIN_LEVEL = /[^/]%u|%u[^/]/
/**
 * Mosquitto delivers no client's message on these topics. It checks a shared subscription against each message's topic.
 */
const NO_TOPIC = /^\$(share|CONTROL|queue\/|local\/)/

/** Marks a level that stands for the client id, as opposed to a literal `%c` in a user name or a `topic` line. */
const CLIENT_ID = Symbol('%c')
type PatternLevel = string | typeof CLIENT_ID

interface AclEntry {
  at: ConfLine
  access: string
  filter: string
  pattern: boolean
}

export interface Permission {
  action: 'pub' | 'sub'
  permit: string[]
  deny?: string[]
}

/** An `acl_file`. */
export class Acl {
  /** The `topic` lines of each user; those before the first `user` line are for anonymous clients. */
  private readonly topics = new Map<string | undefined, AclEntry[]>([[undefined, []]])
  private readonly patterns: AclEntry[] = []
  private readonly reported = new Set<AclEntry>()
  /** Where each user is first named. */
  readonly users = new Map<string, ConfLine>()

  constructor(
    file: string,
    private readonly idIsName: boolean,
    private readonly findings: Diagnostic[],
  ) {
    let user: string | undefined
    for (const line of readLines(file)) {
      const [keyword, rest] = splitWord(line.text)
      if (keyword === 'user' && rest !== '') {
        user = rest
        if (this.users.has(user)) continue
        this.users.set(user, line)
        this.topics.set(user, [])
      } else if (keyword === 'topic') this.topics.get(user)?.push(entryOf(line, rest, false))
      else if (keyword === 'pattern') this.patterns.push(entryOf(line, rest, true))
      else
        throw unreadable(line, 'a line of an ACL file is user NAME, topic [ACCESS] FILTER or pattern [ACCESS] FILTER')
    }
    for (const { at } of this.patterns.filter(({ access }) => access === 'deny')) {
      findings.push(notCarried(at, "this deny is stricter now: it also wins over a user's own topic lines"))
    }
  }

  permissionsOf(username: string | undefined): Permission[] {
    const filters = new Map(ACCESSES.map((access) => [access, [] as string[]]))
    // Mosquitto applies no pattern to a user name that contains a wildcard.
    const patterns = /[+#]/.test(username ?? '') ? [] : this.patterns
    for (const entry of [...(this.topics.get(username) ?? []), ...patterns]) {
      for (const reading of this.readingsOf(entry, username)) {
        const filter = this.translate(entry, reading)
        if (filter !== undefined) filters.get(entry.access)?.push(filter)
      }
    }
    const having = (...accesses: string[]): string[] => [...new Set(accesses.flatMap((one) => filters.get(one) ?? []))]
    return (['pub', 'sub'] as const).flatMap((action) => {
      const permit = having(action === 'pub' ? 'write' : 'read', 'readwrite').filter(
        (filter) => action === 'sub' || !filter.startsWith('$SYS'),
      )
      const deny = having('deny').filter((one) => permit.some((other) => overlaps(unbound(one), unbound(other))))
      return permit.length === 0 ? [] : { action, permit, ...(deny.length > 0 && { deny }) }
    })
  }

  /**
   * The filter with the user's name filled in. Where Mosquitto's versions differ, a deny gets both readings and a
   * permit none.
   */
  private readingsOf(entry: AclEntry, username: string | undefined): PatternLevel[][] {
    const literal = (filter: string): PatternLevel[] => filter.split('/')
    if (!entry.pattern) return [literal(entry.filter)]
    const written = this.idIsName ? entry.filter.replaceAll('%c', '%u') : entry.filter
    if (username === undefined && written.includes('%u')) return []
    const levels = written.split('/').map((level): PatternLevel => (level === '%c' ? CLIENT_ID : level))
    const named = (replaces: (level: string) => boolean): PatternLevel[] =>
      levels.flatMap((level): PatternLevel[] =>
        level !== CLIENT_ID && replaces(level) ? literal(level.replaceAll('%u', () => username ?? '')) : [level],
      )
    const differs = NAME_WITHIN_LEVEL.test(written) || (written.startsWith('%u') && username?.startsWith('$'))
    if (!differs) return [named(() => true)]
    if (entry.access === 'deny') return [named(() => true), named((level) => level === '%u')]
    this.report(entry, 'Mosquitto 2.1 puts a name only in a whole level, and not at the start of a $ topic')
    return []
  }

  /** If hubctl cannot express a level, a permit is dropped and a deny is widened. */
  private translate(entry: AclEntry, reading: PatternLevel[]): string | undefined {
    const isInexpressible = (level: PatternLevel): boolean => level !== CLIENT_ID && SPECIAL_HERE.test(level)
    const filter = reading.map((level) => (level === CLIENT_ID ? '%c' : isInexpressible(level) ? '+' : level)).join('/')
    if (NO_TOPIC.test(filter)) return this.report(entry, 'it can match no topic')
    const fault = filterFault(filter)
    if (!fault && !reading.some(isInexpressible)) return filter
    if (entry.access !== 'deny') {
      return this.report(entry, fault ? `it ${fault}` : 'only a pattern may hold %c, and only as a whole level')
    }
    // A wildcard does not cover a first level that starts with $.
    if (fault || (isInexpressible(reading[0]) && String(reading[0]).startsWith('$'))) {
      throw unreadable(entry.at, 'hubctl has no way to deny these topics')
    }
    this.report(entry, `it denies all of ${filter} now`)
    return filter
  }

  private report(entry: AclEntry, why: string): undefined {
    if (!this.reported.has(entry))
      this.findings.push(notCarried(entry.at, `${entry.filter} is not carried over: ${why}`))
    this.reported.add(entry)
  }
}

function entryOf(at: ConfLine, text: string, pattern: boolean): AclEntry {
  const [first, rest] = splitWord(text)
  const [access, filter] = rest === '' ? ['readwrite', text] : [first, rest]
  if (!ACCESSES.includes(access)) throw unreadable(at, `the access must be one of ${ACCESSES.join(', ')}`)
  const fault = filterFault(filter)
  if (fault) throw unreadable(at, `the filter ${fault}`)
  return { at, access, filter, pattern }
}
