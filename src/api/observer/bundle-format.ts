import type { SourceInfo } from '../../observe/source/event-source.js'
import { UserError } from '../../text/user-error.js'

// A bundle is gzipped JSON lines: a header, the state, the `context` and `summary` lines, and then a trace's own lines.

export const BUNDLE_FORMAT = 1

export interface BundleHeader {
  type: 'bundle'
  format: number
  /** Of the hubctl that wrote it. */
  version: string
  source: SourceInfo
  /** ISO 8601: the time that it covers. */
  since: string
  until: string
  payloads: boolean
}

/** A batch of `payloads.context` or `trace.summary`. It is wrapped, so that a reader of traces passes over it. */
export interface BundleBatch {
  type: 'context' | 'summary'
  lines: object[]
}

export function checkBundleFormat({ format }: { format?: unknown }): void {
  if (format === BUNDLE_FORMAT) return
  throw new UserError(
    `The bundle has format ${format}, and this hubctl reads format ${BUNDLE_FORMAT}`,
    'Upgrade hubctl.',
  )
}
