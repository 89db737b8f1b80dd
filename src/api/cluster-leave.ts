import { rm } from 'node:fs/promises'
import { type BackupLine, rowsOf, sessionLines } from '../cluster/backup.js'
import { withBus } from '../cluster/direct-bus.js'
import { awaitHandover } from '../cluster/handover-watch.js'
import type { Hub } from '../hub.js'
import { clusterFolder } from '../store/node-folder.js'
import { UserError } from '../text/user-error.js'
import { askWholeCluster, requireCluster, requireMember } from './nodes.js'
import { retainedLines } from './operations/cluster-backup.js'
import { NoAnswer } from './protocol.js'

export interface LeaveResult {
  cluster: string
  node: string
  /** The nodes that remain. If there are none, the data folder now holds a copy of all the cluster's data. */
  remaining: string[]
  sessions: number
}

/** Takes this node out of its cluster, and frees its data folder once nothing depends on it. The hub then stops. */
export async function leaveCluster(hub: Hub): Promise<LeaveResult> {
  const { broker, config } = hub
  const cluster = requireCluster(hub)
  // This also waits for takeovers, which may need the copies in this node's folder.
  const { answers, unanswered } = await askWholeCluster(hub, (api) => api.call('identity', {}))
  if (unanswered.length > 0) throw new NoAnswer(unanswered, 'this node stays')
  const { store } = requireMember(cluster)
  const remaining = answers.filter(({ node }) => !node.self).map(({ node }) => node.name)
  try {
    hub.listeners.stopAccepting()
    await hub.bridges.stop()
    await broker.stop()
    const sessions = broker.sessions.size
    if (remaining.length === 0) for await (const writes of rowsOf(broker, ownLines(hub))) await hub.store.commit(writes)
    await cluster.stop()
    if (remaining.length > 0 && !(await withBus(config, (bus, signal) => awaitHandover(bus, store, signal)))) {
      throw new UserError(
        'This node has stopped, but no other took it over, so it has not left',
        'Nothing is lost. Run this again.',
      )
    }
    await rm(clusterFolder(config.storage.dir), { recursive: true })
    hub.log.info({ cluster: cluster.config.name }, 'left the cluster')
    return { cluster: cluster.config.name, node: config.name, remaining, sessions }
  } finally {
    // Stops only after the response has been written.
    setImmediate(() => void hub.stop())
  }
}

/** Copies this node's data. The cluster keeps it too, because stopped nodes may still come back. */
async function* ownLines({ broker }: Hub): AsyncGenerator<BackupLine> {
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
