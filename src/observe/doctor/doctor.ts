import type { Slices } from '../../pacing/slices.js'
import type { PayloadContext } from '../payloads/payload-context.js'
import { Coverage, gapOf } from '../source/coverage.js'
import type { BlindSpot, EventSource, SummaryLine } from '../source/event-source.js'
import type { Gap } from '../trace/lines.js'
import { checkConnections } from './connections.js'
import { EventDigest } from './digest.js'
import type { EventCheck, Question } from './event-check.js'
import { EVENT_CHECKS } from './event-checks.js'
import { type Finding, Findings } from './findings.js'
import { checkMessages } from './messages.js'
import { forAnotherBroker } from './other-brokers.js'
import type { Present } from './present.js'
import { checkProxied } from './proxied.js'
import { checkSessions } from './sessions.js'
import { checkNearMisses, checkRetained } from './topics.js'

/** For each set of filters that checks ask for. It keeps doctor quick however much is recorded. */
const MAX_MESSAGES = 50_000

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
  const question: Question = { ...range, source: source.info, clients: present.clients, payloads }
  const history = new EventDigest()
  const checks = EVENT_CHECKS.map((make) => make(question))
  const coverage = new Coverage()

  async function run(group: EventCheck[], batches: AsyncIterable<SummaryLine[]>): Promise<void> {
    const gaps = new Coverage()
    for await (const lines of batches) {
      await slices.each(lines, (line) => {
        if (!('time' in line)) return
        const at = Date.parse(line.time)
        if (line.type === 'gap') gaps.add(line)
        for (const check of group) check.take(line, at)
      })
    }
    for (const check of group) await check.report(findings, gaps.list())
    for (const gap of gaps.list()) coverage.include(gap)
  }

  const digest: EventCheck = {
    take: (line, at) => history.take(line, at),
    async report() {
      const context = { present, history, since, slices, findings }
      for (const check of [
        checkConnections,
        checkMessages,
        checkProxied,
        checkSessions,
        checkRetained,
        checkNearMisses,
      ])
        await check(context)
    },
  }
  await run([digest, ...checks.filter(({ filters }) => !filters)], source.summary(range, slices.signal))
  for (const key of new Set(checks.flatMap(({ filters }) => (filters ? JSON.stringify(filters) : [])))) {
    const group = checks.filter(({ filters }) => JSON.stringify(filters) === key)
    await run(group, source.past({ ...range, filters: group[0].filters, limit: MAX_MESSAGES }, slices.signal))
  }
  const { blindSpots, name } = source.info
  if (history.overflowed) coverage.add(gapOf(name, 'too-many', since, present.now))
  const found = findings.list()
  return {
    findings: blindSpots.includes('permits') ? found.map(forAnotherBroker) : found,
    gaps: coverage.list(),
    blindSpots,
  }
}
