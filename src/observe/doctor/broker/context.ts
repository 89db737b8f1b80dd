import type { Broker } from '../../../broker/index.js'
import type { Slices } from '../../../pacing/slices.js'
import type { CertificateSummary } from '../../../transport/tls/certificate-files.js'
import type { Alarm } from '../../monitoring/alarms.js'
import type { PayloadContext } from '../../payloads/payload-context.js'
import type { Findings } from '../findings.js'

export interface DoctorSources {
  broker: Broker
  payloads: PayloadContext
  listeners: { certificate(): CertificateSummary | undefined }
  bridges: { list(): { name: string; state: string; url?: string; since: string; problem?: string; backlog: number }[] }
  monitor: { alarms: { list(): Alarm[] } }
}

/** For the checks that look inside a running broker. */
export interface BrokerCheckContext {
  broker: Broker
  slices: Slices
  findings: Findings
}
