import { z } from 'zod'
import type { FilterSubscribers } from '../../broker/index.js'
import { subscriberLists } from '../../observe/subscribers.js'
import { UserError } from '../../text/user-error.js'
import { Topic } from '../../topics/topic.js'
import { nodeFacts } from '../cluster/doctor.js'
import { nodeRows, requireCluster } from '../cluster/nodes.js'
import { fromSharedCopy } from '../cluster/relay.js'
import { noInput, topicName } from '../fields.js'
import { listing } from '../listing.js'
import { operation } from '../operation.js'
import type { LeaveResult } from './cluster-leave.js'

export interface ClusterRoute {
  filter: string
  /** How many subscriptions each node has. */
  nodes: Record<string, number>
}

function routeOf(subscribers: FilterSubscribers, own: string): ClusterRoute {
  const nodes = new Map<string, number>()
  for (const list of subscriberLists(subscribers)) {
    for (const { session } of list) nodes.set(session.node ?? own, (nodes.get(session.node ?? own) ?? 0) + 1)
  }
  return { filter: subscribers.filter, nodes: Object.fromEntries(nodes) }
}

export const cluster = {
  'cluster.status': operation({
    method: 'GET',
    path: '/v1/cluster',
    summary: 'The nodes of the cluster, as this one sees them',
    input: noInput,
    run(context) {
      const joined = requireCluster(context)
      const { config, natsServer: nats, cutOff } = joined
      return { cluster: config.name, node: context.config.name, nats, cutOff, nodes: nodeRows(joined) }
    },
  }),

  'cluster.routes': listing({
    path: '/v1/cluster/routes',
    summary: 'Each filter, and the nodes that have subscribers to it',
    filters: { topic: topicName.optional().describe('Only the filters that match this topic.') },
    across: fromSharedCopy,
    *items(context, { topic }) {
      const { trie } = context.broker.subscriptions
      requireCluster(context)
      for (const subscribers of topic === undefined ? trie.values() : trie.matching(Topic.of(topic))) {
        if (subscribers.subscriptions !== undefined || subscribers.groups !== undefined) yield subscribers
      }
    },
    text: ({ filter }) => filter,
    sorts: { filter: ({ filter }) => filter },
    row: (subscribers, context) => routeOf(subscribers, context.config.name),
  }),

  'cluster.facts': nodeFacts,

  'cluster.leave': operation({
    method: 'POST',
    path: '/v1/cluster/leave',
    summary: 'Take this node out of its cluster for good, and stop it',
    input: noInput,
    run: async (context): Promise<LeaveResult> => (await import('./cluster-leave.js')).leaveCluster(context),
  }),

  'cluster.force-leave': operation({
    method: 'DELETE',
    path: '/v1/cluster/nodes/{node}',
    summary: 'Take over the sessions of a node now, without waiting for its heartbeats to time out',
    input: z.strictObject({ node: z.string().describe('Its name or id.') }),
    async run(context, { node }) {
      const { incarnation, cutOff } = requireCluster(context)
      if (incarnation === undefined || cutOff !== undefined)
        throw new UserError(`This node is cut off: ${cutOff}`, 'Ask another node.')
      await incarnation.failureDetector.force(node)
      return { node, takenOverBy: context.config.name }
    },
  }),
}
