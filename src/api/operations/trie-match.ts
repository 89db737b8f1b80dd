import { z } from 'zod'
import type { FilterView } from '../../observe/subscribers.js'
import { Slices } from '../../pacing/slices.js'
import type { TrieNode } from '../../topics/trie.js'
import { topicName } from '../fields.js'
import { operation } from '../operation.js'
import { NAMED_SUBSCRIBERS, type TrieRow, trieRow } from './trie.js'

/** If a node has more children than this, only those that the topic reaches are sent. */
const FEW_CHILDREN = 6
/** A topic of n levels can reach 2^n nodes. */
const MAX_NODES = 2000

type FilterNode = TrieNode<FilterView>

export interface MatchNode extends TrieRow {
  /**
   * `match`: this filter matches the topic. `way`: one below it does. `reached`: the topic gets here, but nothing
   * matches. `aside`: the topic does not get here.
   */
  light: 'match' | 'way' | 'reached' | 'aside'
  below: MatchLevel
}

export interface MatchLevel {
  nodes: MatchNode[]
  /** Children that were left out. */
  more: number
}

export const trieMatch = {
  'trie.match': operation({
    method: 'GET',
    path: '/v1/trie/match',
    summary: 'The branches of the subscription trie that a topic walks, and the filters that match it',
    input: z.strictObject({ topic: topicName }),
    run({ broker }, { topic }, signal): Promise<MatchLevel> {
      const levels = topic.split('/')
      const slices = new Slices(signal)
      let room = MAX_NODES

      async function visit(node: FilterNode, depth: number): Promise<MatchNode> {
        const row = trieRow(node, NAMED_SUBSCRIBERS)
        const matches = node.value !== undefined && (node.level === '#' || depth === levels.length)
        const below = await levelUnder(node, depth)
        const leads = below.nodes.some(({ light }) => light === 'match' || light === 'way')
        return { ...row, light: matches ? 'match' : leads ? 'way' : 'reached', below }
      }

      async function levelUnder(parent: FilterNode, depth: number): Promise<MatchLevel> {
        const level = levels.at(depth)
        const wild = depth > 0 || !topic.startsWith('$') // [MQTT-4.7.2-1]
        const reached = [wild && parent.rest, level !== undefined && wild && parent.plus]
        if (level !== undefined) reached.push(parent.child(level))
        const few: FilterNode[] = []
        let total = 0
        await slices.each(parent.children(), (child) => total++ < FEW_CHILDREN && few.push(child))
        const nodes: MatchNode[] = []
        for (const node of total > FEW_CHILDREN ? reached : few) {
          if (!node || room-- <= 0) continue
          if (reached.some((each) => each && each.id === node.id)) nodes.push(await visit(node, depth + 1))
          else nodes.push({ ...trieRow(node, NAMED_SUBSCRIBERS), light: 'aside', below: { nodes: [], more: 0 } })
        }
        return { nodes: nodes.sort((a, b) => (a.level < b.level ? -1 : 1)), more: total - nodes.length }
      }

      return levelUnder(broker.subscriptions.trie.root, 0)
    },
  }),
}
