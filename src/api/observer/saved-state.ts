import type { DoctorReport } from '../../observe/doctor/doctor.js'
import { Picture } from '../../observe/observer/picture.js'
import type { PastEvents } from '../../observe/source/line-source.js'
import { withPort } from '../../text/phrases.js'
import type { ResultOf, StreamLineOf } from '../client/operation-types.js'
import type { ConnectionRow, SessionRow } from '../operations/sessions/rows.js'

export type ClientRow = SessionRow & Partial<ConnectionRow>

/** What a bundle holds besides the events: the answers of the broker at `time`. */
export interface SavedState {
  type: 'state'
  time: string
  status: ResultOf<'status'>
  report: DoctorReport
  history: ResultOf<'metrics.history'>
  listeners: ResultOf<'listeners.list'>
  bridges: ResultOf<'bridges.list'>
  runtime?: ResultOf<'status.runtime'>
  alarms?: ResultOf<'alarms'>
  cluster?: ResultOf<'cluster.status'>
  plugins?: ResultOf<'plugins.list'>
  /** Without its secrets. */
  config?: unknown
  sessions: ClientRow[]
  subscriptions: StreamLineOf<'subscriptions.list'>[]
  topics: StreamLineOf<'topics.list'>[]
  retained: StreamLineOf<'retained.list'>[]
  /** Why those lists are not whole. */
  missing: string[]
}

/** The state as it was saved. The events add only how each session's last connection ended. */
export async function pictureOf(
  { time, sessions, subscriptions, topics, retained }: SavedState,
  events: PastEvents,
): Promise<Picture> {
  const picture = new Picture()
  const { clients } = picture
  const now = Date.parse(time)
  for (const { clientId, username, address, port = 0, connectedAt } of sessions) {
    if (connectedAt === undefined) clients.ensure(clientId, now)
    else clients.active({ clientId, username, address: withPort(address ?? '', port) }, Date.parse(connectedAt))
  }
  for (const { clientId, filter, qos } of subscriptions) clients.subscribe(clients.ensure(clientId, now), filter, qos)
  for (const row of retained) picture.topics.take({ ...row, retain: true, outcome: 'routed' }, Date.parse(row.time), 0)
  for (const row of topics) {
    const topic = picture.topics.take({ ...row, retain: false, outcome: 'routed' }, Date.parse(row.time), row.count)
    topic.unmatched = row.unmatched
    topic.messages.fix(row.rate)
  }
  for await (const lines of events.summary({ since: 0, until: now })) {
    for (const line of lines) {
      if (line.type !== 'disconnected') continue
      const client = clients.byId.get(line.clientId ?? '')
      if (client) client.lastDisconnect = line
    }
  }
  return picture
}
