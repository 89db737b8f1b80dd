import type { Broker } from '../../broker/index.js'
import type { Slices } from '../../pacing/slices.js'
import { isoTime } from '../../text/phrases.js'
import type { CertificateSummary } from '../../transport/tls/certificate-files.js'
import type { EventHistory } from '../history/history.js'
import { type Alarm, bridgeAlarmId } from '../monitoring/alarms.js'
import { DEAD_LETTERS_ALARM } from '../monitoring/dead-letter-alarms.js'
import { checkConnections } from './connections.js'
import { checkDeadLetters } from './dead-letters.js'
import { type CheckContext, type Finding, Findings } from './findings.js'
import { checkMessages } from './messages.js'
import { checkSessions } from './sessions.js'
import { checkNearMisses, checkRetained } from './topics.js'

/** A problem that last happened longer ago than this counts as resolved. */
const LOOK_BACK_MS = 15 * 60_000
const DAY_MS = 86_400_000
const RENEW_DAYS = 14

interface DoctorSources {
  broker: Broker
  listeners: { certificate(): CertificateSummary | undefined }
  bridges: { list(): { name: string; state: string; url?: string; since: string; problem?: string; backlog: number }[] }
  monitor: { alarms: { list(): Alarm[] } }
}

/** Runs every check and returns the findings, worst first. It works in slices, so the broker keeps serving. */
export async function diagnose(
  sources: DoctorSources,
  history: EventHistory,
  slices: Slices,
  lookBackMs = LOOK_BACK_MS,
): Promise<Finding[]> {
  const { broker } = sources
  const since = await broker.turn.run(() => broker.turn.wall - lookBackMs)
  const context: CheckContext = { broker, history, since, slices, findings: new Findings() }
  for (const check of [
    checkConnections,
    checkMessages,
    checkSessions,
    checkDeadLetters,
    checkRetained,
    checkNearMisses,
  ])
    await check(context)
  checkCertificate(context, sources.listeners.certificate())
  checkAlarms(context, sources)
  return context.findings.list()
}

function checkAlarms({ findings }: CheckContext, { monitor, bridges }: DoctorSources): void {
  const down = bridges.list().filter(({ state }) => state === 'down')
  for (const { name, url, since, problem, backlog } of down) {
    findings.add('bridge-down', { firstAt: Date.parse(since) }, () => ({
      summary: `Bridge ${name} is down: ${problem}`,
      evidence: [`other broker: ${url}`, `messages waiting to be forwarded: ${backlog}`],
      fix: "Check the other broker, and the bridge's url, certificate and credentials. It keeps trying by itself.",
    }))
  }
  for (const { id, severity, title, summary, fix = 'See `hubctl alarms`.', since } of monitor.alarms.list()) {
    if (id === DEAD_LETTERS_ALARM || down.some(({ name }) => bridgeAlarmId(name) === id)) continue
    const describe = () => ({ summary: title, evidence: [summary, `alarm: ${id}`], fix })
    findings.add(severity === 'critical' ? 'critical-alarm' : 'alarm', { firstAt: Date.parse(since) }, describe)
  }
}

function checkCertificate({ broker, findings }: CheckContext, certificate: CertificateSummary | undefined): void {
  if (certificate === undefined) return
  const { file, subject, expires } = certificate
  const days = Math.ceil((expires - broker.turn.wall) / DAY_MS)
  if (days > RENEW_DAYS) return
  const describe = () => ({
    summary: `The broker's certificate ${days > 0 ? `expires within ${days === 1 ? 'a day' : `${days} days`}` : 'has expired'}`,
    evidence: [`${file} (${subject})`, `valid until ${isoTime(expires)}`],
    fix: 'Renew it, then run `hubctl reload`.',
  })
  findings.add('certificate', {}, describe, Number.POSITIVE_INFINITY)
}
