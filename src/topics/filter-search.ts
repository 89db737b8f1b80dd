import type { Trie, TrieNode } from './trie.js'

export type Relation = 'covers' | 'overlaps'

/**
 * Calls `pick` for the values of a trie whose filters may cover, or overlap, `filter`, and returns its first result.
 * This only narrows the candidates: `pick` must still test each with `covers` or `overlaps`.
 */
export function searchFilters<Value, Found>(
  trie: Trie<Value>,
  filter: string,
  relation: Relation,
  pick: (value: Value) => Found | undefined,
): Found | undefined {
  const levels = filter === '#' ? ['+', '#'] : filter.split('/')
  const offer = (value: Value | undefined): Found | undefined => (value === undefined ? undefined : pick(value))
  const visit = (node: TrieNode<Value> | undefined, depth: number): Found | undefined => {
    if (!node) return undefined
    const level = levels[depth]
    if (level === '#' && relation === 'overlaps') return first(trie.values(node), pick)
    const found = offer(node.rest?.value)
    if (found !== undefined || level === '#') return found
    if (level === undefined) return offer(node.value)
    if (level !== '+') return visit(node.child(level), depth + 1) ?? visit(node.plus, depth + 1)
    if (relation === 'covers') return visit(node.plus, depth + 1)
    return first(node.children(), (child) => (child.level === '#' ? undefined : visit(child, depth + 1)))
  }
  return visit(trie.root, 0)
}

function first<Item, Found>(items: Iterable<Item>, pick: (item: Item) => Found | undefined): Found | undefined {
  for (const item of items) {
    const found = pick(item)
    if (found !== undefined) return found
  }
  return undefined
}
