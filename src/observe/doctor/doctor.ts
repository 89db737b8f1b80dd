import type { Slices } from '../../pacing/slices.js'
import type { PayloadContext } from '../payloads/payload-context.js'
import { Coverage, gapOf } from '../source/coverage.js'
import type { BlindSpot, EventSource } from '../source/event-source.js'
import type { Gap } from '../trace/lines.js'
import { checkConnections } from './connections.js'
import { EventDigest } from './digest.js'
import type { Question } from './event-check.js'
import { EVENT_CHECKS } from './event-checks.js'
import { type Finding, Findings } from './findings.js'
import { checkMessages } from './messages.js'
import { forAnotherBroker } from './other-brokers.js'
import type { Present } from './present.js'
import { checkProxied } from './proxied.js'
import { checkSessions } from './sessions.js'
import { checkNearMisses, checkRetained } from './topics.js'

export interface DoctorReport {
  /** Worst first. */
  findings: Finding[]
  /** What could not be examined: one gap for each reason, from the first such time to the last. */
  gaps: Gap[]
  blindSpots: readonly BlindSpot[]
}

/** Runs every check on a source's events since that time. It works in slices, so a broker keeps serving. */
export async function diagnose(
  { source, payloads }: { source: EventSource; payloads: PayloadContext },
  present: Present,
  since: number,
  slices: Slices,
  findings = new Findings(),
): Promise<DoctorReport> {
  const range = { since, until: present.now }
  const question: Question = { ...range, source: source.info, clients: present.clients }
  const history = new EventDigest()
  const checks = EVENT_CHECKS.map((make) => make(question))
  const coverage = new Coverage()
  for await (const lines of source.summary(range, slices.signal)) {
    await slices.each(lines, (line) => {
      if (!('time' in line)) return
      const at = Date.parse(line.time)
      if (line.type === 'gap') coverage.add(line)
      history.take(line, at)
      for (const check of checks) check.take(line, at)
    })
  }
  for (const check of [checkConnections, checkMessages, checkProxied, checkSessions, checkRetained, checkNearMisses])
    await check({ present, history, since, slices, findings })
  for (const check of checks) await check.report(findings, coverage.list())
  const { checkHabits } = await import('./payloads/habits.js')
  const { checkSparkplug } = await import('./payloads/sparkplug.js')
  for (const check of [checkSparkplug, checkHabits])
    await check({ source, payloads, present, range, slices, findings, missed: (gap) => coverage.include(gap) })
  const { blindSpots, name } = source.info
  if (history.overflowed) coverage.add(gapOf(name, 'too-many', since, present.now))
  const found = findings.list()
  return {
    findings: blindSpots.includes('permits') ? found.map(forAnotherBroker) : found,
    gaps: coverage.list(),
    blindSpots,
  }
}
