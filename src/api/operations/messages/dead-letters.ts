import { z } from 'zod'
import {
  type Broker,
  byRecipient,
  type DeadLetterQueue,
  inOrder,
  QueueCursor,
  VALUE_BYTES,
} from '../../../broker/index.js'
import { DEAD_LETTER_REASONS, type DeadLetterReason } from '../../../broker/model/dead-letter.js'
import type { Origin } from '../../../broker/model/origin.js'
import type { QoS } from '../../../mqtt/packet.js'
import { describeContent, encodedForExport } from '../../../observe/trace/content.js'
import type { ContentView } from '../../../observe/trace/lines.js'
import type { LineSink } from '../../../pacing/line-sink.js'
import { Slices } from '../../../pacing/slices.js'
import { isoTime } from '../../../text/phrases.js'
import { UserError } from '../../../text/user-error.js'
import { changeEach } from '../../change-each.js'
import { totals } from '../../cluster/merge.js'
import { askAll, askWholeCluster, clientOf } from '../../cluster/nodes.js'
import type { ApiContext } from '../../context.js'
import { type Operation, operation, streaming } from '../../operation.js'
import { NoAnswer } from '../../protocol.js'
import { retryAcross, retryHere, retryOnNode } from './dead-letter-retry.js'

export interface DeadLetterRow extends ContentView {
  /** The intended recipient. Missing for a retained message. */
  clientId: string
  username?: string
  bridge?: string
  reason: DeadLetterReason
  why: string
  topic: string
  qos: QoS
  retain: boolean
  /** When it was published, and by whom. */
  time: string
  from: ReturnType<Origin['toJSON']>
  /** In a cluster: the node that holds it. */
  node?: string
}

/** The letters of one recipient and reason on one node, or the record of a loss. */
export interface DeadLetterGroup {
  id: string
  clientId: string
  bridge?: string
  reason: DeadLetterReason
  detail?: string
  count: number
  bytes: number
  lost?: number
  since: string
}

export interface DeadLetterSummary {
  groups: DeadLetterGroup[]
  unanswered?: string[]
}

const client = z.string().min(1).optional().describe('Only dead letters addressed to this client id.')

function groupOf({ clientId: id, deadLetters, deliveryQueue, createdAt }: DeadLetterQueue): DeadLetterGroup {
  const { clientId, bridge, reason, detail, lost } = deadLetters
  const { length: count, storedBytes: bytes } = deliveryQueue.queued
  return { id, clientId, bridge, reason, detail, count, bytes, lost, since: isoTime(createdAt) }
}

function rowOf(
  { broker, cluster, config }: ApiContext,
  { session, slot, message }: QueueCursor,
  whole: boolean,
): DeadLetterRow {
  const { identity, deadLetters } = session as DeadLetterQueue
  const { clientId, bridge, reason } = deadLetters
  return {
    clientId,
    username: identity.username,
    bridge,
    reason,
    why: DEAD_LETTER_REASONS[reason],
    topic: message.topic.toString(),
    ...(whole ? encodedForExport(describeContent(message)) : describeContent(message, VALUE_BYTES)),
    qos: broker.backlog.slots.qos(slot),
    retain: broker.backlog.slots.retain(slot),
    time: isoTime(message.receivedAt),
    from: message.origin.toJSON(),
    node: cluster && config.name,
  }
}

/** Lists one node after another, starting with the one that has the oldest dead letters. */
const listAcross: Operation['across'] = (_context, { given, input }) => ({
  async stream(context, _input, sink) {
    const filter = { client: input.client as string | undefined }
    const { answers, unanswered } = await askWholeCluster(context, (api) =>
      api.call('dead-letters.summary', filter, sink.signal),
    )
    const holders = answers.filter(({ answer }) => answer.groups.length > 0)
    holders.sort((one, other) => one.answer.groups[0].since.localeCompare(other.answer.groups[0].since))
    let limit = input.limit as number | undefined
    for (const { node } of holders) {
      for await (const rows of clientOf(context, node, 'alone').batches(
        'dead-letters.list',
        { ...given, limit },
        sink.signal,
      )) {
        if (limit !== undefined) limit -= rows.length
        for (const row of rows) sink.write(row)
        await sink.drained()
      }
    }
    if (unanswered.length > 0) throw new NoAnswer(unanswered)
  },
})

function* deleteSteps(broker: Broker, queues: DeadLetterQueue[], result: DeleteResult): Generator<undefined> {
  for (const queue of queues) {
    const { deliveryQueue } = queue
    // Dead letters that arrive meanwhile are appended, and are not deleted.
    for (let left = deliveryQueue.queued.length; left > 0 && deliveryQueue.queued.length > 0 && !queue.parked; left--) {
      deliveryQueue.forget(deliveryQueue.queued.first)
      result.deleted++
      yield
    }
    if (queue.parked) result.moving++
    else if (queue.deadLetters.reason === 'lost') result.losses++
    if (deliveryQueue.queued.length === 0) broker.deadLetters.close(queue)
  }
}

export interface DeleteResult {
  deleted: number
  /** Records of a loss. */
  losses: number
  /** Groups that were moving between nodes, and were not deleted. */
  moving: number
  unanswered?: string[]
}

export const deadLetters = {
  'dead-letters.summary': operation({
    method: 'GET',
    path: '/v1/dead-letters/summary',
    summary: 'How many dead letters there are for each client and reason, and the losses on record',
    input: z.strictObject({ client }),
    across: (_context, { given, signal }) => ({
      async run(context): Promise<DeadLetterSummary> {
        const { answers, unanswered } = await askAll(context, (api) => api.call('dead-letters.summary', given, signal))
        return { groups: answers.flatMap(({ answer }) => answer.groups), unanswered }
      },
    }),
    run: ({ broker }, input): DeadLetterSummary => ({ groups: broker.deadLetters.of(input.client).map(groupOf) }),
  }),

  'dead-letters.list': streaming({
    method: 'GET',
    path: '/v1/dead-letters',
    summary: 'Dead letters, client by client and in order',
    input: z.strictObject({
      client,
      limit: z.int().min(0).optional(),
      whole: z.boolean().default(false).describe('With whole payloads.'),
    }),
    across: listAcross,
    async stream(context, input, sink: LineSink<DeadLetterRow>) {
      const { broker } = context
      const slices = new Slices(sink.signal)
      let left = input.limit ?? Infinity
      for (const queues of byRecipient(broker.deadLetters.of(input.client), ({ deadLetters }) => deadLetters)) {
        for (const next of inOrder(queues.map((queue) => new QueueCursor(broker, queue)))) {
          if (next instanceof Promise) await next
          else if (left-- === 0) return
          else sink.write(rowOf(context, next, input.whole))
          if (sink.congested) await sink.drained()
          if (slices.due()) await slices.pause()
        }
        if (queues.some(({ ended, parked }) => ended && parked))
          throw new UserError('Dead letters moved to another node meanwhile, and are missing', 'Run this again.')
      }
    },
  }),

  'dead-letters.retry': operation({
    method: 'POST',
    path: '/v1/dead-letters/retry',
    summary: 'Give dead letters back to their sessions, in order, as far as the current permits allow',
    input: z.strictObject({ client }),
    across: (_context, { input, signal }) => ({
      run: (context) => retryAcross(context, input.client as string | undefined, signal),
    }),
    run: (context, input) => retryHere(context, input.client),
  }),

  'dead-letters.retry-on-node': retryOnNode,

  'dead-letters.delete': operation({
    method: 'DELETE',
    path: '/v1/dead-letters',
    summary: 'Delete dead letters and, unless a client is named, the records of losses',
    input: z.strictObject({ client, losses: z.boolean().default(false).describe('Only the records of losses.') }),
    across: (_context, { given, signal }) => ({
      async run(context): Promise<DeleteResult> {
        const { answers, unanswered } = await askWholeCluster(context, (api) =>
          api.call('dead-letters.delete', given, signal),
        )
        const parts = answers.map(({ answer }) => answer)
        return { ...totals(parts, 'deleted', 'losses', 'moving'), unanswered }
      },
    }),
    async run({ broker }, input): Promise<DeleteResult> {
      const result = { deleted: 0, losses: 0, moving: 0 }
      const queues = broker.deadLetters
        .of(input.client)
        .filter(({ deadLetters }) => !input.losses || deadLetters.reason === 'lost')
      await changeEach(broker, deleteSteps(broker, queues, result), () => {})
      return result
    },
  }),
}
