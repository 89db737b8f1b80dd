import type { Broker } from '../../broker/broker.js'
import type { Slices } from '../../pacing/slices.js'
import { andMore, isoTime } from '../../text/phrases.js'
import type { History } from '../history/history.js'
import type { Note } from '../history/shelf.js'

/** Worst first. */
const SEVERITIES = {
  'node-silent': 'critical',
  'critical-alarm': 'critical',
  dropping: 'critical',
  loop: 'critical',
  'bridge-down': 'critical',
  'limit-reached': 'critical',
  'config-drift': 'problem',
  'nats-unsafe': 'problem',
  'dead-letters': 'problem',
  'duplicate-client-id': 'problem',
  stalled: 'problem',
  certificate: 'problem',
  'login-refused': 'problem',
  'wrong-transport': 'problem',
  'denied-publish': 'problem',
  'denied-subscribe': 'problem',
  'oversize-packet': 'problem',
  'malformed-packet': 'problem',
  'session-not-kept': 'problem',
  alarm: 'warning',
  backlog: 'warning',
  'keepalive-timeout': 'warning',
  'near-miss': 'warning',
  'retained-command': 'warning',
  'stale-will': 'warning',
} as const

const FINDINGS_A_CODE = 10
const NAMED = 5

export type FindingCode = keyof typeof SEVERITIES

export interface Finding {
  code: FindingCode
  severity: (typeof SEVERITIES)[FindingCode]
  summary: string
  /** Who and what, a fact a line. */
  evidence: string[]
  fix: string
  /** How often it happened, and the first and last time, in ISO 8601. A lasting state has only `since`. */
  count?: number
  since?: string
  last?: string
  /** How many lesser findings with this code were left out. */
  more?: number
  /** When the whole cluster was examined: those that found it. */
  nodes?: string[]
}

const CODES = Object.keys(SEVERITIES) as FindingCode[]

export const worstFirst = (one: Finding, other: Finding): number => CODES.indexOf(one.code) - CODES.indexOf(other.code)

export type Wording = Pick<Finding, 'summary' | 'fix'> & { evidence: (string | false | undefined)[] }

/** What the checks look at, and where they put what they find. */
export interface Examination {
  broker: Broker
  history: History
  /** On the wall clock: what happened before this is over. */
  since: number
  slices: Slices
  findings: Findings
}

/** Notes that tell of one thing. `facts` are the latest. */
export interface Case<Facts> extends Pick<Note<Facts>, 'facts' | 'count' | 'firstAt' | 'lastAt'> {
  notes: Note<Facts>[]
}

type When = Partial<Pick<Case<unknown>, 'count' | 'firstAt' | 'lastAt'>>

const iso = (at: number | undefined): string | undefined => (at === undefined ? undefined : isoTime(at))

/** Keeps the weightiest few of each code, and words only those. */
export class Findings {
  private readonly byCode = new Map<FindingCode, { total: number; kept: { weight: number; finding: Finding }[] }>()

  add(code: FindingCode, { count, firstAt, lastAt }: When, word: () => Wording, weight = count ?? 0): void {
    const group = this.byCode.get(code) ?? { total: 0, kept: [] }
    this.byCode.set(code, group)
    if (++group.total > FINDINGS_A_CODE && weight <= group.kept[FINDINGS_A_CODE - 1].weight) return
    const { summary, evidence, fix } = word()
    const facts = evidence.filter((line) => typeof line === 'string')
    const times = { count, since: iso(firstAt), last: iso(lastAt) }
    group.kept.push({ weight, finding: { code, severity: SEVERITIES[code], summary, evidence: facts, fix, ...times } })
    group.kept = group.kept.sort((one, other) => other.weight - one.weight).slice(0, FINDINGS_A_CODE)
  }

  list(): Finding[] {
    return CODES.flatMap((code) => {
      const { total = 0, kept = [] } = this.byCode.get(code) ?? {}
      const more = total - kept.length
      return kept.map(({ finding }, index) => (more > 0 && index === kept.length - 1 ? { ...finding, more } : finding))
    })
  }
}

/** Gathers notes by subject. Those with none are left out. */
export async function casesOf<Facts>(
  notes: Note<Facts>[],
  slices: Slices,
  subjectOf: (facts: Facts, note: Note<Facts>) => string | false | undefined,
): Promise<Case<Facts>[]> {
  const cases = new Map<string, Case<Facts>>()
  await slices.each(notes, (note) => {
    const { facts, count, firstAt, lastAt } = note
    const subject = subjectOf(facts, note)
    if (typeof subject !== 'string') return
    const known = cases.get(subject) ?? { facts, count: 0, firstAt, lastAt, notes: [] }
    cases.set(subject, known)
    known.notes.push(note)
    known.count += count
    known.firstAt = Math.min(known.firstAt, firstAt)
    if (lastAt >= known.lastAt) Object.assign(known, { facts, lastAt })
  })
  return [...cases.values()]
}

/** Such as "clients: a, b and 3 more". Nothing, if there are no values. */
export function listed(one: string, values: (string | undefined)[], many = `${one}s`): string | undefined {
  const distinct = [...new Set(values)].filter((value): value is string => Boolean(value))
  if (distinct.length === 0) return undefined
  return `${distinct.length === 1 ? one : many}: ${andMore(distinct.slice(0, NAMED), distinct.length)}`
}

/** A client's text as one word of a command that the user may paste into a shell. */
export const shellWord = (text: string): string =>
  /^\w[\w./:@-]*$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`
