import type { Session } from '../../../broker/index.js'
import { PACKET_NAMES } from '../../../mqtt/packet.js'
import { isoTime } from '../../../text/phrases.js'
import { clientOfSession } from '../../trace/facts.js'
import { describeClients } from '../connections.js'
import { listed, shellWord } from '../findings.js'
import { addMissingExpiry } from '../sessions.js'
import type { BrokerCheckContext } from './context.js'

/** How long an acknowledgement may take: when other messages wait behind it, and when none do. */
const BLOCKING_MS = 3000
const OVERDUE_MS = 10_000
const BACKLOG_MESSAGES = 1000
const BACKLOG_SHARE = 0.1
const BACKLOG_MS = 3000

const seconds = (ms: number): string => `${Math.round(ms / 1000)} s`

/** Finds sessions that do not consume their messages, or will not keep them. */
export async function checkQueues(context: BrokerCheckContext): Promise<void> {
  await context.slices.each(context.broker.sessions, (session) => {
    // A bridge monitors its own connection and raises an alarm.
    if (session.bridge !== undefined) return
    if (!checkWindow(context, session)) checkQueue(context, session)
    const { connection } = session
    if (connection && !connection.cleanStart && session.expiry === 0)
      addMissingExpiry(context.findings, session.clientId, connection.openedAt)
  })
}

function sessionLines(session: Session): (string | undefined)[] {
  return [describeClients([clientOfSession(session)]), listed('filter', [...session.subscriptions.keys()])]
}

/** Returns whether the session is stalled. */
function checkWindow({ broker, findings }: BrokerCheckContext, session: Session): boolean {
  const { target, inflight, queued } = session.deliveryQueue
  if (target === undefined || inflight.sentCount === 0) return false
  const [oldest] = inflight.list(broker.turn.now)
  const full = inflight.sentCount >= target.maxInflight
  if (oldest.age < (full && queued.length > 0 ? BLOCKING_MS : OVERDUE_MS)) return false
  const topic = broker.recentTopics.byHash(oldest.topicHash)?.name
  const describe = () => ({
    summary: `${session.clientId} is connected, but does not acknowledge${full ? ', so nothing more is sent to it' : ''}`,
    evidence: [
      `window: ${inflight.sentCount} of ${target.maxInflight} in use, with ${queued.messages} more waiting`,
      `oldest: packet id ${oldest.packetId}${topic ? ` on ${topic}` : ''}, no ${PACKET_NAMES[oldest.awaits]} for ${seconds(oldest.age)}`,
      ...sessionLines(session),
    ],
    fix: `Look for a message handler that blocks or never acknowledges. \`hubctl clients kick ${shellWord(session.clientId)}\` makes it start afresh.`,
  })
  findings.add('stalled', { firstAt: broker.turn.wall - oldest.age }, describe, queued.messages + inflight.sentCount)
  return true
}

function checkQueue({ broker, findings }: BrokerCheckContext, session: Session): void {
  const { deliveryQueue, clientId, connection, offlineSince } = session
  const { queued } = deliveryQueue
  if (queued.messages === 0) return
  const share = Math.max(broker.quota.share(deliveryQueue), queued.memoryBytes / broker.config.limits.queue)
  if (queued.messages < BACKLOG_MESSAGES && share < BACKLOG_SHARE) return
  const firstAt = broker.backlog.slots.addedAt(queued.first)
  if (connection && broker.turn.wall - firstAt < BACKLOG_MS) return
  const describe = () => ({
    summary: `${queued.messages} messages wait for ${clientId}, which ${connection ? 'reads too slowly' : 'is offline'}`,
    evidence: [
      `they take ${queued.storedBytes + queued.memoryBytes} bytes, ${Math.round(100 * share)}% of what it may hold`,
      offlineSince !== undefined && `offline since ${isoTime(offlineSince)}`,
      ...sessionLines(session),
    ],
    fix: connection
      ? `Have it read faster or subscribe to less. At the limit (${queued.memoryBytes > 0 ? 'limits.queue' : 'storage.max'}) messages are lost or refused.`
      : `Bring the client back or, if it is gone for good, run \`hubctl sessions delete ${shellWord(clientId)}\`.`,
  })
  findings.add('backlog', { firstAt }, describe, queued.messages)
}
