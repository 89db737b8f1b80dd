import type { Trie, TrieNode } from './trie.js'

/**
 * The reverse of `Trie.match`: given a trie of topic names, yields the values of those that match a filter. It yields
 * undefined for every other node that it visits, so that the caller can pause. The trie may change between steps.
 */
export function* namesMatching<Value>(trie: Trie<Value>, filter: string): Generator<Value | undefined> {
  const levels = filter.split('/')
  const pending: Iterator<TrieNode<Value>>[] = [[trie.root].values()]
  const restAt = levels.at(-1) === '#' ? levels.length - 1 : Number.POSITIVE_INFINITY
  while (pending.length > 0) {
    const depth = pending.length - 1
    const { done, value: node } = pending[depth].next()
    if (done) {
      pending.pop()
      continue
    }
    if (depth === 1 && node.reserved && (levels[0] === '+' || levels[0] === '#')) continue // [MQTT-4.7.2-1]
    yield depth >= restAt || depth === levels.length ? node.value : undefined
    if (node.leaf) continue
    if (depth >= restAt || levels[depth] === '+') pending.push(node.children())
    else if (depth < levels.length) {
      const child = node.child(levels[depth])
      if (child !== undefined) pending.push([child].values())
    }
  }
}
