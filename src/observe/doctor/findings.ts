import type { Slices } from '../../pacing/slices.js'
import { andMore, isoTime } from '../../text/phrases.js'
import type { HistoryEntry } from './bounded-history.js'
import type { EventDigest } from './digest.js'
import type { Present } from './present.js'

/** Worst first. */
const SEVERITIES = {
  'node-silent': 'critical',
  'broker-stopped': 'critical',
  'critical-alarm': 'critical',
  dropping: 'critical',
  loop: 'critical',
  'bridge-down': 'critical',
  'limit-reached': 'critical',
  'broker-unreachable': 'critical',
  'config-drift': 'problem',
  'nats-unsafe': 'problem',
  'dead-letters': 'problem',
  'bridge-stopped': 'problem',
  'unclean-restart': 'problem',
  'mass-disconnect': 'problem',
  'duplicate-client-id': 'problem',
  stalled: 'problem',
  certificate: 'problem',
  'login-refused': 'problem',
  'wrong-transport': 'problem',
  'proxy-header': 'problem',
  'denied-publish': 'problem',
  'not-delivered': 'problem',
  'denied-subscribe': 'problem',
  'closed-by-broker': 'problem',
  'oversize-packet': 'problem',
  'malformed-packet': 'problem',
  'session-not-kept': 'problem',
  'sparkplug-no-birth': 'problem',
  'sparkplug-will': 'problem',
  'sparkplug-retained': 'problem',
  'sparkplug-rebirths': 'problem',
  alarm: 'warning',
  'sparkplug-sequence': 'warning',
  'went-silent': 'warning',
  'payload-changed': 'warning',
  backlog: 'warning',
  banned: 'warning',
  'keepalive-timeout': 'warning',
  'near-miss': 'warning',
  'retained-command': 'warning',
  'stale-will': 'warning',
} as const

/** Unless doctor is asked about a longer time, a problem that last happened before this counts as resolved. */
export const LOOK_BACK_MS = 15 * 60_000
const MAX_FINDINGS_PER_CODE = 10
const MAX_NAMED = 5

export type FindingCode = keyof typeof SEVERITIES

export interface Finding {
  code: FindingCode
  severity: (typeof SEVERITIES)[FindingCode]
  summary: string
  /** The clients, topics and numbers involved, one fact per line. */
  evidence: string[]
  fix: string
  /** How often it happened, and the first and last time in ISO 8601. An ongoing condition has only `since`. */
  count?: number
  since?: string
  last?: string
  /** How many less important findings with this code were left out. */
  more?: number
  /** With `--cluster`: the nodes that reported it. */
  nodes?: string[]
}

export const FINDING_CODES = Object.keys(SEVERITIES) as FindingCode[]

export const worstFirst = (one: Finding, other: Finding): number =>
  FINDING_CODES.indexOf(one.code) - FINDING_CODES.indexOf(other.code)

export type FindingText = Pick<Finding, 'summary' | 'fix'> & { evidence: (string | false | undefined)[] }

/** What the checks read, and where they add their findings. */
export interface CheckContext {
  present: Present
  history: EventDigest
  /** Wall-clock time. Earlier events are ignored. */
  since: number
  slices: Slices
  findings: Findings
}

/** History entries about one subject. `facts` come from the latest entry. */
export interface EntryGroup<Facts> extends Pick<HistoryEntry<Facts>, 'facts' | 'count' | 'firstAt' | 'lastAt'> {
  entries: HistoryEntry<Facts>[]
}

type Occurrence = Partial<Pick<EntryGroup<unknown>, 'count' | 'firstAt' | 'lastAt'>>

const iso = (at: number | undefined): string | undefined => (at === undefined ? undefined : isoTime(at))

/** Keeps the findings of each code with the highest weight, and builds the text only for those. */
export class Findings {
  private readonly byCode = new Map<FindingCode, { total: number; kept: { weight: number; finding: Finding }[] }>()

  add(
    code: FindingCode,
    { count, firstAt, lastAt }: Occurrence,
    describe: () => FindingText,
    weight = count ?? 0,
  ): void {
    const group = this.byCode.get(code) ?? { total: 0, kept: [] }
    this.byCode.set(code, group)
    if (++group.total > MAX_FINDINGS_PER_CODE && weight <= group.kept[MAX_FINDINGS_PER_CODE - 1].weight) return
    const { summary, evidence, fix } = describe()
    const facts = evidence.filter((line) => typeof line === 'string')
    const times = { count, since: iso(firstAt), last: iso(lastAt) }
    group.kept.push({ weight, finding: { code, severity: SEVERITIES[code], summary, evidence: facts, fix, ...times } })
    group.kept = group.kept.sort((one, other) => other.weight - one.weight).slice(0, MAX_FINDINGS_PER_CODE)
  }

  list(): Finding[] {
    return FINDING_CODES.flatMap((code) => {
      const { total = 0, kept = [] } = this.byCode.get(code) ?? {}
      const more = total - kept.length
      return kept.map(({ finding }, index) => (more > 0 && index === kept.length - 1 ? { ...finding, more } : finding))
    })
  }
}

/** Groups history entries by subject. Entries without a subject are left out. */
export async function groupEntries<Facts>(
  entries: HistoryEntry<Facts>[],
  slices: Slices,
  subjectOf: (facts: Facts, entry: HistoryEntry<Facts>) => string | false | undefined,
): Promise<EntryGroup<Facts>[]> {
  const groups = new Map<string, EntryGroup<Facts>>()
  await slices.each(entries, (entry) => {
    const { facts, count, firstAt, lastAt } = entry
    const subject = subjectOf(facts, entry)
    if (typeof subject !== 'string') return
    const known = groups.get(subject) ?? { facts, count: 0, firstAt, lastAt, entries: [] }
    groups.set(subject, known)
    known.entries.push(entry)
    known.count += count
    known.firstAt = Math.min(known.firstAt, firstAt)
    if (lastAt >= known.lastAt) Object.assign(known, { facts, lastAt })
  })
  return [...groups.values()]
}

/** Such as "clients: a, b and 3 more". Undefined if there are no values. */
export function listed(one: string, values: (string | undefined)[], many = `${one}s`): string | undefined {
  const distinct = [...new Set(values)].filter((value): value is string => Boolean(value))
  if (distinct.length === 0) return undefined
  return `${distinct.length === 1 ? one : many}: ${andMore(distinct.slice(0, MAX_NAMED), distinct.length)}`
}

/** Quotes text from a client as one shell word, for a command that the user may paste. */
export const shellWord = (text: string): string =>
  /^\w[\w./:@-]*$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`
