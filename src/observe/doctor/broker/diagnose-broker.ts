import type { Broker, Session } from '../../../broker/index.js'
import { Message } from '../../../broker/model/message.js'
import { readRecord } from '../../../broker/model/record.js'
import { type TimeSpec, timeOf } from '../../../config/formats/times.js'
import type { Slices } from '../../../pacing/slices.js'
import { parseRequestedFilter } from '../../../topics/filter.js'
import { Topic, topicFault } from '../../../topics/topic.js'
import type { EventSource } from '../../source/event-source.js'
import type { ClientRef } from '../../trace/lines.js'
import { type DoctorReport, diagnose } from '../doctor.js'
import { Findings, LOOK_BACK_MS } from '../findings.js'
import type { Present, RetainedState } from '../present.js'
import { checkAlarms, checkCertificate, checkStoppedBridges } from './alarms.js'
import type { DoctorSources } from './context.js'
import { checkDeadLetters } from './dead-letters.js'
import { checkQueues } from './queues.js'

/** The checks of events, plus those that look inside a running broker. */
export async function diagnoseBroker(
  sources: DoctorSources,
  source: EventSource,
  slices: Slices,
  since: TimeSpec = LOOK_BACK_MS,
): Promise<DoctorReport> {
  const { broker } = sources
  const now = await broker.turn.run(() => broker.turn.wall)
  const context = { broker, slices, findings: new Findings() }
  await checkQueues(context)
  await checkDeadLetters(context)
  checkCertificate(context, sources.listeners.certificate())
  checkAlarms(context, sources)
  checkStoppedBridges(context, sources)
  return diagnose(
    { source, payloads: sources.payloads },
    presentOf(broker, now),
    timeOf(since, now),
    slices,
    context.findings,
  )
}

function presentOf(broker: Broker, now: number): Present {
  const { sessions, recentTopics, config } = broker
  return {
    now,
    clients: sessions.online,
    filters: broker.subscriptions.trie,
    checksSessions: true,
    packetSize: config.limits.packetSize,
    connectionOf(clientId) {
      const connection = sessions.get(clientId)?.connection
      return connection && { openedAt: connection.openedAt, address: connection.origin.address }
    },
    sessionOf: (clientId) => sessions.get(clientId),
    losesQos0: (clientId) => !config.sessions.keepQos0 && sessions.get(clientId)?.stored === true,
    topics: () => recentTopics.entries,
    topicNamed: (name) => recentTopics.byHash(Topic.of(name).hash),
    retained: () => retainedOf(broker),
    mayPublish: (client, topic) =>
      topicFault(topic) === undefined && permitsOf(broker, client)?.mayPublish(Topic.of(topic)) === true,
    maySubscribe(client, filter) {
      const parsed = parseRequestedFilter(filter)
      return typeof parsed !== 'string' && permitsOf(broker, client)?.judgeFilter(parsed.filter).allowed === true
    },
  }
}

function permitsOf({ access }: Broker, { clientId = '', username }: ClientRef): Session['permits'] | undefined {
  return access.permitsOfUser(username, clientId)
}

function* retainedOf({ retained }: Broker): Generator<RetainedState | undefined> {
  const message = new Message()
  for (const entry of retained.scan('#')) {
    if (entry !== undefined) readRecord(entry.encode(), 0, message)
    const { origin, receivedAt } = message
    yield entry && {
      topic: message.topic.toString(),
      payload: message.payload,
      origin,
      receivedAt,
      replays: entry.replays,
    }
  }
}
