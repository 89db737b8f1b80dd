import { alarmIdOf, type BridgeStatus } from '../../bridge/status.js'
import type { Broker } from '../../broker/broker.js'
import type { Slices } from '../../pacing/slices.js'
import { isoTime } from '../../text/phrases.js'
import type { CertificateSummary } from '../../transport/certificate-files.js'
import type { History } from '../history/history.js'
import type { Alarm } from '../monitoring/alarms.js'
import { DEAD_LETTERS_ALARM } from '../monitoring/dead-letter-alarms.js'
import { checkConnections } from './connections.js'
import { checkDeadLetters } from './dead-letters.js'
import { type Examination, type Finding, Findings } from './findings.js'
import { checkMessages } from './messages.js'
import { checkSessions } from './sessions.js'
import { checkNearMisses, checkRetained } from './topics.js'

/** What last happened longer ago than this is taken to be over. */
const LOOK_BACK_MS = 15 * 60_000
const DAY_MS = 86_400_000
const RENEW_DAYS = 14

interface Examined {
  broker: Broker
  listeners: { certificate(): CertificateSummary | undefined }
  bridges: { list(): BridgeStatus[] }
  monitor: { alarms: { list(): Alarm[] } }
}

/** What is wrong, worst first. It works in slices, between which the broker goes on. */
export async function diagnose(
  hub: Examined,
  history: History,
  slices: Slices,
  back = LOOK_BACK_MS,
): Promise<Finding[]> {
  const { broker } = hub
  const since = await broker.turn.run(() => broker.turn.wall - back)
  const exam: Examination = { broker, history, since, slices, findings: new Findings() }
  for (const check of [
    checkConnections,
    checkMessages,
    checkSessions,
    checkDeadLetters,
    checkRetained,
    checkNearMisses,
  ])
    await check(exam)
  checkCertificate(exam, hub.listeners.certificate())
  checkAlarms(exam, hub)
  return exam.findings.list()
}

function checkAlarms({ findings }: Examination, { monitor, bridges }: Examined): void {
  const down = bridges.list().filter(({ state }) => state === 'down')
  for (const { name, url, since, problem, backlog } of down) {
    findings.add('bridge-down', { firstAt: Date.parse(since) }, () => ({
      summary: `Bridge ${name} is down: ${problem}`,
      evidence: [`other broker: ${url}`, `messages waiting to cross: ${backlog}`],
      fix: "Check the other broker, and the bridge's url, certificate and credentials. It keeps trying by itself.",
    }))
  }
  for (const { id, severity, title, summary, fix = 'See `hubctl alarms`.', since } of monitor.alarms.list()) {
    if (id === DEAD_LETTERS_ALARM || down.some(({ name }) => alarmIdOf(name) === id)) continue
    const word = () => ({ summary: title, evidence: [summary, `alarm: ${id}`], fix })
    findings.add(severity === 'critical' ? 'critical-alarm' : 'alarm', { firstAt: Date.parse(since) }, word)
  }
}

function checkCertificate({ broker, findings }: Examination, certificate: CertificateSummary | undefined): void {
  if (certificate === undefined) return
  const { file, subject, expires } = certificate
  const days = Math.ceil((expires - broker.turn.wall) / DAY_MS)
  if (days > RENEW_DAYS) return
  const word = () => ({
    summary: `The broker's certificate ${days > 0 ? `expires within ${days === 1 ? 'a day' : `${days} days`}` : 'has expired'}`,
    evidence: [`${file} (${subject})`, `valid until ${isoTime(expires)}`],
    fix: 'Renew it, then run `hubctl reload`.',
  })
  findings.add('certificate', {}, word, Number.POSITIVE_INFINITY)
}
