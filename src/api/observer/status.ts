import { isoTime } from '../../text/phrases.js'
import { version } from '../../version.js'
import type { ResultOf } from '../client/operation-types.js'
import type { BrokerIdentity } from '../operations/broker.js'
import type { Observed, PictureContext } from './observed.js'

export const identityOf = ({ source: { info }, dataFolder = '', listeners }: Observed): BrokerIdentity => ({
  name: info.name,
  pid: process.pid,
  dataFolder,
  listeners: listeners?.().map(({ url }) => url) ?? [],
  source: info,
})

export function statusOf({ observed, picture, saved, now }: PictureContext): ResultOf<'status'> {
  // The nodes of a saved cluster cannot be asked.
  if (saved !== undefined)
    return { ...saved.status, cluster: undefined, source: observed.source.info, endsAt: saved.time }
  const { clients, topics, traffic } = picture
  const startedAt = observed.startedAt ?? (picture.firstAt || now)
  const { received = 0, sent = 0, dropped = 0 } = traffic.history(now).at(-1) ?? {}
  return {
    ...identityOf(observed),
    version: version(),
    startedAt: isoTime(startedAt),
    uptimeMs: now - startedAt,
    endsAt: observed.endsAt === undefined ? undefined : isoTime(now),
    gaps: picture.coverage.list(),
    api: undefined,
    clients: clients.online,
    sessions: [...clients.sessions()].length,
    subscriptions: clients.subscriptionCount,
    routes: 0,
    retained: topics.retainedCount,
    messages: { ...traffic.totals, held: 0 },
    rates: { received, sent, dropped },
    storage: { bytes: 0, max: 0, failure: undefined },
    alarms: observed.alarms?.() ?? [],
  }
}
