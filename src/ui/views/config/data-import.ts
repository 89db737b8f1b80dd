import { printable } from '../../../text/printable.js'
import { formatAge, formatCount, plural } from '../../layout/format.js'
import type { CarriedData } from '../../tasks/mosquitto/carry-data.js'

export function renderDataImport({
  file,
  dir,
  savedAt,
  sessions,
  subscriptions,
  queued,
  retained,
  expired,
}: CarriedData): string {
  const counts = `${plural(sessions, 'session')}, ${plural(subscriptions, 'subscription')}, ${formatCount(queued)} queued and ${plural(retained, 'retained message')}`
  const source = printable(`from ${file}, which Mosquitto saved ${formatAge(savedAt)}`)
  return `Wrote ${printable(dir)}: ${counts}\n  ${source}${expired > 0 ? `; ${formatCount(expired)} had expired` : ''}`
}
