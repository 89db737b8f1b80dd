import { FilterLevel, hashLevel, levelKey, type Topic } from './topic.js'

const FIRST_BUCKETS = 4
/** V8 copies a shorter substring. A longer one would keep its whole parent string in memory. */
const SHORTEST_SLICED_STRING = 13
/** The memory of a node, including its share of its parent's buckets but not its level's text. */
const REST_NODE_BYTES = 56
export const NODE_BYTES = 200

/** One level of the filters in a trie. */
export interface TrieNode<Value> {
  value: Value | undefined
  readonly parent: TrieNode<Value> | undefined
  readonly plus?: TrieNode<Value>
  readonly rest?: TrieNode<Value>
  readonly level: string
  /** Whether the level starts with `$`. */
  readonly reserved: boolean
  readonly leaf: boolean
  /** Children may be added or removed between steps. */
  children(): IterableIterator<TrieNode<Value>>
  child(level: string): TrieNode<Value> | undefined
}

/** A `#`. Most filters end in one, and it has no children, so it is kept small. */
export class RestNode<Value> implements TrieNode<Value> {
  value: Value | undefined = undefined

  constructor(readonly parent: LevelNode<Value>) {}

  get level(): string {
    return '#'
  }

  get reserved(): boolean {
    return false
  }

  get leaf(): boolean {
    return true
  }

  get bytes(): number {
    return REST_NODE_BYTES
  }

  *children(): Generator<TrieNode<Value>> {}

  child(): undefined {
    return undefined
  }
}

function ownedKey(level: string): string {
  return level.length < SHORTEST_SLICED_STRING ? levelKey(level) : Buffer.from(level).toString('latin1')
}

/** A literal level or a `+`. */
export class LevelNode<Value> extends FilterLevel implements TrieNode<Value> {
  value: Value | undefined = undefined
  plus: LevelNode<Value> | undefined = undefined
  rest: RestNode<Value> | undefined = undefined
  /** The literal children form a linked list, oldest first. The first child's `before` is the last child. */
  private first: LevelNode<Value> | undefined = undefined
  private before: LevelNode<Value> = this
  private after: LevelNode<Value> | undefined = undefined
  private count = 0
  /** A hash table of the literal children. Most nodes have only one child, and then no table. */
  private buckets: (LevelNode<Value> | undefined)[] | undefined = undefined
  private inBucket: LevelNode<Value> | undefined = undefined

  constructor(
    key: string,
    readonly parent: LevelNode<Value> | undefined,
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

  get bytes(): number {
    return NODE_BYTES + this.key.length
  }

  /** A removed child still links to the next one, so removing it does not end the iteration. */
  *children(): Generator<TrieNode<Value>> {
    for (let child = this.first; child; child = child.after) yield child
    if (this.plus) yield this.plus
    if (this.rest) yield this.rest
  }

  /** The topic must have been split. */
  literalFor(topic: Topic, index: number): LevelNode<Value> | undefined {
    const { buckets } = this
    let child = buckets === undefined ? this.first : buckets[topic.levelHash(index) & (buckets.length - 1)]
    while (child !== undefined && !child.isLevelOf(topic, index)) child = child.inBucket
    return child
  }

  child(level: string): LevelNode<Value> | RestNode<Value> | undefined {
    if (level === '+') return this.plus
    if (level === '#') return this.rest
    if (this.first === undefined) return undefined
    const key = levelKey(level)
    let child: LevelNode<Value> | undefined = this.buckets
      ? this.buckets[hashLevel(key) & (this.buckets.length - 1)]
      : this.first
    while (child && child.key !== key) child = child.inBucket
    return child
  }

  addChild(level: string): LevelNode<Value> | RestNode<Value> {
    if (level === '#') {
      this.rest = new RestNode(this)
      return this.rest
    }
    const child = new LevelNode<Value>(ownedKey(level), this)
    if (level === '+') this.plus = child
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

  removeChild(child: LevelNode<Value> | RestNode<Value>): void {
    if (child instanceof RestNode) this.rest = undefined
    else if (child === this.plus) this.plus = undefined
    else {
      const next = child.after ?? (this.first as LevelNode<Value>)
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

  private chain(child: LevelNode<Value>): void {
    const { buckets } = this
    const index = buckets ? hashLevel(child.key) & (buckets.length - 1) : 0
    child.inBucket = buckets?.[index]
    if (buckets) buckets[index] = child
  }

  private unchain(child: LevelNode<Value>): void {
    const buckets = this.buckets as (LevelNode<Value> | undefined)[]
    const index = hashLevel(child.key) & (buckets.length - 1)
    let before = buckets[index]
    while (before && before.inBucket !== child) before = before.inBucket
    if (before) before.inBucket = child.inBucket
    else buckets[index] = child.inBucket
  }
}
