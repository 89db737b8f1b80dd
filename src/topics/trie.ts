import { largestGrowth, NONE, NodeTable, ROOT } from './node-table.js'
import { splitFilter, type Topic } from './topic.js'
import { TrieNode } from './trie-node.js'

export type { TrieNode }

const PLUS = 0x2b
const NUMBER_SIGN = 0x23
const NOT_FOUND = -1

/** How often the last match had to follow both a literal level and a `+`. */
let forks = 0

/**
 * A map from topic filters to values that finds every filter matching a topic. Filters must be valid.
 * Where a method takes a `Topic` in place of a filter, it saves making a string of a name.
 */
export class Trie<Value> {
  private readonly table = new NodeTable<Value>()
  size = 0
  /** Increases whenever a filter is added or removed. */
  version = 1

  /** The most that adding a filter can add to `bytes`. */
  static readonly largestGrowth = largestGrowth

  /** The cost of the last `match` on any trie: how many extra branches it followed. */
  static get lastForks(): number {
    return forks
  }

  /** The memory that the nodes take. */
  get bytes(): number {
    return this.table.bytes
  }

  get root(): TrieNode<Value> {
    return new TrieNode(this.table)
  }

  node(filter: string): TrieNode<Value> | undefined {
    return filter.split('/').reduce<TrieNode<Value> | undefined>((node, level) => node?.child(level), this.root)
  }

  /** Whether any filter begins with these whole levels. */
  hasPrefix(levels: string | Topic): boolean {
    return this.find(levels, false) !== NOT_FOUND
  }

  get(filter: string | Topic): Value | undefined {
    const index = this.find(filter, false)
    return index === NOT_FOUND ? undefined : this.table.values[index]
  }

  /** Returns the value that it replaces. */
  set(filter: string | Topic, value: Value): Value | undefined {
    const index = this.find(filter, true)
    const old = this.table.values[index]
    this.table.values[index] = value
    if (old === undefined) this.changed(1)
    return old
  }

  /** The filter's value, made by `create` if it has none. */
  ensure(filter: string, create: (filter: string) => Value): Value {
    const index = this.find(filter, true)
    const { values } = this.table
    if (values[index] === undefined) {
      values[index] = create(filter)
      this.changed(1)
    }
    return values[index] as Value
  }

  delete(filter: string | Topic): void {
    const { table } = this
    const index = this.find(filter, false)
    if (index === NOT_FOUND || table.values[index] === undefined) return
    table.values[index] = undefined
    this.changed(-1)
    for (let node = index >> 1; node !== ROOT && table.isLeaf(node) && table.values[2 * node] === undefined; ) {
      const parent = table.parent(node)
      table.remove(node)
      node = parent
    }
    table.shrinkIfSparse()
  }

  *values(node: TrieNode<Value> = this.root): Generator<Value> {
    const { value } = node
    if (value !== undefined) yield value
    if (!node.leaf) for (const child of node.children()) yield* this.values(child)
  }

  /** Writes the matching values at the start of `found`, which the caller reuses, and returns their number. */
  match(topic: Topic, found: Value[]): number {
    const { table } = this
    forks = 0
    if (!topic.reserved) return walk(table, ROOT, topic, 0, found, 0)
    topic.split()
    const first = table.literal(ROOT, topic, 0)
    return first === NONE ? 0 : walk(table, first, topic, 1, found, 0)
  }

  /** Like `match`, but allocates the result. For callers off the fast path. */
  matching(topic: Topic): Value[] {
    const found: Value[] = []
    this.match(topic, found)
    return found
  }

  private changed(sizeChange: 1 | -1): void {
    this.size += sizeChange
    this.version++
  }

  /** The filter's index in `table.values`. With `add`, it adds the nodes that are missing. */
  private find(filter: string | Topic, add: boolean): number {
    const { table } = this
    const split = typeof filter === 'string' ? splitFilter(filter) : filter
    const { levels } = split
    let node = ROOT
    for (let index = 0; index < levels; index++) {
      const only = split.levelSize(index) === 1 ? split.levelWord(index, 0) & 0xff : 0
      if (only === NUMBER_SIGN && index === levels - 1) return 2 * node + 1
      const child = only === PLUS ? table.plus(node) : table.literal(node, split, index)
      if (child === NONE && !add) return NOT_FOUND
      node = child === NONE ? table.add(node, split, index, only === PLUS) : child
    }
    return 2 * node
  }
}

function walk<Value>(
  table: NodeTable<Value>,
  from: number,
  topic: Topic,
  depth: number,
  found: Value[],
  before: number,
): number {
  const { values } = table
  const { levels } = topic
  let count = before
  for (let index = depth, node = from; ; index++) {
    const rest = values[2 * node + 1]
    if (rest !== undefined) found[count++] = rest
    if (index === levels) {
      const value = values[2 * node]
      if (value !== undefined) found[count++] = value
      return count
    }
    const literal = table.literal(node, topic, index)
    const plus = table.plus(node)
    if (literal !== NONE && plus !== NONE) {
      forks++
      count = walk(table, plus, topic, index + 1, found, count)
    }
    node = literal === NONE ? plus : literal
    if (node === NONE) return count
  }
}
