import { editDistance } from '../../config/schema/suggest.js'
import type { Slices } from '../../pacing/slices.js'
import type { Trie, TrieNode } from '../../topics/trie.js'
import type { FilterView } from '../subscribers.js'

type FilterNode = TrieNode<FilterView>

export interface Difference {
  kind: 'case' | 'space' | 'slash' | 'typo' | 'depth' | 'dollar'
  words: string
  /** The topic's level and the filter's, where one is a misspelling of the other. */
  levels?: [string, string]
}

/** A filter that would match the topic but for a small mistake. */
export interface NearMiss {
  subscribers: FilterView
  differences: Difference[]
  /** The topic, corrected to match the filter. */
  meant: string
}

/** Whether the difference may well be intended. */
export const isDeliberate = ({ kind }: Difference): boolean => kind === 'depth' || kind === 'dollar'

const COSTS = { case: 1, space: 1, slash: 2, dollar: 3, typo: 4, depth: 5 }
/** Allows several small mistakes, but only one typo or difference in depth. */
const MAX_COST = 7
const MAX_FOUND = 50
const MAX_STEPS = 20_000
const MAX_TYPO_LENGTH = 64

interface SearchState {
  node: FilterNode
  /** How many of the topic's levels have been consumed. */
  depth: number
  meant: string[]
  differences: Difference[]
  cost: number
}

const normalise = (level: string): string =>
  level
    .replace(/[\s\p{Cf}]/gu, '')
    .normalize()
    .toLowerCase()
/** Quotes a level, and escapes whitespace that a terminal would not show. */
const quoted = (level: string): string =>
  `"${level.replace(/[^\S ]|\p{Cf}/gu, (blank) => `\\u${blank.charCodeAt(0).toString(16).padStart(4, '0')}`)}"`

/** Walks the subscription trie with a budget for mistakes. It caches, so use a new instance for each query. */
export class NearMisses {
  private readonly childCache = new Map<number, Map<string, FilterNode[]>>()

  constructor(
    private readonly trie: Trie<FilterView>,
    private readonly slices: Slices,
  ) {}

  /** The nearest first. Typos are looked for only among at most `typoBreadth` siblings. */
  async of(topic: string, typoBreadth: number): Promise<NearMiss[]> {
    const levels = topic.split('/')
    const found: NearMiss[] = []
    const seen = new Set<number>()
    // Ordered by cost, so that the first path to a filter is the cheapest.
    const open: SearchState[][] = Array.from({ length: MAX_COST + 1 }, () => [])
    open[0].push({ node: this.trie.root, depth: 0, meant: [], differences: [], cost: 0 })
    let steps = 0
    for (const states of open) {
      for (const state of states) {
        if (++steps > MAX_STEPS || found.length >= MAX_FOUND) return found
        const { node, depth, meant, differences, cost } = state
        if (node.value && depth === levels.length && !seen.has(node.id)) {
          seen.add(node.id)
          if (cost > 0) found.push({ subscribers: node.value, differences, meant: meant.join('/') })
        }
        await this.step(state, levels, typoBreadth, (child, taken, written, difference) => {
          const total = cost + (difference ? COSTS[difference.kind] : 0)
          open[total]?.push({
            node: child,
            depth: depth + taken,
            meant: [...meant, ...written],
            differences: difference ? [...differences, difference] : differences,
            cost: total,
          })
        })
        if (this.slices.due()) await this.slices.pause()
      }
    }
    return found
  }

  private async step(
    { node, depth, cost }: SearchState,
    levels: string[],
    typoBreadth: number,
    enqueue: (child: FilterNode, taken: number, written: string[], difference?: Difference) => void,
  ): Promise<void> {
    const level: string | undefined = levels[depth]
    const rest = levels.slice(depth)
    const hidden: Difference | undefined =
      node.parent === undefined && level?.startsWith('$')
        ? { kind: 'dollar', words: 'a wildcard in the first level does not match a topic that begins with $' }
        : undefined
    const empty = node.child('')
    if (node.rest) enqueue(node.rest, rest.length, rest, hidden)
    if (empty && level !== '') enqueue(empty, 0, [''], slash('filter', node.parent === undefined, level === undefined))
    if (level === undefined) {
      const words = 'the filter has one more level, and + does not match a level that is missing'
      if (node.plus) enqueue(node.plus, 0, ['+'], { kind: 'depth', words })
      return
    }
    if (node.plus) enqueue(node.plus, 1, [level], hidden)
    if (level === '') enqueue(node, 1, [], slash('topic', depth === 0, rest.length === 1))
    else if (node.value) {
      const words = `the topic goes on with ${quoted(`/${rest.join('/')}`)}, and only # matches further levels`
      enqueue(node, rest.length, [], { kind: 'depth', words })
    }
    if (node.leaf) return
    const siblings = await this.childrenOf(node)
    const key = normalise(level)
    for (const child of siblings.get(key) ?? []) enqueue(child, 1, [child.level], spelling(level, child.level))
    if (cost + COSTS.typo > MAX_COST || siblings.size > typoBreadth || key.length > MAX_TYPO_LENGTH) return
    await this.slices.each(siblings, ([other, [child]]) => {
      if (!isTypo(key, other)) return
      const words = `the topic has ${quoted(level)} where the filter has ${quoted(child.level)}`
      enqueue(child, 1, [child.level], { kind: 'typo', words, levels: [level, child.level] })
    })
  }

  /** The children that are not wildcards, keyed by their normalised level. */
  private async childrenOf(node: FilterNode): Promise<Map<string, FilterNode[]>> {
    const known = this.childCache.get(node.id)
    if (known) return known
    const children = new Map<string, FilterNode[]>()
    await this.slices.each(node.children(), (child) => {
      if (child.level === '+' || child.level === '#') return
      const key = normalise(child.level)
      children.get(key)?.push(child) ?? children.set(key, [child])
    })
    this.childCache.set(node.id, children)
    return children
  }
}

function slash(owner: string, first: boolean, last: boolean): Difference {
  return { kind: 'slash', words: `the ${owner} has a ${first ? 'leading' : last ? 'trailing' : 'doubled'} slash` }
}

/** Describes how two levels differ that are equal once normalised. */
function spelling(ours: string, theirs: string): Difference | undefined {
  if (ours === theirs) return undefined
  const pair = `the topic has ${quoted(ours)} where the filter has ${quoted(theirs)}`
  if (ours.normalize() === theirs.normalize())
    return { kind: 'case', words: `an accent is encoded another way: ${pair}` }
  if (ours.toLowerCase() === theirs.toLowerCase()) return { kind: 'case', words: `letter case: ${pair}` }
  return { kind: 'space', words: `a space: ${pair}` }
}

function isTypo(ours: string, theirs: string): boolean {
  const shorter = Math.min(ours.length, theirs.length)
  const allowed = shorter >= 8 ? 2 : shorter >= 3 ? 1 : 0
  return ours !== theirs && Math.abs(ours.length - theirs.length) <= allowed && editDistance(ours, theirs) <= allowed
}
