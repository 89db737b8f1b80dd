import { type DoctorReport, diagnose, LOOK_BACK_MS } from '../../observe/doctor/doctor.js'
import { Findings, worstFirst } from '../../observe/doctor/findings.js'
import { Slices } from '../../pacing/slices.js'
import type { Observed } from './observed.js'

/** Without `since`, a file is examined whole, and anything else for its last minutes. */
export async function diagnoseObserved(
  observed: Observed,
  since: number | undefined,
  signal: AbortSignal,
): Promise<DoctorReport> {
  const saved = observed.saved?.report
  if (saved !== undefined && since === undefined) return saved
  const findings = new Findings()
  await observed.check?.(findings)
  const now = observed.endsAt ?? Date.now()
  const from = since ?? (observed.source.info.kind === 'file' ? 0 : now - LOOK_BACK_MS)
  const present = (await observed.picture(from)).present(now)
  const report = await diagnose(observed, present, from, new Slices(signal), findings)
  // A lasting condition, such as a long queue, was seen inside the broker and cannot be found again.
  const found = new Set(report.findings.map(({ code }) => code))
  const lasting = saved?.findings.filter(({ code, last }) => last === undefined && !found.has(code)) ?? []
  return { ...report, findings: [...report.findings, ...lasting].sort(worstFirst) }
}
