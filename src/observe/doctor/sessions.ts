import type { DropCount } from '../source/event-source.js'
import type { SessionEnded } from '../trace/lines.js'
import type { HistoryEntry } from './bounded-history.js'
import { type CheckContext, type Findings, groupEntries, listed } from './findings.js'
import { topicsLine } from './messages.js'

const SESSION_END_ADVICE: Partial<Record<SessionEnded['code'], [why: string, fix: string]>> = {
  'clean-start': [
    'its client came back with a clean start',
    'Have the client connect with clean session (Clean Start) off, every time.',
  ],
  expired: ['it expired', "Raise the client's Session Expiry Interval or, for MQTT 3.1.1, sessions.expiry."],
}

/** Finds sessions that do not keep their messages while offline. */
export async function checkSessions(context: CheckContext): Promise<void> {
  await checkPastConnects(context)
  await checkLosses(context)
}

export function addMissingExpiry(findings: Findings, clientId: string, firstAt: number): void {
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
  const { present, history, since, slices, findings } = context
  for (const { facts, firstAt } of await groupEntries(
    history.connects.since(since),
    slices,
    ({ clientId }) => clientId,
  )) {
    const { clientId = '', cleanStart, expiry } = facts
    if (present.checksSessions && present.sessionOf(clientId)) continue
    if (!cleanStart && expiry === 0) addMissingExpiry(findings, clientId, firstAt)
  }
}

async function checkLosses({ present, history, since, slices, findings }: CheckContext): Promise<void> {
  const endOf = ({ client, lastAt }: HistoryEntry<DropCount>): [string, string] | undefined => {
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
  const subjectOf = ({ code, clientId = '' }: DropCount, entry: HistoryEntry<DropCount>): string | false | undefined =>
    ((code === 'offline' && present.losesQos0(clientId)) || (code === 'session-ended' && endOf(entry))) &&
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
      const atQos0 = [...(present.sessionOf(facts.clientId ?? '')?.subscriptions.values() ?? [])].filter(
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
