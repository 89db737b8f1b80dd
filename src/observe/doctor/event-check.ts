import type { PayloadContext } from '../payloads/payload-context.js'
import type { SourceInfo, SummaryLine, TimeRange } from '../source/event-source.js'
import type { Gap } from '../trace/lines.js'
import type { Findings } from './findings.js'

/** What doctor was asked, and of which source. */
export interface Question extends TimeRange {
  source: SourceInfo
  /** How many are connected at the end. */
  clients: number
  payloads: PayloadContext
}

/** A check that reads events, whatever their source. One is made for each run of doctor. */
export interface EventCheck {
  /**
   * Set by a check that must see messages: the topic filters that it needs, or none for all. It is then given a trace
   * of the newest such messages, along with the client events. Any other check is given the source's summary.
   */
  readonly filters?: string[]
  /** Called for each line, oldest first. `at` is its time. What the check keeps must be bounded. */
  take(line: SummaryLine, at: number): void
  /** `gaps` are what the check was not shown. It must not take them for silence. */
  report(findings: Findings, gaps: Gap[]): void | Promise<void>
}

export type EventCheckFactory = (question: Question) => EventCheck
