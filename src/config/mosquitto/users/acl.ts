import { filterFault } from '../../../topics/filter.js'
import type { Findings } from '../findings.js'
import { type ConfLine, type Place, readLines, splitWord, unreadable } from '../lines.js'
import { readAs, type Version } from '../version.js'
import type { Access, Rule } from './permissions.js'
import { type Placeholders, ruleFor, type User } from './rule-filter.js'

const ACCESSES = ['read', 'write', 'readwrite', 'deny']
const IN_TOPICS = { '2.0': 'nowhere', '2.1': 'nowhere' } as const
const IN_PATTERNS = { '2.0': 'anywhere', '2.1': 'whole-level' } as const

interface AclEntry {
  at: ConfLine
  access: string
  filter: string
}

/** An `acl_file`. */
export class Acl {
  /** Where each user is first named. */
  readonly users = new Map<string, Place>()
  /** The `topic` lines of each user; those before the first `user` line are for anonymous clients. */
  private readonly topics = new Map<User, AclEntry[]>([[undefined, []]])
  private readonly patterns: AclEntry[] = []

  constructor(
    file: string,
    private readonly version: Version | undefined,
    private readonly findings: Findings,
  ) {
    let user: string | undefined
    for (const line of readLines(file)) {
      const [keyword, rest] = splitWord(line.text)
      if (keyword === 'user' && rest !== '') {
        user = rest
        if (this.users.has(user)) continue
        this.users.set(user, line)
        this.topics.set(user, [])
      } else if (keyword === 'topic') this.topics.get(user)?.push(entryOf(line, rest))
      else if (keyword === 'pattern') this.patterns.push(entryOf(line, rest))
      else
        throw unreadable(line, 'a line of an ACL file is user NAME, topic [ACCESS] FILTER or pattern [ACCESS] FILTER')
    }
  }

  /** In Mosquitto's order: a user's denies, its other lines, then the same for the patterns. */
  rulesOf(user: User, wanted: Exclude<Access, 'subscribe'>): Rule[] {
    const word = wanted === 'publish' ? 'write' : 'read'
    const ordered = (entries: AclEntry[], placeholders: Record<Version, Placeholders>): Rule[] =>
      [
        ...entries.filter(({ access }) => access === 'deny'),
        ...entries.filter(({ access }) => access.includes(word)),
      ].flatMap(({ at, access, filter }) =>
        readAs(this.version, { at, filter }, this.findings, (version, findings) =>
          ruleFor({ at, allow: access !== 'deny', filter }, user, placeholders[version], findings),
        ),
      )
    // Mosquitto applies no pattern to a user name that contains a wildcard.
    const patterns = typeof user === 'string' && /[+#]/.test(user) ? [] : this.patterns
    return [...ordered(this.topics.get(user) ?? [], IN_TOPICS), ...ordered(patterns, IN_PATTERNS)]
  }
}

function entryOf(at: ConfLine, text: string): AclEntry {
  const [first, rest] = splitWord(text)
  const [access, filter] = rest === '' ? ['readwrite', text] : [first, rest]
  if (!ACCESSES.includes(access)) throw unreadable(at, `the access must be one of ${ACCESSES.join(', ')}`)
  const fault = filterFault(filter)
  if (fault) throw unreadable(at, `the filter ${fault}`)
  return { at, access, filter }
}
