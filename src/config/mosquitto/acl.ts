import { unbound } from '../../auth/rule-index.js'
import { filterFault, overlaps } from '../../topics/filter.js'
import type { Diagnostic } from '../diagnostic.js'
import { type Line, notCarried, readLines, splitWord, unreadable } from './lines.js'

const ACCESSES = ['read', 'write', 'readwrite', 'deny']
/** Text that is literal to Mosquitto, and that a hubctl config would expand. */
const SPECIAL_HERE = /%[cu]|\{\{/

interface Entry {
  at: Line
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
  private readonly topics = new Map<string | undefined, Entry[]>([[undefined, []]])
  private readonly patterns: Entry[] = []
  private readonly reported = new Set<Entry>()
  /** Where each user is first named. */
  readonly users = new Map<string, Line>()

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
    // Mosquitto gives no pattern to a name that holds a wildcard.
    const patterns = /[+#]/.test(username ?? '') ? [] : this.patterns
    for (const entry of [...(this.topics.get(username) ?? []), ...patterns]) {
      const filter = this.translate(entry, username)
      if (filter !== undefined) filters.get(entry.access)?.push(filter)
    }
    const having = (...accesses: string[]): string[] => [...new Set(accesses.flatMap((one) => filters.get(one) ?? []))]
    return (['pub', 'sub'] as const).flatMap((action) => {
      const permit = having(action === 'pub' ? 'write' : 'read', 'readwrite')
      const deny = having('deny').filter((one) => permit.some((other) => overlaps(unbound(one), unbound(other))))
      return permit.length === 0 ? [] : { action, permit, ...(deny.length > 0 && { deny }) }
    })
  }

  /** A level that cannot be said here loses a permit, and widens a deny. */
  private translate(entry: Entry, username: string | undefined): string | undefined {
    const { pattern, access } = entry
    const written = pattern && this.idIsName ? entry.filter.replaceAll('%c', '%u') : entry.filter
    if (pattern && username === undefined && written.includes('%u')) return undefined
    let exact = true
    const levels = written.split('/').flatMap((level) => {
      if (pattern && level === '%c') return level
      return (pattern ? level.replaceAll('%u', () => username ?? '') : level).split('/').map((part) => {
        exact &&= !SPECIAL_HERE.test(part)
        return SPECIAL_HERE.test(part) ? '+' : part
      })
    })
    const filter = levels.join('/')
    // Mosquitto checks a shared subscription's messages by their own topics, as hubctl does.
    if (/^\$(share|queue|local)\//.test(filter) || filterFault(filter))
      return this.report(entry, 'it can match no topic')
    if (exact) return filter
    if (access !== 'deny') return this.report(entry, 'only a pattern may hold %c, and only as a whole level')
    this.report(entry, `it denies all of ${filter} now`)
    return filter
  }

  private report(entry: Entry, why: string): undefined {
    if (!this.reported.has(entry))
      this.findings.push(notCarried(entry.at, `${entry.filter} is not carried over: ${why}`))
    this.reported.add(entry)
  }
}

function entryOf(at: Line, text: string, pattern: boolean): Entry {
  const [first, rest] = splitWord(text)
  const [access, filter] = rest === '' ? ['readwrite', text] : [first, rest]
  if (!ACCESSES.includes(access)) throw unreadable(at, `the access must be one of ${ACCESSES.join(', ')}`)
  const fault = filterFault(filter)
  if (fault) throw unreadable(at, `the filter ${fault}`)
  return { at, access, filter, pattern }
}
