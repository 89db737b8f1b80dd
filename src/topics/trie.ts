import { FilterLevel, hashLevel, levelKey, type Topic } from './topic.js'

const FIRST_BUCKETS = 4
/** The memory of one node, including its share of its parent's buckets but not its level's text. */
const NODE_BYTES = 200

/** How often the last match had to follow both a literal level and a `+`. */
let forks = 0

/** One level of the filters in a trie. */
export class TrieNode<Value> extends FilterLevel {
  value: Value | undefined = undefined
  plus: TrieNode<Value> | undefined = undefined
  rest: TrieNode<Value> | undefined = undefined
  /** The literal children form a linked list, oldest first. The first child's `before` is the last child. */
  private first: TrieNode<Value> | undefined = undefined
  private before: TrieNode<Value> = this
  private after: TrieNode<Value> | undefined = undefined
  private count = 0
  /** A hash table of the literal children. Most nodes have only one child, and then no table. */
  private buckets: (TrieNode<Value> | undefined)[] | undefined = undefined
  private inBucket: TrieNode<Value> | undefined = undefined

  constructor(
    key: string,
    readonly parent: TrieNode<Value> | undefined,
  ) {
    super(key)
  }

  get level(): string {
    return Buffer.from(this.key, 'latin1').toString()
  }

  get reserved(): boolean {
    return this.key.startsWith('$')
  }

  get leaf(): boolean {
    return !this.plus && !this.rest && !this.first
  }

  /** Children may be added or removed between steps: a removed child still links to the next one. */
  *children(): Generator<TrieNode<Value>> {
    for (let child = this.first; child; child = child.after) yield child
    if (this.plus) yield this.plus
    if (this.rest) yield this.rest
  }

  /** The topic must have been split. */
  literalFor(topic: Topic, index: number): TrieNode<Value> | undefined {
    const { buckets } = this
    let child = buckets === undefined ? this.first : buckets[topic.levelHash(index) & (buckets.length - 1)]
    while (child !== undefined && !child.isLevelOf(topic, index)) child = child.inBucket
    return child
  }

  child(level: string): TrieNode<Value> | undefined {
    if (level === '+') return this.plus
    if (level === '#') return this.rest
    const key = levelKey(level)
    let child = this.buckets ? this.buckets[hashLevel(key) & (this.buckets.length - 1)] : this.first
    while (child && child.key !== key) child = child.inBucket
    return child
  }

  addChild(level: string): TrieNode<Value> {
    // Copy the text, because a substring would keep its whole parent string in memory.
    const child = new TrieNode<Value>(Buffer.from(level).toString('latin1'), this)
    if (level === '+') this.plus = child
    else if (level === '#') this.rest = child
    else {
      this.first ??= child
      child.before = this.first.before
      if (child !== this.first) child.before.after = child
      this.first.before = child
      if (++this.count > (this.buckets?.length ?? 1)) this.rehash()
      else this.chain(child)
    }
    return child
  }

  removeChild(child: TrieNode<Value>): void {
    if (child === this.plus) this.plus = undefined
    else if (child === this.rest) this.rest = undefined
    else {
      const next = child.after ?? (this.first as TrieNode<Value>)
      next.before = child.before
      if (child === this.first) this.first = child.after
      else child.before.after = child.after
      if (--this.count <= Math.max(1, (this.buckets?.length ?? 0) / 8)) this.rehash()
      else this.unchain(child)
    }
  }

  private rehash(): void {
    const size = Math.max(FIRST_BUCKETS, 2 ** Math.ceil(Math.log2(this.count + 1)))
    this.buckets = this.count > 1 ? new Array(size).fill(undefined) : undefined
    for (let child = this.first; child; child = child.after) this.chain(child)
  }

  private chain(child: TrieNode<Value>): void {
    const { buckets } = this
    const index = buckets ? hashLevel(child.key) & (buckets.length - 1) : 0
    child.inBucket = buckets?.[index]
    if (buckets) buckets[index] = child
  }

  private unchain(child: TrieNode<Value>): void {
    const buckets = this.buckets as (TrieNode<Value> | undefined)[]
    const index = hashLevel(child.key) & (buckets.length - 1)
    let before = buckets[index]
    while (before && before.inBucket !== child) before = before.inBucket
    if (before) before.inBucket = child.inBucket
    else buckets[index] = child.inBucket
  }
}

/** A map from topic filters to values that finds every filter matching a topic. Filters must be valid. */
export class Trie<Value> {
  readonly root = new TrieNode<Value>('', undefined)
  size = 0
  /** Increases whenever a filter is added or removed. */
  version = 1
  /** The memory that the nodes take. */
  bytes = 0

  node(filter: string): TrieNode<Value> | undefined {
    let node: TrieNode<Value> | undefined = this.root
    for (const level of filter.split('/')) node = node?.child(level)
    return node
  }

  /** Like `node`, for a topic name, without allocating a string. */
  find(topic: Topic): TrieNode<Value> | undefined {
    let node: TrieNode<Value> | undefined = this.root
    for (let index = 0; node !== undefined && index < topic.levels; index++) node = node.literalFor(topic, index)
    return node
  }

  get(filter: string): Value | undefined {
    return this.node(filter)?.value
  }

  /** The filter's value, made by `create` if it has none. */
  ensure(filter: string, create: () => Value): Value {
    let node = this.root
    for (const level of filter.split('/')) node = node.child(level) ?? this.addNode(node, level)
    if (node.value === undefined) {
      node.value = create()
      this.size++
      this.version++
    }
    return node.value
  }

  delete(filter: string): void {
    let node = this.node(filter)
    if (node?.value === undefined) return
    node.value = undefined
    this.size--
    this.version++
    for (; node.parent && node.leaf && node.value === undefined; node = node.parent) {
      node.parent.removeChild(node)
      this.bytes -= NODE_BYTES + node.key.length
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

  private addNode(parent: TrieNode<Value>, level: string): TrieNode<Value> {
    const node = parent.addChild(level)
    this.bytes += NODE_BYTES + node.key.length
    return node
  }
}

function walk<Value>(from: TrieNode<Value>, topic: Topic, depth: number, found: Value[], before: number): number {
  let count = before
  let node: TrieNode<Value> | undefined = from
  const { levels } = topic
  for (let index = depth; node !== undefined; index++) {
    if (node.rest !== undefined) found[count++] = node.rest.value as Value
    if (index === levels) {
      if (node.value !== undefined) found[count++] = node.value
      break
    }
    const literal: TrieNode<Value> | undefined = node.literalFor(topic, index)
    if (literal !== undefined && node.plus !== undefined) {
      forks++
      count = walk(node.plus, topic, index + 1, found, count)
    }
    node = literal ?? node.plus
  }
  return count
}
