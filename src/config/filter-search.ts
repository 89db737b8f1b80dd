import type { Trie, TrieNode } from '../topics/trie.js'

/**
 * Narrows a trie to the values whose filters may cover, or overlap, another filter, so that `covers` or `overlaps`
 * need not be asked about every one.
 */
export function candidates<Value>(trie: Trie<Value>, filter: string, relation: 'covers' | 'overlaps'): Value[] {
  const levels = filter === '#' ? ['+', '#'] : filter.split('/')
  const found: Value[] = []
  const visit = (node: TrieNode<Value> | undefined, depth: number): void => {
    if (!node) return
    const level = levels[depth]
    if (level === '#' && relation === 'overlaps') {
      for (const value of trie.values(node)) found.push(value)
      return
    }
    if (node.rest?.value !== undefined) found.push(node.rest.value)
    if (level === undefined) {
      if (node.value !== undefined) found.push(node.value)
    } else if (level === '+' && relation === 'overlaps') {
      for (const child of node.children()) if (child !== node.rest) visit(child, depth + 1)
    } else if (level !== '#') {
      if (level !== '+') visit(node.child(level), depth + 1)
      visit(node.plus, depth + 1)
    }
  }
  visit(trie.root, 0)
  return found
}
