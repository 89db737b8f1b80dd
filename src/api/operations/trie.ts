import { z } from 'zod'
import type { QoS } from '../../mqtt/packet.js'
import { type FilterView, subscriberLists } from '../../observe/subscribers.js'
import type { LineSink } from '../../pacing/line-sink.js'
import { Slices } from '../../pacing/slices.js'
import { Topic } from '../../topics/topic.js'
import type { Trie, TrieNode } from '../../topics/trie.js'
import { topicName } from '../fields.js'
import { listing } from '../listing.js'
import { streaming } from '../operation.js'
import { notFound } from '../protocol.js'

export const NAMED_SUBSCRIBERS = 20

type FilterNode = TrieNode<FilterView>

/** All that these operations read, so that an observer can answer them too. */
export interface TrieContext {
  broker: { subscriptions: { trie: Trie<FilterView> } }
}

export interface TrieRow {
  level: string
  /** The levels from the root to here. */
  filter: string
  leaf: boolean
  subscriberCount: number
  /** The first few, unless the whole trie was requested. Subscribers on other nodes have `node`. */
  subscribers: { clientId: string; qos: QoS; online: boolean; group?: string; node?: string }[]
  routes: { target: string; line?: number }[]
}

export interface TrieLine extends TrieRow {
  /** 0 where the walk began. */
  depth: number
  /** The last of its parent's children to be sent. */
  last: boolean
  /** Children of its parent that were left out after it. */
  more: number
}

const filterOf = ({ level, parent }: FilterNode): string => (parent?.parent ? `${filterOf(parent)}/${level}` : level)

export function trieRow(node: FilterNode, named: number): TrieRow {
  const { routes = [] } = node.value ?? {}
  const lists = subscriberLists(node.value ?? {})
  return {
    level: node.level,
    filter: filterOf(node),
    leaf: node.leaf,
    subscriberCount: lists.reduce((count, { length }) => count + length, 0),
    subscribers: lists
      .flatMap((list) => list.slice(0, named))
      .slice(0, named)
      .map(({ session, qos, group }) => ({
        clientId: session.clientId,
        qos,
        online: session.mirror ? session.online : !!session.connection,
        group,
        node: session.node,
      })),
    routes: routes.map(({ config: { target, line } }) => ({ target, line })),
  }
}

const nodeAt = ({ broker: { subscriptions } }: TrieContext, filter: string | undefined): FilterNode | undefined =>
  filter === undefined ? subscriptions.trie.root : subscriptions.trie.node(filter)

/** The ids of the nodes whose filters match the topic (true), and those on the way to them (false). */
function pathsMatching({ broker: { subscriptions } }: TrieContext, topic: string): Map<number, boolean> {
  const paths = new Map<number, boolean>()
  for (const { filter } of subscriptions.trie.matching(Topic.of(topic))) {
    const match = subscriptions.trie.node(filter)
    for (let node = match; node; node = node.parent) paths.set(node.id, node === match || paths.get(node.id) === true)
  }
  return paths
}

export const trie = {
  'trie.children': listing({
    path: '/v1/trie/children',
    summary: 'The children of one node of the subscription trie',
    filters: { parent: z.string().optional().describe("The node's `filter`. Without it, the root.") },
    items: (context, { parent }) => nodeAt(context, parent)?.children() ?? [],
    text: ({ level }) => level,
    sorts: { level: ({ level }) => level },
    row: (node) => trieRow(node, NAMED_SUBSCRIBERS),
  }),

  'trie.walk': streaming({
    method: 'GET',
    path: '/v1/trie',
    summary: 'The subscription trie, depth first, with the subscribers and routes of each node',
    input: z.strictObject({
      under: z.string().optional().describe('Only this branch.'),
      topic: topicName.optional().describe('Only the branches that this topic matches.'),
      depth: z.int().min(1).optional().describe('The most levels to send.'),
      breadth: z.int().min(1).optional().describe('The most children, and subscribers, to send for a node.'),
    }),
    async stream(context, { under, topic, depth: maxDepth = Infinity, breadth = Infinity }, sink: LineSink<TrieLine>) {
      const slices = new Slices(sink.signal)
      const paths = topic === undefined ? undefined : pathsMatching(context, topic)
      async function walk(nodes: Iterable<FilterNode>, depth: number): Promise<void> {
        const named: { node: FilterNode; level: string }[] = []
        await slices.each(nodes, (node) => {
          if (paths?.has(node.id) !== false) named.push({ node, level: node.level })
        })
        const sent = await slices.sort(named, (a, b) => (a.level < b.level ? -1 : 1), breadth)
        for (const [index, { node }] of sent.entries()) {
          const last = index === sent.length - 1
          const passedBy = paths?.get(node.id) === false && { subscriberCount: 0, subscribers: [], routes: [] }
          sink.write({
            ...trieRow(node, breadth),
            ...passedBy,
            depth,
            last,
            more: last ? named.length - sent.length : 0,
          })
          if (sink.congested) await sink.drained()
          if (slices.due()) await slices.pause()
          if (!node.leaf && depth + 1 < maxDepth) await walk(node.children(), depth + 1)
        }
      }
      const start = nodeAt(context, under)
      if (start === undefined)
        throw notFound(`No filter begins with ${under}`, 'Give whole levels, such as plant/line1.')
      await walk(under === undefined ? start.children() : [start], 0)
    },
  }),
}
