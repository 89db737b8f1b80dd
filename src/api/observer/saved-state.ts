import type { DoctorReport } from '../../observe/doctor/doctor.js'
import { Picture } from '../../observe/observer/picture.js'
import { withPort } from '../../text/phrases.js'
import type { ResultOf, StreamLineOf } from '../client/operation-types.js'
import type { ConnectionRow, SessionRow } from '../operations/sessions/rows.js'

export type ClientRow = SessionRow & Partial<ConnectionRow>

/** What a bundle holds besides the events: the answers of the broker at `time`. */
export interface SavedState {
  time: string
  status: ResultOf<'status'>
  report: DoctorReport
  history: ResultOf<'metrics.history'>
  listeners: ResultOf<'listeners.list'>
  bridges: ResultOf<'bridges.list'>
  runtime?: ResultOf<'status.runtime'>
  config?: unknown
  sessions: ClientRow[]
  subscriptions: StreamLineOf<'subscriptions.list'>[]
  topics: StreamLineOf<'topics.list'>[]
}

export function pictureOf({ time, sessions, subscriptions, topics }: SavedState): Picture {
  const picture = new Picture()
  const { clients } = picture
  const now = Date.parse(time)
  for (const { clientId, username, address, port = 0, connectedAt } of sessions) {
    if (connectedAt === undefined) clients.ensure(clientId, now)
    else clients.active({ clientId, username, address: withPort(address ?? '', port) }, Date.parse(connectedAt))
  }
  for (const { clientId, filter, qos } of subscriptions) clients.subscribe(clients.ensure(clientId, now), filter, qos)
  for (const row of topics) {
    const topic = picture.topics.take({ ...row, retain: false, outcome: 'routed' }, Date.parse(row.time), row.count)
    topic.unmatched = row.unmatched
    topic.messages.fix(row.rate)
  }
  return picture
}
