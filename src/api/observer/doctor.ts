import { type DoctorReport, diagnose } from '../../observe/doctor/doctor.js'
import { Findings, LOOK_BACK_MS, worstFirst } from '../../observe/doctor/findings.js'
import { Coverage, gapOf } from '../../observe/source/coverage.js'
import { Slices } from '../../pacing/slices.js'
import type { Observed } from './observed.js'

/** Without `since`, a recording is examined whole, and a source that runs for its last minutes. */
export async function diagnoseObserved(
  observed: Observed,
  since: number | undefined,
  signal: AbortSignal,
): Promise<DoctorReport> {
  const { endsAt, source } = observed
  const saved = observed.saved?.report
  if (saved !== undefined && since === undefined) return saved
  const findings = new Findings()
  // A proxy takes a moment here to judge the latest messages, so the time is read afterwards.
  await observed.check?.(findings)
  const now = endsAt ?? Date.now()
  const picture = await observed.picture()
  const from = since ?? (endsAt === undefined ? now - LOOK_BACK_MS : (observed.startsAt ?? 0))
  const report = await diagnose(observed, picture.present(now), from, new Slices(signal), findings)
  const afterEnd = source.info.kind === 'file' || source.info.blindSpots.includes('other-clients') ? 'ended' : 'down'
  const coverage = new Coverage()
  for (const gap of report.gaps) if (gap.time <= gap.until) coverage.add(gap)
  for (const gap of picture.coverage.list()) if (gap.reason === 'topics-limit') coverage.add(gap)
  if (endsAt !== undefined && since !== undefined)
    coverage.add(gapOf(source.info.name, afterEnd, Math.max(since, endsAt), Math.max(Date.now(), endsAt)))
  // A lasting condition, such as a long queue, was seen inside the broker and cannot be found again.
  const found = new Set(report.findings.map(({ code }) => code))
  const lasting = saved?.findings.filter(({ code, last }) => last === undefined && !found.has(code)) ?? []
  return { ...report, gaps: coverage.list(), findings: [...report.findings, ...lasting].sort(worstFirst) }
}
