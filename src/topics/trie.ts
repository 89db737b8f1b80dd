import type { Topic } from './topic.js'
import { LevelNode, NODE_BYTES, type RestNode, type TrieNode } from './trie-node.js'

export type { TrieNode }

type AnyNode<Value> = LevelNode<Value> | RestNode<Value>

/** How often the last match had to follow both a literal level and a `+`. */
let forks = 0

/** The level that begins at `start`. Taking one level at a time is several times as fast as `split`. */
function levelAt(filter: string, start: number): string {
  const slash = filter.indexOf('/', start)
  return filter.slice(start, slash < 0 ? filter.length : slash)
}

/** A map from topic filters to values that finds every filter matching a topic. Filters must be valid. */
export class Trie<Value> {
  readonly root = new LevelNode<Value>('', undefined)
  size = 0
  /** Increases whenever a filter is added or removed. */
  version = 1
  /** The memory that the nodes take. */
  bytes = 0

  node(filter: string): TrieNode<Value> | undefined {
    let node: AnyNode<Value> | undefined = this.root
    for (let at = 0; node !== undefined && at <= filter.length; ) {
      const level = levelAt(filter, at)
      node = node.child(level)
      at += level.length + 1
    }
    return node
  }

  /** Like `node`, for a topic name, without allocating a string. */
  find(topic: Topic): TrieNode<Value> | undefined {
    let node: LevelNode<Value> | undefined = this.root
    for (let index = 0; node !== undefined && index < topic.levels; index++) node = node.literalFor(topic, index)
    return node
  }

  get(filter: string): Value | undefined {
    return this.node(filter)?.value
  }

  /** The filter's value, made by `create` if it has none. */
  ensure(filter: string, create: (filter: string) => Value): Value {
    let node: AnyNode<Value> = this.root
    for (let at = 0; at <= filter.length; ) {
      const level = levelAt(filter, at)
      node = node.child(level) ?? this.addNode(node as LevelNode<Value>, level)
      at += level.length + 1
    }
    if (node.value === undefined) {
      node.value = create(filter)
      this.size++
      this.version++
    }
    return node.value
  }

  delete(filter: string): void {
    let node = this.node(filter) as AnyNode<Value> | undefined
    if (node?.value === undefined) return
    node.value = undefined
    this.size--
    this.version++
    for (; node.parent && node.leaf && node.value === undefined; node = node.parent) {
      node.parent.removeChild(node)
      this.bytes -= node.bytes
    }
  }

  /** The most that `ensure` can add to `bytes`. */
  static largestGrowth(levels: number, size: number): number {
    return levels * NODE_BYTES + size
  }

  /** The cost of the last `match` on any trie: how many extra branches it followed. */
  static get lastForks(): number {
    return forks
  }

  *values(node: TrieNode<Value> = this.root): Generator<Value> {
    if (node.value !== undefined) yield node.value
    for (const child of node.children()) yield* this.values(child)
  }

  /** Writes the matching values at the start of `found`, which the caller reuses, and returns their number. */
  match(topic: Topic, found: Value[]): number {
    forks = 0
    if (!topic.reserved) return walk(this.root, topic, 0, found, 0)
    topic.split()
    const first = this.root.literalFor(topic, 0)
    return first === undefined ? 0 : walk(first, topic, 1, found, 0)
  }

  /** Like `match`, but allocates the result. For callers off the fast path. */
  matching(topic: Topic): Value[] {
    const found: Value[] = []
    this.match(topic, found)
    return found
  }

  private addNode(parent: LevelNode<Value>, level: string): AnyNode<Value> {
    const node = parent.addChild(level)
    this.bytes += node.bytes
    return node
  }
}

function walk<Value>(from: LevelNode<Value>, topic: Topic, depth: number, found: Value[], before: number): number {
  let count = before
  let node: LevelNode<Value> | undefined = from
  const { levels } = topic
  for (let index = depth; node !== undefined; index++) {
    if (node.rest !== undefined) found[count++] = node.rest.value as Value
    if (index === levels) {
      if (node.value !== undefined) found[count++] = node.value
      break
    }
    const literal: LevelNode<Value> | undefined = node.literalFor(topic, index)
    if (literal !== undefined && node.plus !== undefined) {
      forks++
      count = walk(node.plus, topic, index + 1, found, count)
    }
    node = literal ?? node.plus
  }
  return count
}
