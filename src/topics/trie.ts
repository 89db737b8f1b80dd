import { hashLevel, levelKey, type Topic } from './topic.js'

/** One level of the filters in a trie. */
export class TrieNode<Value> {
  value: Value | undefined = undefined
  plus: TrieNode<Value> | undefined = undefined
  rest: TrieNode<Value> | undefined = undefined
  /** Most nodes have one literal child, which needs no map. */
  private only: TrieNode<Value> | undefined = undefined
  private byHash: Map<number, TrieNode<Value>> | undefined = undefined
  private sameHash: TrieNode<Value> | undefined = undefined
  private readonly hash: number

  constructor(
    private readonly key: string,
    readonly parent: TrieNode<Value> | undefined,
  ) {
    this.hash = hashLevel(key)
  }

  get level(): string {
    return Buffer.from(this.key, 'latin1').toString()
  }

  get reserved(): boolean {
    return this.key.startsWith('$')
  }

  get leaf(): boolean {
    return !this.plus && !this.rest && !this.only && !this.byHash
  }

  *children(): Generator<TrieNode<Value>> {
    for (const first of this.byHash?.values() ?? [this.only]) {
      for (let child = first; child; child = child.sameHash) yield child
    }
    if (this.plus) yield this.plus
    if (this.rest) yield this.rest
  }

  literalFor(topic: Topic, index: number): TrieNode<Value> | undefined {
    const hash = topic.levelHashes[index]
    let child = this.byHash === undefined ? this.only : this.byHash.get(hash)
    while (child !== undefined && !(child.hash === hash && topic.levelIs(index, child.key))) child = child.sameHash
    return child
  }

  child(level: string): TrieNode<Value> | undefined {
    if (level === '+') return this.plus
    if (level === '#') return this.rest
    const key = levelKey(level)
    let child = this.byHash ? this.byHash.get(hashLevel(key)) : this.only
    while (child && child.key !== key) child = child.sameHash
    return child
  }

  addChild(level: string): TrieNode<Value> {
    const child = new TrieNode<Value>(levelKey(level), this)
    if (level === '+') this.plus = child
    else if (level === '#') this.rest = child
    else if (!this.only && !this.byHash) this.only = child
    else {
      this.byHash ??= new Map(this.only && [[this.only.hash, this.only]])
      this.only = undefined
      child.sameHash = this.byHash.get(child.hash)
      this.byHash.set(child.hash, child)
    }
    return child
  }

  removeChild(child: TrieNode<Value>): void {
    if (child === this.plus) this.plus = undefined
    else if (child === this.rest) this.rest = undefined
    else if (!this.byHash) this.only = undefined
    else {
      let before = this.byHash.get(child.hash)
      while (before && before.sameHash !== child) before = before.sameHash
      if (before) before.sameHash = child.sameHash
      else if (child.sameHash) this.byHash.set(child.hash, child.sameHash)
      else this.byHash.delete(child.hash)
      if (this.byHash.size === 0) this.byHash = undefined
    }
  }
}

/** A map from topic filters to values that finds every filter matching a topic. Filters must be valid. */
export class Trie<Value> {
  readonly root = new TrieNode<Value>('', undefined)
  size = 0

  node(filter: string): TrieNode<Value> | undefined {
    let node: TrieNode<Value> | undefined = this.root
    for (const level of filter.split('/')) node = node?.child(level)
    return node
  }

  /** `node`, for a topic name, without making a string. */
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
    for (const level of filter.split('/')) node = node.child(level) ?? node.addChild(level)
    if (node.value === undefined) {
      node.value = create()
      this.size++
    }
    return node.value
  }

  delete(filter: string): void {
    let node = this.node(filter)
    if (node?.value === undefined) return
    node.value = undefined
    this.size--
    for (; node.parent && node.leaf && node.value === undefined; node = node.parent) node.parent.removeChild(node)
  }

  *values(node: TrieNode<Value> = this.root): Generator<Value> {
    if (node.value !== undefined) yield node.value
    for (const child of node.children()) yield* this.values(child)
  }

  /** Writes the matching values at the start of `found`, which the caller reuses, and returns their number. */
  match(topic: Topic, found: Value[]): number {
    if (!topic.reserved) return walk(this.root, topic, 0, found, 0)
    const first = this.root.literalFor(topic, 0)
    return first === undefined ? 0 : walk(first, topic, 1, found, 0)
  }

  /** `match`, for callers off the fast path. */
  matching(topic: Topic): Value[] {
    const found: Value[] = []
    this.match(topic, found)
    return found
  }
}

function walk<Value>(from: TrieNode<Value>, topic: Topic, depth: number, found: Value[], before: number): number {
  let count = before
  let node: TrieNode<Value> | undefined = from
  for (let index = depth; node !== undefined; index++) {
    if (node.rest !== undefined) found[count++] = node.rest.value as Value
    if (index === topic.levels) {
      if (node.value !== undefined) found[count++] = node.value
      break
    }
    const literal: TrieNode<Value> | undefined = node.literalFor(topic, index)
    if (literal !== undefined && node.plus !== undefined) count = walk(node.plus, topic, index + 1, found, count)
    node = literal ?? node.plus
  }
  return count
}
