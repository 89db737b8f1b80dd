import { z } from 'zod'
import { countPackets } from '../../broker/model/counters.js'
import { asWritten } from '../../config/schema/as-written.js'
import { jsonWithoutSecrets } from '../../config/secrets.js'
import { PUBLISH } from '../../mqtt/packet.js'
import { unexpectedDrops } from '../../observe/monitoring/metrics.js'
import type { Alarm } from '../../observe/monitoring/monitor.js'
import type { SourceInfo } from '../../observe/source/event-source.js'
import type { Gap } from '../../observe/trace/lines.js'
import { isoTime } from '../../text/phrases.js'
import { version } from '../../version.js'
import { totals, withNodes } from '../cluster/merge.js'
import type { NodeAnswers } from '../cluster/nodes.js'
import { joined } from '../cluster/relay.js'
import type { ApiContext } from '../context.js'
import { nodeOrCluster, noInput } from '../fields.js'
import type { OnNode } from '../listing.js'
import { operation } from '../operation.js'
import { ApiError } from '../protocol.js'

export interface BrokerIdentity {
  name: string
  /** The name of its cluster. */
  cluster?: string
  pid: number
  configFile?: string
  dataFolder: string
  listeners: string[]
  /** Set if an observer answers, for a proxy, a subscriber or a recording. */
  source?: SourceInfo
}

const identityOf = ({ config, listeners }: ApiContext): BrokerIdentity => ({
  name: config.name,
  cluster: config.cluster?.name,
  pid: process.pid,
  configFile: config.file,
  dataFolder: config.storage.dir,
  listeners: listeners.list().flatMap(({ url, state }) => (state === 'listening' ? url : [])),
})

function statusOf(context: ApiContext) {
  const { sessions, subscriptions, retained, counters, quota, backlog, config } = context.broker
  const { received, sent, dropped } = context.monitor.rates()
  return {
    ...identityOf(context),
    version: version(),
    startedAt: isoTime(context.startedAt),
    uptimeMs: Date.now() - context.startedAt,
    api: context.api.url,
    clients: sessions.online,
    sessions: sessions.size,
    subscriptions: subscriptions.count,
    routes: config.routes.length,
    retained: retained.count,
    messages: {
      received: countPackets(counters.received, PUBLISH),
      sent: countPackets(counters.sent, PUBLISH),
      dropped: unexpectedDrops(counters),
      unmatched: counters.drops['no-subscribers'],
      held: backlog.slots.count,
    },
    rates: { received, sent, dropped },
    storage: { bytes: quota.storedBytes, max: config.storage.max, failure: quota.storeFailure },
    alarms: context.monitor.alarms.list() as (Alarm & OnNode)[],
  }
}

/** `unanswered` lists the nodes that cluster-wide counts leave out. `endsAt` is set for a recording, and `gaps` are what an observer's counts lack. */
type Status = ReturnType<typeof statusOf> & { unanswered?: string[]; endsAt?: string; gaps?: Gap[] }

/**
 * Adds up the counts. Other fields are those of the queried node, and so is `retained`, which every node has in full.
 */
function joinStatus(results: NodeAnswers<Status>): Status {
  const all = results.answers.map(({ answer }) => answer)
  const each = <Key extends keyof Status>(key: Key): Status[Key][] => all.map((status) => status[key])
  return {
    ...all[0],
    ...totals(all, 'clients', 'sessions', 'subscriptions'),
    messages: totals(each('messages'), 'received', 'sent', 'dropped', 'unmatched', 'held'),
    rates: totals(each('rates'), 'received', 'sent', 'dropped'),
    storage: { ...all[0].storage, ...totals(each('storage'), 'bytes', 'max') },
    alarms: withNodes(results, ({ alarms }) => alarms),
    unanswered: results.unanswered,
  }
}

export const broker = {
  health: operation({
    method: 'GET',
    path: '/health',
    tokenScope: 'metrics',
    summary: 'Whether the broker serves: 503 while it stops, or cannot write its store',
    input: noInput,
    open: true,
    run({ broker: { stopping, quota } }) {
      if (stopping) throw new ApiError(503, 'The broker is shutting down')
      if (quota.storeFailure !== undefined) throw new ApiError(503, 'The store cannot be written')
      return { status: 'ok' }
    },
  }),

  identity: operation({
    method: 'GET',
    path: '/v1/identity',
    summary: 'Which broker this is',
    input: noInput,
    run: identityOf,
  }),

  status: operation({
    method: 'GET',
    path: '/v1/status',
    summary: 'What the broker holds and is doing',
    input: nodeOrCluster,
    across: joined(joinStatus),
    run: (context): Status => statusOf(context),
  }),

  'status.runtime': operation({
    method: 'GET',
    path: '/v1/status/runtime',
    summary: 'The process: CPU, memory, garbage collection, event-loop lag and descriptors',
    input: noInput,
    run: (context) => context.monitor.runtime(),
  }),

  config: operation({
    method: 'GET',
    path: '/v1/config',
    summary: 'The settings in force, with secrets hidden. Durations are in ms and sizes in bytes',
    input: noInput,
    contentType: 'application/json',
    run: ({ config }) => jsonWithoutSecrets(config),
  }),

  'config.settings': operation({
    method: 'GET',
    path: '/v1/config/settings',
    summary: 'The settings in force, with secrets hidden, in the keys and units of a config file',
    input: noInput,
    contentType: 'application/json',
    run: ({ config }) => jsonWithoutSecrets(asWritten(config)),
  }),

  reload: operation({
    method: 'POST',
    path: '/v1/reload',
    summary: 'Read the config file again. A bad file changes nothing',
    input: noInput,
    run: async (context) => ({ file: context.config.file, ...(await context.reload()) }),
  }),

  'reload.dry-run': operation({
    method: 'GET',
    path: '/v1/reload/dry-run',
    summary: 'What a reload would do to the live sessions and to the recorded traffic',
    input: z.strictObject({ since: z.number().min(0).default(86_400_000).describe('How many ms to look back.') }),
    run: async (context, { since }, signal) =>
      (await import('../what-if/reload-dry-run.js')).reloadDryRun(context, since, signal),
  }),
}
