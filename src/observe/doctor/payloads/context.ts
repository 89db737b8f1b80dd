import type { Slices } from '../../../pacing/slices.js'
import type { PayloadContext } from '../../payloads/payload-context.js'
import type { EventSource, TimeRange } from '../../source/event-source.js'
import type { Gap } from '../../trace/lines.js'
import type { Findings } from '../findings.js'
import type { Present } from '../present.js'

/** What the checks of payloads are handed. They read the messages that they need from the source. */
export interface PayloadCheckContext {
  source: EventSource
  payloads: PayloadContext
  present: Present
  /** The time that doctor was asked about. */
  range: TimeRange
  slices: Slices
  findings: Findings
  /** For what a check could not examine. */
  missed(gap: Gap): void
}
