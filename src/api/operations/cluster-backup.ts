import { setTimeout as sleep } from 'node:timers/promises'
import { z } from 'zod'
import type { Broker } from '../../broker/index.js'
import type { BackupLine } from '../../cluster/backup/backup.js'
import type { LineSink } from '../../pacing/line-sink.js'
import { Slices } from '../../pacing/slices.js'
import { within } from '../../pacing/within.js'
import { UserError } from '../../text/user-error.js'
import { askWholeCluster, clientOf, type NodeRef, requireMember } from '../cluster/nodes.js'
import type { ApiContext } from '../context.js'
import { noInput } from '../fields.js'
import { streaming } from '../operation.js'
import { NoAnswer } from '../protocol.js'
import { catchUp } from './access/change.js'
import { scan } from './messages/retained.js'

/** Shorter than the mirrors' own timeout, which reports no error. */
const FLUSH_TIMEOUT_MS = 15_000
const IDS_PER_CALL = 500
const MAX_IDLE_ROUNDS = 120
const ROUND_PAUSE_MS = 250

export interface BackupSessionRow {
  clientId: string
  moving: boolean
  deadLetters: boolean
}

async function send<Line>(
  lines: AsyncIterable<Line> | Iterable<Line>,
  sink: LineSink<Line>,
  slices = new Slices(sink.signal),
): Promise<void> {
  for await (const line of lines) {
    sink.write(line)
    if (sink.congested) await sink.drained()
    if (slices.due()) await slices.pause()
  }
}

/**
 * Yields every stored session of the cluster once, then the retained messages. Sessions can move while the nodes are
 * read, so this repeats until two listings in a row show none missing.
 */
async function* backupLines(context: ApiContext, signal: AbortSignal): AsyncGenerator<BackupLine> {
  const wanted = new Set<string>()
  const done = new Set<string>()
  for (let round = 0, complete = 0, idle = 0; complete < 2; round++) {
    const { answers, unanswered } = await askWholeCluster(context, (api) =>
      api.all('cluster.backup.sessions', {}, signal),
    )
    if (unanswered.length > 0) throw new NoAnswer(unanswered, 'a backup would not be whole')
    const before = done.size
    let missing = false
    for (const { node, answer } of answers) {
      // Sessions that appear later began after the backup did, but new dead letters may come from an older session.
      for (const { clientId, deadLetters } of answer) if (round < 2 || deadLetters) wanted.add(clientId)
      const due = answer.filter(({ clientId }) => wanted.has(clientId) && !done.has(clientId))
      missing ||= due.length > 0
      const clientIds = due.filter(({ moving }) => !moving).map(({ clientId }) => clientId)
      for await (const line of linesFrom(context, node, clientIds, signal)) {
        if (line.type === 'end' && line.whole) done.add(line.clientId)
        yield line
      }
    }
    complete = missing ? 0 : complete + 1
    idle = missing && done.size === before ? idle + 1 : 0
    if (idle > MAX_IDLE_ROUNDS) throw new UserError('Sessions keep moving between nodes', 'Try again later.')
    if (idle > 0) await sleep(ROUND_PAUSE_MS, undefined, { signal })
  }
  await context.broker.cluster.peers?.caughtUp()
  requireMember(context.cluster)
  yield* retainedLines(context.broker)
  await catchUp(context)
  for (const entry of context.access.registry.entries()) yield { type: 'registry', entry }
}

export function* retainedLines(broker: Broker): Generator<BackupLine> {
  for (const entry of scan(broker, undefined)) {
    if (entry !== undefined) yield { type: 'retained', record: entry.encode().toString('base64') }
  }
}

async function* linesFrom(
  context: ApiContext,
  node: NodeRef,
  clientIds: string[],
  signal: AbortSignal,
): AsyncGenerator<BackupLine> {
  for (let at = 0; at < clientIds.length; at += IDS_PER_CALL) {
    yield* clientOf(context, node, 'alone').stream(
      'cluster.backup.read',
      { clientIds: clientIds.slice(at, at + IDS_PER_CALL) },
      signal,
    )
    signal.throwIfAborted()
  }
}

export const clusterBackup = {
  'cluster.backup': streaming({
    method: 'GET',
    path: '/v1/cluster/backup',
    tokenScope: 'admin',
    summary: 'All that the cluster stores, in the form from which `hubctl cluster backup` makes a data folder',
    input: noInput,
    stream: (context, _input, sink: LineSink<BackupLine>): Promise<void> =>
      send(backupLines(context, sink.signal), sink),
  }),

  'cluster.backup.sessions': streaming({
    method: 'GET',
    path: '/v1/cluster/backup/sessions',
    summary: "A step of a backup: this node's stored sessions, once other nodes have confirmed its pending messages",
    input: noInput,
    async stream({ cluster, broker, config }, _input, sink: LineSink<BackupSessionRow>): Promise<void> {
      const flushed = requireMember(cluster)
        .mirrors.flushed()
        .then(() => true)
      if (!(await within(FLUSH_TIMEOUT_MS, flushed)))
        throw new UserError(
          `Node ${config.name} holds messages that another node does not take`,
          'See `hubctl cluster status`.',
        )
      const stored = broker.sessions.owned().filter((session) => session.stored)
      await send(
        stored.map(({ clientId, parked, deadLetters }) => ({
          clientId,
          moving: parked,
          deadLetters: deadLetters !== undefined,
        })),
        sink,
      )
    },
  }),

  'cluster.backup.read': streaming({
    method: 'POST',
    path: '/v1/cluster/backup/read',
    summary: 'A step of a backup: those of these sessions that this node has, with their messages',
    input: z.strictObject({ clientIds: z.array(z.string()) }),
    async stream({ broker }, { clientIds }, sink: LineSink<BackupLine>): Promise<void> {
      const { sessionLines } = await import('../../cluster/backup/backup.js')
      const slices = new Slices(sink.signal)
      for (const clientId of clientIds) {
        const session = broker.sessions.get(clientId)
        if (session?.stored && !session.parked) await send(sessionLines(broker, session), sink, slices)
      }
    },
  }),
}
