import type { PublishTotals } from '../../client/bulk-publisher.js'
import { explainReason } from '../../client/refusals.js'
import { Reason } from '../../mqtt/reasons.js'
import { UserError } from '../../text/user-error.js'
import { plural } from '../layout/format.js'
import { gapCause } from '../trace/coverage-text.js'
import type { RecordingStats } from './recording.js'

const REFUSAL_FIXES: Record<number, string | undefined> = {
  [Reason.notAuthorized]:
    'Check --username and --client-id. If the broker is hubctl, `hubctl route-test TOPIC --user NAME` shows the permit that decides.',
  [Reason.quotaExceeded]: 'Try again later. If the broker is hubctl, `hubctl doctor` names the limit.',
}
const SKIPPED = {
  routes: 'made by routes (--include routes)',
  system: "of the broker's own (--include system)",
  denied: 'that had been denied (--include denied)',
  incomplete: 'whose payload was not recorded whole',
}

export function throwIfRefused({ firstRefusal, refused, published }: PublishTotals): void {
  if (firstRefusal === undefined) return
  const { label, reason } = firstRefusal
  const which =
    refused + published === 1 ? label : `${refused} of ${plural(refused + published, 'message')}, first ${label}`
  throw new UserError(`The broker refused ${which}: ${explainReason(reason)}`, REFUSAL_FIXES[reason])
}

export function recordingNotes({ skipped, missing, gaps, withProperties }: RecordingStats, v5: boolean): string[] {
  const kinds = (Object.keys(SKIPPED) as (keyof typeof SKIPPED)[]).filter((kind) => skipped[kind] > 0)
  const notes = kinds.map((kind) => `Left out ${plural(skipped[kind], 'message')} ${SKIPPED[kind]}.`)
  if (missing > 0) notes.push(`The recording has gaps: the trace had skipped ${plural(missing, 'event')}.`)
  if (gaps.length > 0) notes.push(`The recording has gaps: ${gaps.map((reason) => gapCause({ reason })).join('; ')}.`)
  if (withProperties > 0 && !v5) notes.push(`The properties of ${plural(withProperties, 'message')} need MQTT 5.0.`)
  return notes
}
