import { type Finding, worstFirst } from '../../observe/doctor/findings.js'
import type { Alarm, Sample } from '../../observe/monitoring/monitor.js'
import type { OnNode } from '../listing.js'
import type { NodeAnswers } from './nodes.js'

// Merges the answers of all nodes into one for the cluster.

export interface AlarmsResult {
  active: (Alarm & OnNode)[]
  cleared: (Alarm & OnNode)[]
  unanswered?: string[]
}

export function withNodes<Answer, Item>(
  { answers }: NodeAnswers<Answer>,
  itemsOf: (answer: Answer) => Item[],
): (Item & OnNode)[] {
  return answers.flatMap(({ node, answer }) => itemsOf(answer).map((item) => ({ ...item, node: node.name })))
}

/** Adds up those fields of the objects. */
export function totals<Key extends string>(parts: Record<NoInfer<Key>, number>[], ...keys: Key[]): Record<Key, number> {
  const sums = keys.map((key) => [key, Math.round(10 * parts.reduce((sum, part) => sum + part[key], 0)) / 10])
  return Object.fromEntries(sums)
}

export const joinAlarms = (results: NodeAnswers<AlarmsResult>): AlarmsResult => ({
  active: withNodes(results, ({ active }) => active),
  cleared: withNodes(results, ({ cleared }) => cleared),
  unanswered: results.unanswered,
})

/** Samples are paired from the newest back, since the nodes' clocks may differ. */
export function joinHistories({ answers }: NodeAnswers<Sample[]>): Sample[] {
  const [longest = []] = answers.map(({ answer }) => answer).sort((one, other) => other.length - one.length)
  return longest.map(({ at }, index) => {
    const parts = answers.flatMap(({ answer }) => answer.at(index - longest.length) ?? [])
    const sums = totals(parts, 'received', 'sent', 'dropped', 'bytesReceived', 'bytesSent', 'clients', 'cpuPercent')
    return { at, ...sums, lagMs: Math.max(...parts.map(({ lagMs }) => lagMs)) }
  })
}

/** A finding that several nodes report, such as a retained command, is listed once. */
export function joinFindings({ answers, unanswered }: NodeAnswers<{ findings: Finding[] }>): Finding[] {
  const found = new Map<string, Finding>()
  for (const { node, answer } of answers) {
    for (const finding of answer.findings) {
      const known = found.get(finding.summary) ?? finding
      const count = known !== finding && finding.count ? (known.count ?? 0) + finding.count : known.count
      found.set(finding.summary, { ...known, count, nodes: [...(known.nodes ?? []), node.name] })
    }
  }
  const silent = unanswered.map(
    (name): Finding => ({
      code: 'node-silent',
      severity: 'critical',
      summary: `Node ${name} does not answer, so it was not examined`,
      evidence: [],
      fix: 'See `hubctl cluster status`, and the log of that node.',
    }),
  )
  return [...found.values(), ...silent].sort(worstFirst)
}
