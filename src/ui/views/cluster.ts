import chalk from 'chalk'
import type { ResultOf } from '../../api/client/operation-types.js'
import type { NodeRow } from '../../api/cluster/nodes.js'
import type { OnNode } from '../../api/listing.js'
import type { ClusterRoute } from '../../api/operations/cluster.js'
import type { LeaveResult } from '../../api/operations/cluster-leave.js'
import { printable } from '../../text/printable.js'
import { formatAge, formatBytes, formatCount, plural } from '../layout/format.js'
import { type Column, renderFields, renderTable } from '../layout/table.js'
import type { RestoreResult } from '../tasks/cluster-membership.js'

/** Puts a NODE column first, if the rows are those of a whole cluster. */
export function withNode<Row>(rows: Row[], columns: Column<Row>[]): Column<Row>[] {
  const nodeOf = (row: Row): string | undefined => (row as OnNode).node
  return rows.some(nodeOf) ? [{ title: 'node', value: nodeOf }, ...columns] : columns
}

const NODE_COLUMNS: Column<NodeRow>[] = [
  { title: 'NODE', value: ({ name, self }) => (self ? `${name} (this one)` : name) },
  {
    title: 'STATE',
    value: ({ state, takenOverBy }) => (takenOverBy === undefined ? state : `${state}, to ${takenOverBy}`),
    paint: (text, { state }) => (state === 'running' ? chalk.green(text) : chalk.yellow(text)),
  },
  { title: 'STARTED', value: ({ startedAt }) => formatAge(startedAt) },
  { title: 'CLIENTS', value: ({ clients }) => clients },
  { title: 'SESSIONS', value: ({ sessions }) => sessions },
  {
    title: 'PENDING',
    value: ({ pendingBytes }) => (pendingBytes === undefined ? undefined : formatBytes(pendingBytes)),
    right: true,
  },
  { title: 'ID', value: ({ id }) => id },
]

export const ROUTE_COLUMNS: Column<ClusterRoute>[] = [
  { title: 'FILTER', value: ({ filter }) => filter },
  {
    title: 'NODES (SUBSCRIPTIONS)',
    value: ({ nodes }) =>
      Object.entries(nodes)
        .map(([node, count]) => `${node} (${formatCount(count)})`)
        .sort()
        .join(', '),
  },
]

export function renderCluster({ cluster, node, nats, cutOff, nodes }: ResultOf<'cluster.status'>): string {
  const fields = renderFields([
    ['cluster', cluster],
    ['node', cutOff === undefined ? node : `${node}, cut off: ${cutOff}`, cutOff === undefined ? undefined : chalk.red],
    ['NATS', nats || 'not connected'],
  ])
  if (nodes.length === 0) return fields
  return [fields, renderTable(nodes, NODE_COLUMNS), ...explainMissing(nodes)].join('\n\n')
}

function explainMissing(nodes: NodeRow[]): string[] {
  const namesIn = (wanted: NodeRow['state']): string[] =>
    nodes.filter(({ state }) => state === wanted).map(({ name }) => name)
  const running = namesIn('running')
  return [...new Set(namesIn('missing'))].map((name) =>
    printable(
      running.includes(name)
        ? `${name} is running. Its missing row is its store from before it last joined, which NATS lost. A copy is put back once the other missing nodes return, or a client needs it.`
        : `NATS lost the store of ${name}. Start that node so that it puts its copy back, or see \`hubctl cluster force-leave\`.`,
    ),
  )
}

export function renderLeaveResult({ cluster, node, remaining, sessions }: LeaveResult): string {
  const where =
    remaining.length > 0
      ? `Its ${plural(sessions, 'session')} stay in the cluster, on ${remaining.join(', ')}.`
      : `No other node was running, so its data folder now has a copy of the cluster's ${plural(sessions, 'session')} and retained messages.`
  const next = 'Remove or change its cluster key before you start it, or it joins again.'
  return [`${node} has left the cluster ${cluster}, and has stopped.`, where, next].map(printable).join('\n')
}

export function renderRestored({ cluster, sessions, retained, collisions, takenOver }: RestoreResult): string {
  const what = `${plural(sessions, 'session')} and ${plural(retained, 'retained message')}`
  return [
    printable(`Added ${what} to the cluster ${cluster}.`),
    ...(takenOver ? [] : ['No node is running: the first to start takes them.']),
    ...(collisions > 0
      ? [
          `The cluster already had ${formatCount(collisions)} of the client ids or topics. The backup's messages for those are in \`hubctl dead-letters list\`.`,
        ]
      : []),
  ].join('\n')
}
