import type { ApiClient } from '../../api/client/client.js'
import type { ResultOf, StreamLineOf } from '../../api/client/operation-types.js'
import { unlessUnsupported } from '../../api/protocol.js'
import { renderTable } from '../layout/table.js'
import { renderBridges } from '../views/bridges.js'
import { renderCluster, withNode } from '../views/cluster.js'
import { TOPIC_COLUMNS } from '../views/messages.js'
import { clientColumns } from '../views/sessions.js'
import { renderListeners, renderStatus } from '../views/status.js'

const BUSIEST = 10

/** What the overview shows besides the status. */
export interface Activity {
  /** One sample per second, oldest first. */
  history: ResultOf<'metrics.history'>
  /** Busiest first, like `topics`. */
  clients: StreamLineOf<'clients.list'>[]
  topics: StreamLineOf<'topics.list'>[]
  listeners: ResultOf<'listeners.list'>
  bridges: ResultOf<'bridges.list'>
  cluster?: ResultOf<'cluster.status'>
}

export type TopSnapshot = Activity & { status: ResultOf<'status'> }

export async function readActivity(
  api: ApiClient,
  limit: number,
  { measure = false, cluster: all = false, signal }: { measure?: boolean; cluster?: boolean; signal?: AbortSignal },
): Promise<Activity> {
  const [history, clients, topics, listeners, bridges, cluster] = await Promise.all([
    api.call('metrics.history', { cluster: all }, signal),
    unlessUnsupported(api.call('clients.list', { sort: 'rate', limit, measure, cluster: all }, signal)),
    api.call('topics.list', { sort: 'rate', limit, filter: '#', cluster: all }, signal),
    api.call('listeners.list', {}, signal),
    api.call('bridges.list', {}, signal),
    unlessUnsupported(api.call('cluster.status', {}, signal)),
  ])
  return { history, clients: clients?.items ?? [], topics: topics.items, listeners, bridges, cluster }
}

/** Takes a second, to measure the clients' rates. */
export async function takeSnapshot(api: ApiClient, cluster = false): Promise<TopSnapshot> {
  const activity = await readActivity(api, BUSIEST, { measure: true, cluster })
  return { status: await api.call('status', { cluster }), ...activity }
}

export function renderSnapshot({ status, clients, topics, listeners, bridges, cluster }: TopSnapshot): string {
  const sections = [
    renderStatus(status),
    clients.length > 0 && renderTable(clients, withNode(clients, clientColumns(true))),
    topics.length > 0 && renderTable(topics, withNode(topics, TOPIC_COLUMNS)),
    renderListeners(listeners),
    bridges.length > 0 && renderBridges(bridges),
    cluster && renderCluster(cluster),
  ]
  return sections.filter(Boolean).join('\n\n')
}
