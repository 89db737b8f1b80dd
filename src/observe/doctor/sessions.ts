import type { Session } from '../../broker/index.js'
import { PACKET_NAMES } from '../../mqtt/packet.js'
import { isoTime } from '../../text/phrases.js'
import type { HistoryEntry } from '../history/bounded-history.js'
import { clientOfSession } from '../history/facts.js'
import type { DeliveryDrop } from '../history/history.js'
import type { SessionEnded } from '../trace/lines.js'
import { describeClients } from './connections.js'
import { type CheckContext, groupEntries, listed, shellWord } from './findings.js'
import { topicsLine } from './messages.js'

/** How long an acknowledgement may take: when other messages wait behind it, and when none do. */
const BLOCKING_MS = 3000
const OVERDUE_MS = 10_000
const BACKLOG_MESSAGES = 1000
const BACKLOG_SHARE = 0.1
const BACKLOG_MS = 3000

const SESSION_END_ADVICE: Partial<Record<SessionEnded['code'], [why: string, fix: string]>> = {
  'clean-start': [
    'its client came back with a clean start',
    'Have the client connect with clean session (Clean Start) off, every time.',
  ],
  expired: ['it expired', "Raise the client's Session Expiry Interval or, for MQTT 3.1.1, sessions.expiry."],
}

const seconds = (ms: number): string => `${Math.round(ms / 1000)} s`

/** Finds sessions that do not consume their messages, or do not keep them while offline. */
export async function checkSessions(context: CheckContext): Promise<void> {
  await context.slices.each(context.broker.sessions, (session) => {
    // A bridge monitors its own connection and raises an alarm.
    if (session.bridge !== undefined) return
    if (!checkWindow(context, session)) checkQueue(context, session)
    const { connection } = session
    if (connection && !connection.cleanStart && session.expiry === 0)
      addMissingExpiry(context, session.clientId, connection.openedAt)
  })
  await checkPastConnects(context)
  await checkLosses(context)
}

function sessionLines(session: Session): (string | undefined)[] {
  return [describeClients([clientOfSession(session)]), listed('filter', [...session.subscriptions.keys()])]
}

/** Returns whether the session is stalled. */
function checkWindow({ broker, findings }: CheckContext, session: Session): boolean {
  const { target, inflight, queued } = session.deliveryQueue
  if (target === undefined || inflight.sentCount === 0) return false
  const [oldest] = inflight.list(broker.turn.now)
  const full = inflight.sentCount >= target.maxInflight
  if (oldest.age < (full && queued.length > 0 ? BLOCKING_MS : OVERDUE_MS)) return false
  const topic = broker.recentTopics.byHash(oldest.topicHash)?.name
  const describe = () => ({
    summary: `${session.clientId} is connected, but does not acknowledge${full ? ', so nothing more is sent to it' : ''}`,
    evidence: [
      `window: ${inflight.sentCount} of ${target.maxInflight} in use, with ${queued.length} more waiting`,
      `oldest: packet id ${oldest.packetId}${topic ? ` on ${topic}` : ''}, no ${PACKET_NAMES[oldest.awaits]} for ${seconds(oldest.age)}`,
      ...sessionLines(session),
    ],
    fix: `Look for a message handler that blocks or never acknowledges. \`hubctl clients kick ${shellWord(session.clientId)}\` makes it start afresh.`,
  })
  findings.add('stalled', { firstAt: broker.turn.wall - oldest.age }, describe, queued.length + inflight.sentCount)
  return true
}

function checkQueue({ broker, findings }: CheckContext, session: Session): void {
  const { deliveryQueue, clientId, connection, offlineSince } = session
  const { queued } = deliveryQueue
  if (queued.length === 0) return
  const share = Math.max(broker.quota.share(deliveryQueue), queued.memoryBytes / broker.config.limits.queue)
  if (queued.length < BACKLOG_MESSAGES && share < BACKLOG_SHARE) return
  const firstAt = broker.backlog.slots.addedAt(queued.first)
  if (connection && broker.turn.wall - firstAt < BACKLOG_MS) return
  const describe = () => ({
    summary: `${queued.length} messages wait for ${clientId}, which ${connection ? 'reads too slowly' : 'is offline'}`,
    evidence: [
      `they take ${queued.storedBytes + queued.memoryBytes} bytes, ${Math.round(100 * share)}% of what it may hold`,
      offlineSince !== undefined && `offline since ${isoTime(offlineSince)}`,
      ...sessionLines(session),
    ],
    fix: connection
      ? `Have it read faster or subscribe to less. At the limit (${queued.memoryBytes > 0 ? 'limits.queue' : 'storage.max'}) messages are lost or refused.`
      : `Bring the client back or, if it is gone for good, run \`hubctl sessions delete ${shellWord(clientId)}\`.`,
  })
  findings.add('backlog', { firstAt }, describe, queued.length)
}

function addMissingExpiry({ findings }: CheckContext, clientId: string, firstAt: number): void {
  findings.add('session-not-kept', { firstAt }, () => ({
    summary: `${clientId} asks to resume its session, but gives it no expiry, so it ends with each connection`,
    evidence: [
      'it connects with MQTT 5.0, Clean Start 0 and Session Expiry Interval 0',
      'nothing is queued for it while it is away',
    ],
    fix: 'Set a Session Expiry Interval in the client. In MQTT 5.0, Clean Start 0 alone keeps nothing.',
  }))
}

async function checkPastConnects(context: CheckContext): Promise<void> {
  const { broker, history, since, slices } = context
  for (const { facts, firstAt } of await groupEntries(
    history.connects.since(since),
    slices,
    ({ clientId }) => clientId,
  )) {
    const { clientId = '', cleanStart, expiry } = facts
    if (!cleanStart && expiry === 0 && broker.sessions.get(clientId) === undefined)
      addMissingExpiry(context, clientId, firstAt)
  }
}

async function checkLosses({ broker, history, since, slices, findings }: CheckContext): Promise<void> {
  const endOf = ({ client, lastAt }: HistoryEntry<DeliveryDrop>): [string, string] | undefined => {
    const end = history.ends
      .of(client)
      .find(
        (entry) =>
          entry.firstAt <= lastAt &&
          entry.lastAt >= lastAt &&
          entry.facts.type === 'session-ended' &&
          entry.facts.code in SESSION_END_ADVICE,
      )
    return end?.facts.type === 'session-ended' ? SESSION_END_ADVICE[end.facts.code] : undefined
  }
  const stillLoses = (clientId: string): boolean =>
    !broker.config.sessions.keepQos0 && broker.sessions.get(clientId)?.stored === true
  const subjectOf = ({ code, clientId }: DeliveryDrop, entry: HistoryEntry<DeliveryDrop>): string | false | undefined =>
    ((code === 'offline' && stillLoses(clientId)) || (code === 'session-ended' && endOf(entry))) &&
    `${code} ${clientId}`
  for (const found of await groupEntries(history.misses.since(since), slices, subjectOf)) {
    const { facts, entries } = found
    findings.add('session-not-kept', found, () => {
      const end = facts.code === 'session-ended' && endOf(entries[0])
      if (end)
        return {
          summary: `The session of ${facts.clientId} ended with messages waiting: ${end[0]}`,
          evidence: [listed('user', [facts.username])],
          fix: end[1],
        }
      const atQos0 = [...(broker.sessions.get(facts.clientId)?.subscriptions.values() ?? [])].filter(
        ({ qos }) => qos === 0,
      )
      return {
        summary: `${facts.clientId} has a persistent session, but misses QoS 0 messages while it is offline`,
        evidence: [
          topicsLine(entries),
          listed(
            'filter at QoS 0',
            atQos0.map(({ requested }) => requested),
            'filters at QoS 0',
          ) ?? 'they are published at QoS 0',
        ],
        fix: 'Publish and subscribe at QoS 1, or set sessions.queue.qos0 to keep QoS 0 as well.',
      }
    })
  }
}
