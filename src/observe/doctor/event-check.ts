import type { SourceInfo, SummaryLine, TimeRange } from '../source/event-source.js'
import type { Gap } from '../trace/lines.js'
import type { Findings } from './findings.js'

/** What doctor was asked, and of which source. */
export interface Question extends TimeRange {
  source: SourceInfo
  /** How many are connected at the end. */
  clients: number
}

/** A check that reads a source's summary of events. One is made for each run of doctor. */
export interface EventCheck {
  /** Called for each line, oldest first. `at` is its time. What the check keeps must be bounded. */
  take(line: SummaryLine, at: number): void
  /** `gaps` are what the check was not shown. It must not take them for silence. */
  report(findings: Findings, gaps: Gap[]): void | Promise<void>
}

export type EventCheckFactory = (question: Question) => EventCheck
