import type { Session } from '../../broker/session.js'
import { PACKET_NAMES } from '../../mqtt/packet.js'
import { isoTime } from '../../text/phrases.js'
import { whoOwns } from '../history/facts.js'
import type { Miss } from '../history/history.js'
import type { Note } from '../history/shelf.js'
import type { SessionEnded } from '../trace/lines.js'
import { whoLine } from './connections.js'
import { casesOf, type Examination, listed, shellWord } from './findings.js'
import { topicsLine } from './messages.js'

/** How long an acknowledgement may take: with others waiting behind it, and with none. */
const BLOCKING_MS = 3000
const OVERDUE_MS = 10_000
const BACKLOG_MESSAGES = 1000
const BACKLOG_SHARE = 0.1
const BACKLOG_MS = 3000

const ENDS: Partial<Record<SessionEnded['code'], [why: string, fix: string]>> = {
  'clean-start': [
    'its client came back with a clean start',
    'Have the client connect with clean session (Clean Start) off, every time.',
  ],
  expired: ['it expired', "Raise the client's Session Expiry Interval or, for MQTT 3.1.1, sessions.expiry."],
}

const seconds = (ms: number): string => `${Math.round(ms / 1000)} s`

/** Sessions that do not take their messages, or do not keep them. */
export async function checkSessions(exam: Examination): Promise<void> {
  await exam.slices.each(exam.broker.sessions, (session) => {
    // A bridge watches its own link, and raises an alarm.
    if (session.bridge !== undefined) return
    if (!checkWindow(exam, session)) checkQueue(exam, session)
    const { connection } = session
    if (connection && !connection.cleanStart && session.expiry === 0)
      forgetful(exam, session.clientId, connection.openedAt)
  })
  await checkPastConnects(exam)
  await checkLosses(exam)
}

function whoLines(session: Session): (string | undefined)[] {
  return [whoLine([whoOwns(session)]), listed('filter', [...session.subscriptions.keys()])]
}

/** True if it is stalled. */
function checkWindow({ broker, findings }: Examination, session: Session): boolean {
  const { outlet, window, queue } = session.courier
  if (outlet === undefined || window.inFlight === 0) return false
  const [oldest] = window.list(broker.turn.now)
  const full = window.inFlight >= outlet.window
  if (oldest.age < (full && queue.length > 0 ? BLOCKING_MS : OVERDUE_MS)) return false
  const topic = broker.recentTopics.byHash(oldest.topicHash)?.name
  const word = () => ({
    summary: `${session.clientId} is connected, but does not acknowledge${full ? ', so nothing more is sent to it' : ''}`,
    evidence: [
      `window: ${window.inFlight} of ${outlet.window} in use, with ${queue.length} more waiting`,
      `oldest: packet id ${oldest.packetId}${topic ? ` on ${topic}` : ''}, no ${PACKET_NAMES[oldest.awaits]} for ${seconds(oldest.age)}`,
      ...whoLines(session),
    ],
    fix: `Look for a message handler that blocks or never acknowledges. \`hubctl clients kick ${shellWord(session.clientId)}\` makes it start afresh.`,
  })
  findings.add('stalled', { firstAt: broker.turn.wall - oldest.age }, word, queue.length + window.inFlight)
  return true
}

function checkQueue({ broker, findings }: Examination, session: Session): void {
  const { courier, clientId, connection, offlineSince } = session
  const { queue } = courier
  if (queue.length === 0) return
  const share = Math.max(broker.quota.share(courier), queue.looseBytes / broker.config.limits.queue)
  if (queue.length < BACKLOG_MESSAGES && share < BACKLOG_SHARE) return
  const firstAt = broker.backlog.slots.addedAt(queue.first)
  if (connection && broker.turn.wall - firstAt < BACKLOG_MS) return
  const word = () => ({
    summary: `${queue.length} messages wait for ${clientId}, which ${connection ? 'reads too slowly' : 'is offline'}`,
    evidence: [
      `they take ${queue.storedBytes + queue.looseBytes} bytes, ${Math.round(100 * share)}% of what it may hold`,
      offlineSince !== undefined && `offline since ${isoTime(offlineSince)}`,
      ...whoLines(session),
    ],
    fix: connection
      ? `Have it read faster or subscribe to less. At the limit (${queue.looseBytes > 0 ? 'limits.queue' : 'storage.max'}) messages are lost or refused.`
      : `Bring the client back or, if it is gone for good, run \`hubctl sessions delete ${shellWord(clientId)}\`.`,
  })
  findings.add('backlog', { firstAt }, word, queue.length)
}

function forgetful({ findings }: Examination, clientId: string, firstAt: number): void {
  findings.add('session-not-kept', { firstAt }, () => ({
    summary: `${clientId} asks to resume its session, but gives it no expiry, so it ends with each connection`,
    evidence: [
      'it connects with MQTT 5.0, Clean Start 0 and Session Expiry Interval 0',
      'nothing is queued for it while it is away',
    ],
    fix: 'Set a Session Expiry Interval in the client. In MQTT 5.0, Clean Start 0 alone keeps nothing.',
  }))
}

async function checkPastConnects(exam: Examination): Promise<void> {
  const { broker, history, since, slices } = exam
  for (const { facts, firstAt } of await casesOf(history.connects.since(since), slices, ({ clientId }) => clientId)) {
    const { clientId = '', cleanStart, expiry } = facts
    if (!cleanStart && expiry === 0 && broker.sessions.get(clientId) === undefined) forgetful(exam, clientId, firstAt)
  }
}

async function checkLosses({ broker, history, since, slices, findings }: Examination): Promise<void> {
  const endOf = ({ client, lastAt }: Note<Miss>): [string, string] | undefined => {
    const end = history.ends
      .of(client)
      .find(
        (note) =>
          note.firstAt <= lastAt &&
          note.lastAt >= lastAt &&
          note.facts.type === 'session-ended' &&
          note.facts.code in ENDS,
      )
    return end?.facts.type === 'session-ended' ? ENDS[end.facts.code] : undefined
  }
  const stillLoses = (clientId: string): boolean =>
    !broker.config.sessions.keepQos0 && broker.sessions.get(clientId)?.stored === true
  const subjectOf = ({ code, clientId }: Miss, note: Note<Miss>): string | false | undefined =>
    ((code === 'offline' && stillLoses(clientId)) || (code === 'session-ended' && endOf(note))) && `${code} ${clientId}`
  for (const found of await casesOf(history.misses.since(since), slices, subjectOf)) {
    const { facts, notes } = found
    findings.add('session-not-kept', found, () => {
      const end = facts.code === 'session-ended' && endOf(notes[0])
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
          topicsLine(notes),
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
