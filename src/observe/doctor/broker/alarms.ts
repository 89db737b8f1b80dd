import { isoTime } from '../../../text/phrases.js'
import type { CertificateSummary } from '../../../transport/tls/certificate-files.js'
import { bridgeAlarmId } from '../../monitoring/alarms.js'
import { DEAD_LETTERS_ALARM } from '../../monitoring/dead-letter-alarms.js'
import { shellWord } from '../findings.js'
import type { BrokerCheckContext, DoctorSources } from './context.js'

const DAY_MS = 86_400_000
const RENEW_DAYS = 14

export function checkAlarms({ findings }: BrokerCheckContext, { monitor, bridges }: DoctorSources): void {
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

/** A stopped bridge raises no alarm, because an operator stopped it, but starting it again is easily forgotten. */
export function checkStoppedBridges({ findings }: BrokerCheckContext, { bridges }: DoctorSources): void {
  for (const { name, state, since, backlog } of bridges.list()) {
    if (state !== 'stopped' || backlog === 0) continue
    findings.add('bridge-stopped', { firstAt: Date.parse(since) }, () => ({
      summary: `Bridge ${name} was stopped, and messages wait for it`,
      evidence: [`messages waiting to be forwarded: ${backlog}`],
      fix: `Run \`hubctl bridges start ${shellWord(name)}\`.`,
    }))
  }
}

export function checkCertificate(
  { broker, findings }: BrokerCheckContext,
  certificate: CertificateSummary | undefined,
): void {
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
