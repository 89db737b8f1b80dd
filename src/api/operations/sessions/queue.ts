import { z } from 'zod'
import type { Broker, Session } from '../../../broker/index.js'
import { Message } from '../../../broker/model/message.js'
import type { Origin } from '../../../broker/model/origin.js'
import { PACKET_NAMES, PUBACK, type QoS } from '../../../mqtt/packet.js'
import { describeContent } from '../../../observe/trace/content.js'
import type { ContentView } from '../../../observe/trace/lines.js'
import type { LineSink } from '../../../pacing/line-sink.js'
import { Slices } from '../../../pacing/slices.js'
import { isoTime } from '../../../text/phrases.js'
import { UserError } from '../../../text/user-error.js'
import { covers } from '../../../topics/filter.js'
import { changeEach } from '../../change-each.js'
import { topicFilter } from '../../fields.js'
import { operation, streaming } from '../../operation.js'
import { requireSession } from './rows.js'
import { atItsNode, oneClient } from './sessions.js'

/** Enough to decode an ordinary payload, which the start of one is not. */
const PAYLOAD_BYTES = 4096

/**
 * A message that a session is owed. It has no content if the broker has none: a clean session's message is not kept
 * once it is sent, and a stored one may be damaged.
 */
export interface QueuedRow extends Partial<ContentView> {
  /** `resend`: it went out on an earlier connection, and was never acknowledged. */
  state: 'in-flight' | 'resend' | 'waiting'
  topic?: string
  qos: QoS
  retain?: boolean
  packetId?: number
  /** The packet that the client owes for it. */
  awaits?: string
  /** In flight: how long ago it was sent. */
  sentMsAgo?: number
  /** When it was published, and by whom. */
  time?: string
  from?: ReturnType<Origin['toJSON']>
  expiresAt?: string
}

/** One delivery, valid until the next step. `slot` is 0 if its message is not kept. */
interface Owed {
  slot: number
  message: Message | undefined
  topic: string | undefined
  flight?: { packetId: number; awaits: number; age: number }
}

/**
 * What a session is owed, in the order it gets it, across turns and while the session stays in use. A promise is a
 * body being read from the store: wait for it before the next step.
 */
function* owedTo(session: Session, { backlog, recentTopics, turn }: Broker): Generator<Owed | Promise<void>> {
  const { inflight, queued } = session.deliveryQueue
  const view = new Message()
  const onDisk = (slot: number): boolean => backlog.read(slot, view) === undefined && !backlog.isLost(slot)
  const owed = (slot: number): Owed => {
    const message = slot === 0 ? undefined : backlog.read(slot, view)
    return { slot, message, topic: message?.topic.toString() }
  }
  const requireHere = (): true => {
    if (!session.ended && !session.parked) return true
    throw new UserError(`The session ${session.clientId} ended or moved meanwhile`, 'Run this again.')
  }
  // Messages that arrive meanwhile would otherwise keep this going for ever.
  let left = queued.length
  for (const flight of inflight.list(turn.now)) {
    const { packetId, slot, topicHash } = flight
    const stillOwed = (): boolean =>
      requireHere() && inflight.awaits(packetId) !== 0 && inflight.slot(packetId) === slot
    while (stillOwed() && slot !== 0 && onDisk(slot)) yield backlog.load(slot)
    if (!stillOwed() || (slot !== 0 && backlog.slots.queued(slot))) continue
    const found = owed(slot)
    yield { ...found, topic: found.topic ?? recentTopics.byHash(topicHash)?.name, flight }
  }
  for (const place of queued.walk()) {
    while (requireHere() && !place.removed && onDisk(place.slot)) yield backlog.load(place.slot)
    if (left-- === 0) break
    if (!place.removed) yield owed(place.slot)
  }
  requireHere()
}

const matches = ({ topic }: Owed, filter: string | undefined): boolean =>
  filter === undefined || (topic !== undefined && covers(filter, topic))

function rowOf({ slot, message, topic, flight }: Owed, { backlog: { slots } }: Broker, whole: boolean): QueuedRow {
  const packetId = flight?.packetId ?? (slots.packetId(slot) || undefined)
  return {
    state: flight ? 'in-flight' : packetId ? 'resend' : 'waiting',
    topic,
    qos: slot !== 0 ? slots.qos(slot) : flight?.awaits === PUBACK ? 1 : 2,
    packetId,
    ...(flight && { awaits: PACKET_NAMES[flight.awaits], sentMsAgo: flight.age }),
    ...(message && {
      retain: slots.retain(slot),
      ...describeContent(message, whole ? Infinity : PAYLOAD_BYTES),
      time: isoTime(message.receivedAt),
      from: message.origin.toJSON(),
      expiresAt: Number.isFinite(message.expiresAt) ? isoTime(message.expiresAt) : undefined,
    }),
  }
}

const filter = topicFilter.optional().describe('Only messages whose topic this filter matches.')

export const sessionQueue = {
  'sessions.queue': streaming({
    method: 'GET',
    path: '/v1/sessions/{clientId}/queue',
    summary: "A session's in-flight and waiting messages, in the order it gets them",
    input: oneClient.extend({
      filter,
      limit: z.int().min(1).optional(),
      whole: z.boolean().default(false).describe('With whole payloads, also those over 4 KiB.'),
    }),
    across: atItsNode,
    async stream(context, input, sink: LineSink<QueuedRow>) {
      const slices = new Slices(sink.signal)
      let left = input.limit ?? Infinity
      for (const next of owedTo(requireSession(context, input.clientId), context.broker)) {
        if (next instanceof Promise) await next
        else if (matches(next, input.filter)) {
          sink.write(rowOf(next, context.broker, input.whole))
          if (--left === 0) return
        }
        if (sink.congested) await sink.drained()
        if (slices.due()) await slices.pause()
      }
    },
  }),

  'sessions.purge': operation({
    method: 'DELETE',
    path: '/v1/sessions/{clientId}/queue',
    summary: "Delete a session's waiting messages. Those in flight stay, and so does a QoS 2 exchange that has begun",
    input: oneClient.extend({ filter, dryRun: z.boolean().default(false).describe('Only count them.') }),
    across: atItsNode,
    async run(context, { clientId, filter, dryRun }) {
      const { broker, log } = context
      const { slots } = broker.backlog
      const session = requireSession(context, clientId)
      const result = { purged: 0, kept: 0 }
      await changeEach(broker, owedTo(session, broker), (next) => {
        if (next instanceof Promise) return next
        if (!matches(next, filter)) return undefined
        // The client may hold the packet id of a QoS 2 message, and would take the next with that id for a repeat.
        const begun = next.flight || (slots.packetId(next.slot) !== 0 && slots.qos(next.slot) === 2)
        result[begun ? 'kept' : 'purged']++
        return begun || dryRun ? undefined : session.deliveryQueue.drop(next.slot, 'purged')
      })
      if (dryRun) return result
      await broker.turn.run(session.scheduleDrain)
      log.info({ clientId, filter, count: result.purged }, 'queue purged')
      return result
    },
  }),
}
