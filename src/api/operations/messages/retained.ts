import { z } from 'zod'
import { type Broker, type RetainedMessage, VALUE_BYTES } from '../../../broker/index.js'
import { DROPS } from '../../../broker/model/drops.js'
import { Message } from '../../../broker/model/message.js'
import { Origin } from '../../../broker/model/origin.js'
import type { QoS } from '../../../mqtt/packet.js'
import { describeContent, encodedForExport } from '../../../observe/trace/content.js'
import type { ContentView, PublisherView } from '../../../observe/trace/lines.js'
import type { LineSink } from '../../../pacing/line-sink.js'
import { sendEach } from '../../../pacing/line-sink.js'
import { Slices } from '../../../pacing/slices.js'
import { isoTime } from '../../../text/phrases.js'
import { UserError } from '../../../text/user-error.js'
import { changeEach } from '../../change-each.js'
import { requireCompleteCopy } from '../../cluster/nodes.js'
import { fromSharedCopy } from '../../cluster/relay.js'
import { describeIssues, NAMING_QUOTES, outsideSys, topicFilter, topicName } from '../../fields.js'
import { listing } from '../../listing.js'
import { draftOf, messageFields } from '../../message-json.js'
import { operation, streaming } from '../../operation.js'
import { notFound } from '../../protocol.js'

const MAX_IMPORT_BATCH = 1000
const IMPORTER = new Origin('api', 'import')

export interface RetainedRow extends ContentView {
  topic: string
  /** Increases with each message. */
  id: string
  qos: QoS
  time: string
  from: PublisherView & { clientId: string }
  /** How often a new subscription has been sent it since the broker started. */
  replays: number
  expiresAt?: string
}

export function retainedRow(entry: RetainedMessage, payloadBytes = VALUE_BYTES): RetainedRow {
  const message = entry.toMessage()
  return {
    topic: message.topic.toString(),
    ...describeContent(message, payloadBytes),
    qos: entry.qos,
    expiresAt: Number.isFinite(message.expiresAt) ? isoTime(message.expiresAt) : undefined,
    time: isoTime(message.receivedAt),
    from: message.origin.toJSON(),
    replays: entry.replays,
    id: String(entry.id),
  }
}

const exportedRow = (entry: RetainedMessage): RetainedRow => encodedForExport(retainedRow(entry, Infinity))

const filter = topicFilter
  .optional()
  .describe("Only topics that this filter matches. Without it, all but the broker's own.")

export function* scan({ retained }: Broker, wanted: string | undefined): Generator<RetainedMessage | undefined> {
  yield* retained.scan(wanted ?? '#')
  if (wanted !== undefined) return
  // `#` does not match topics that begin with $.
  for (const node of retained.trie.root.children()) {
    yield undefined
    if (node.reserved && node.level !== '$SYS') yield* retained.scan(`${node.level}/#`)
  }
}

function* summaries(
  entries: Iterable<RetainedMessage | undefined>,
): Generator<{ entry: RetainedMessage; topic: string; writer: string; size: number } | undefined> {
  for (const entry of entries) {
    const message = entry?.toMessage()
    yield entry &&
      message && { entry, topic: message.topic.toString(), writer: message.origin.clientId, size: message.payloadSize }
  }
}

/** What `retained.export` sends. Fields that only describe a message are ignored. */
const exported = z.strictObject({
  ...messageFields,
  size: z.int().optional(),
  preview: z.undefined('is only the start of a payload: import what `retained export` wrote').optional(),
  expiresAt: z
    .string()
    .overwrite((text) => text.replace(' ', 'T'))
    .pipe(z.iso.datetime({ offset: true }))
    .optional(),
  ...Object.fromEntries(['time', 'from', 'replays', 'id', 'retain'].map((name) => [name, z.unknown().optional()])),
})

/** Returns false if the message has expired. It is not delivered: an import must not switch relays or run routes. */
function restore(broker: Broker, given: unknown, dryRun: boolean): boolean {
  const parsed = exported.safeParse(given, NAMING_QUOTES)
  if (!parsed.success) throw new UserError(describeIssues(parsed.error))
  const { expiresAt } = parsed.data
  const draft = draftOf(parsed.data, broker.config.limits.packetSize)
  if (draft.payload.length === 0) throw new UserError('payload: is empty, which a retained message never is')
  if (expiresAt !== undefined) {
    const secondsLeft = Math.ceil((Date.parse(expiresAt) - broker.turn.wall) / 1000)
    if (secondsLeft <= 0) return false
    draft.properties.messageExpiryInterval = Math.min(secondsLeft, 0xffffffff)
  }
  const message = Message.of({ ...draft, retain: true }, IMPORTER)
  const refusal = broker.retained.refusal(message)
  if (refusal !== undefined) throw new UserError(`${DROPS[refusal].sentence} (${DROPS[refusal].key})`)
  if (!dryRun) broker.retained.setUnrouted(message)
  return true
}

export const retained = {
  'retained.list': listing({
    path: '/v1/retained',
    summary: 'Retained messages, each with its writer, age, replays and the start of its payload',
    filters: { filter },
    across: fromSharedCopy,
    items: ({ broker }, input) => summaries(scan(broker, input.filter)),
    text: ({ topic, writer }) => `${topic}\n${writer}`,
    sorts: {
      topic: ({ topic }) => topic,
      size: ({ size }) => size,
      replays: ({ entry }) => entry.replays,
      newest: ({ entry }) => entry.id,
    },
    row: ({ entry }) => retainedRow(entry),
  }),

  'retained.show': operation({
    method: 'GET',
    path: '/v1/retained/message',
    summary: 'One retained message, with its whole payload',
    input: z.strictObject({ topic: topicName }),
    run(context, { topic }) {
      const entry = context.broker.retained.trie.get(topic)
      if (entry) return retainedRow(entry, Infinity)
      if (context.cluster) requireCompleteCopy(context)
      throw notFound(`No message is retained on ${topic}`, '`hubctl retained list` shows the topics that have one.')
    },
  }),

  'retained.delete': operation({
    method: 'DELETE',
    path: '/v1/retained',
    summary: 'Delete the retained messages that a filter matches. Subscribers are sent nothing',
    input: z.strictObject({
      filter: outsideSys(topicFilter),
      upTo: z.string().regex(/^\d+$/).optional().describe('Keep messages newer than the one with this `id`.'),
    }),
    async run({ broker }, { filter, upTo }) {
      const result = { deleted: 0, spared: 0 }
      await changeEach(broker, scan(broker, filter), (entry) => {
        if (entry === undefined) return
        if (entry.id > Number(upTo ?? Infinity)) result.spared++
        else if (broker.retained.delete(entry.toMessage().topic.toString())) result.deleted++
      })
      return result
    },
  }),

  'retained.export': streaming({
    method: 'GET',
    path: '/v1/retained/export',
    summary: 'Retained messages with their whole payloads and their properties',
    input: z.strictObject({ filter }),
    across: fromSharedCopy,
    stream: ({ broker }, input, sink: LineSink<RetainedRow>) =>
      sendEach(scan(broker, input.filter), (entry) => entry && exportedRow(entry), sink, new Slices(sink.signal)),
  }),

  'retained.import': operation({
    method: 'POST',
    path: '/v1/retained/import',
    summary: 'Store exported messages, in order, up to the first that is refused. Subscribers are sent nothing',
    input: z.strictObject({
      messages: z.array(z.unknown()).max(MAX_IMPORT_BATCH).describe('Lines of an export.'),
      dryRun: z.boolean().default(false).describe('Only check them.'),
    }),
    async run({ broker }, { messages, dryRun }) {
      const result: { imported: number; expired: number; refused?: { index: number; why: string } } = {
        imported: 0,
        expired: 0,
      }
      await changeEach(broker, messages.entries(), ([index, message]) => {
        try {
          if (!result.refused) result[restore(broker, message, dryRun) ? 'imported' : 'expired']++
        } catch (error) {
          if (!(error instanceof UserError)) throw error
          result.refused = { index, why: error.message }
        }
      })
      return result
    },
  }),
}
