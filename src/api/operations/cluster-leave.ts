import { rm } from 'node:fs/promises'
import { type BackupLine, rowsOf, sessionLines } from '../../cluster/backup/backup.js'
import { withBus } from '../../cluster/nats/direct-bus.js'
import { awaitHandover } from '../../cluster/takeover/await-takeover.js'
import { clusterFolder } from '../../store/node-folder.js'
import { UserError } from '../../text/user-error.js'
import { askWholeCluster, requireCluster, requireMember } from '../cluster/nodes.js'
import type { ApiContext } from '../context.js'
import { NoAnswer } from '../protocol.js'
import { retainedLines } from './cluster-backup.js'

export interface LeaveResult {
  cluster: string
  node: string
  /** The nodes that remain. If there are none, the data folder now holds a copy of all the cluster's data. */
  remaining: string[]
  sessions: number
}

/** Takes this node out of its cluster, and frees its data folder once nothing depends on it. The hub then stops. */
export async function leaveCluster(context: ApiContext): Promise<LeaveResult> {
  const { broker, config } = context
  const cluster = requireCluster(context)
  // This also waits for takeovers, which may need the copies in this node's folder.
  const { answers, unanswered } = await askWholeCluster(context, (api) => api.call('identity', {}))
  if (unanswered.length > 0) throw new NoAnswer(unanswered, 'this node stays')
  const { store } = requireMember(cluster)
  const remaining = answers.filter(({ node }) => !node.self).map(({ node }) => node.name)
  try {
    context.listeners.stopAccepting()
    await context.bridges.stop()
    await broker.stop()
    const sessions = broker.sessions.size
    if (remaining.length === 0)
      for await (const writes of rowsOf(broker, ownLines(context))) await context.store.commit(writes)
    await cluster.stop()
    if (remaining.length > 0 && !(await withBus(config, (bus, signal) => awaitHandover(bus, store, signal)))) {
      throw new UserError(
        'This node has stopped, but no other took it over, so it has not left',
        'Nothing is lost. Run this again.',
      )
    }
    await rm(clusterFolder(config.storage.dir), { recursive: true })
    context.log.info({ cluster: cluster.config.name }, 'left the cluster')
    return { cluster: cluster.config.name, node: config.name, remaining, sessions }
  } finally {
    // Stops only after the response has been written.
    setImmediate(() => void context.stop())
  }
}

/** Copies this node's data. The cluster keeps it too, because stopped nodes may still come back. */
async function* ownLines({ broker }: ApiContext): AsyncGenerator<BackupLine> {
  const done = new Set<object>()
  // A session that expires meanwhile leaves a new dead-letter queue.
  for (
    let left = broker.sessions.owned();
    left.length > 0;
    left = broker.sessions.owned().filter((session) => !done.has(session))
  ) {
    for (const session of left) {
      done.add(session)
      if (session.stored && !session.ended) yield* sessionLines(broker, session)
    }
  }
  yield* retainedLines(broker)
}
