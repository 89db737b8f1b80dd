import { INLINE_BYTES, levelOfKey, type Topic } from './topic.js'

/** The root is nobody's child, so its number also stands for "none". */
export const ROOT = 0
export const NONE = 0

// The fields of a node. The links to other nodes come first.
const PARENT = 0
const PLUS = 1
/** The literal children form a list, oldest first. The first child's BEFORE is the last child. */
const FIRST = 2
const BEFORE = 3
const AFTER = 4
const LINKS = 5
/** The next node in its bucket, or in the list of free nodes. */
const NEXT = 5
const CHILD_COUNT = 6
const HASH = 7
/** The level's size in bytes, and its first three 32-bit words. */
const SIZE = 8
const WORDS = 9
/** Node numbers are reused and change when the table shrinks. A serial number does neither. */
const SERIAL_LOW = 12
const SERIAL_HIGH = 13
const STRIDE = 14

/** The SIZE of a row that is not in use. */
const FREE = -1
const SERIAL_BASE = 2 ** 30
const FIRST_CAPACITY = 4
/** A smaller table is not worth shrinking. */
const SHRINK_FROM = 1024
/** A node's row, its two values and its bucket, with room for the table to grow. */
export const NODE_BYTES = 120
const LONG_LEVEL_BYTES = 80

/**
 * The nodes of a trie, as rows of one typed array. As objects they would take three times the memory, and the garbage
 * collector would spend most of its time on them.
 */
export class NodeTable<Value> {
  /** For node n: at 2n the value of the filter that ends there, and at 2n + 1 that of the filter that goes on with `#`. */
  values: (Value | undefined)[] = [undefined, undefined]
  /** The memory that the nodes take. */
  bytes = 0
  private rows = new Int32Array(FIRST_CAPACITY * STRIDE)
  /** A hash table by parent and level. An only child is not in it. */
  private buckets = new Int32Array(FIRST_CAPACITY)
  private hashedCount = 0
  /** The levels that do not fit in a row, as `levelKey` gives them. */
  private longLevels: Map<number, string> | undefined = undefined
  private count = 1
  private firstFree = NONE
  private lastSerial = 0

  parent(node: number): number {
    return this.rows[node * STRIDE + PARENT]
  }

  plus(node: number): number {
    return this.rows[node * STRIDE + PLUS]
  }

  firstLiteral(node: number): number {
    return this.rows[node * STRIDE + FIRST]
  }

  nextLiteral(child: number): number {
    return this.rows[child * STRIDE + AFTER]
  }

  /** Rises with each node that is added. -1 if there is no such node. */
  serial(node: number): number {
    const { rows } = this
    const at = node * STRIDE
    return at >= rows.length || rows[at + SIZE] === FREE
      ? -1
      : rows[at + SERIAL_HIGH] * SERIAL_BASE + rows[at + SERIAL_LOW]
  }

  level(node: number): string {
    const { rows } = this
    const size = rows[node * STRIDE + SIZE]
    if (size > INLINE_BYTES) return levelOfKey(this.longLevels?.get(node) as string)
    let key = ''
    for (let at = 0; at < size; at++)
      key += String.fromCharCode((rows[node * STRIDE + WORDS + (at >> 2)] >> (8 * (at & 3))) & 0xff)
    return levelOfKey(key)
  }

  isLeaf(node: number): boolean {
    return this.firstLiteral(node) === NONE && this.plus(node) === NONE && this.values[2 * node + 1] === undefined
  }

  /** The literal child for that level of the topic, which must have been split. */
  literal(parent: number, topic: Topic, index: number): number {
    const { rows } = this
    if (rows[parent * STRIDE + CHILD_COUNT] <= 1) {
      const only = rows[parent * STRIDE + FIRST]
      return only !== NONE && this.hasLevel(only, topic, index) ? only : NONE
    }
    let child = this.buckets[this.bucketOf(parent, topic.splitLevelHash(index))]
    while (child !== NONE && !(rows[child * STRIDE + PARENT] === parent && this.hasLevel(child, topic, index)))
      child = rows[child * STRIDE + NEXT]
    return child
  }

  /** Adds a child for that level of the filter, which must have been split. */
  add(parent: number, filter: Topic, index: number, isPlus: boolean): number {
    const node = this.allocate()
    const { rows } = this
    const at = node * STRIDE
    const size = filter.levelSize(index)
    this.lastSerial++
    rows[at + SERIAL_LOW] = this.lastSerial % SERIAL_BASE
    rows[at + SERIAL_HIGH] = this.lastSerial / SERIAL_BASE
    rows[at + PARENT] = parent
    rows[at + AFTER] = NONE
    rows[at + HASH] = filter.splitLevelHash(index)
    rows[at + SIZE] = size
    for (let word = 0; 4 * word < INLINE_BYTES; word++) rows[at + WORDS + word] = filter.levelWord(index, word)
    if (size > INLINE_BYTES) {
      this.longLevels ??= new Map()
      this.longLevels.set(node, filter.bytes.toString('latin1', filter.levelStart(index), filter.levelEnd(index)))
    }
    this.bytes += nodeBytes(size)
    if (isPlus) rows[parent * STRIDE + PLUS] = node
    else this.link(parent, node)
    return node
  }

  /** Removes a leaf that has no value. */
  remove(node: number): void {
    const { rows } = this
    const at = node * STRIDE
    const parent = rows[at + PARENT]
    if (this.plus(parent) === node) rows[parent * STRIDE + PLUS] = NONE
    else this.unlink(parent, node)
    this.bytes -= nodeBytes(rows[at + SIZE])
    this.longLevels?.delete(node)
    rows[at + SIZE] = FREE
    rows[at + NEXT] = this.firstFree
    this.firstFree = node
    this.count--
  }

  /** Gives memory back if most rows are free. The nodes are then numbered anew. */
  shrinkIfSparse(): void {
    const { rows: oldRows, values: oldValues, longLevels } = this
    const used = oldValues.length / 2
    if (used < SHRINK_FROM || 4 * this.count > used) return
    const renumbered = new Int32Array(used)
    this.rows = new Int32Array(2 * this.count * STRIDE)
    this.values = []
    for (let old = 0; old < used; old++) {
      if (oldRows[old * STRIDE + SIZE] === FREE) continue
      const node = this.values.push(oldValues[2 * old], oldValues[2 * old + 1]) / 2 - 1
      renumbered[old] = node
      for (let field = 0; field < STRIDE; field++) this.rows[node * STRIDE + field] = oldRows[old * STRIDE + field]
    }
    for (let at = 0; at < this.count * STRIDE; at += STRIDE)
      for (let link = at; link < at + LINKS; link++) this.rows[link] = renumbered[this.rows[link]]
    this.longLevels = longLevels && new Map(Array.from(longLevels, ([old, level]) => [renumbered[old], level]))
    this.firstFree = NONE
    this.rehash()
  }

  private hasLevel(node: number, topic: Topic, index: number): boolean {
    const { rows } = this
    const at = node * STRIDE
    const size = topic.levelSize(index)
    if (rows[at + WORDS] !== topic.levelWord(index, 0) || rows[at + SIZE] !== size) return false
    if (size <= 4) return true
    if (rows[at + WORDS + 1] !== topic.levelWord(index, 1)) return false
    if (size <= 8) return true
    if (rows[at + WORDS + 2] !== topic.levelWord(index, 2)) return false
    return size <= INLINE_BYTES || topic.levelIs(index, this.longLevels?.get(node) as string)
  }

  private allocate(): number {
    const free = this.firstFree
    this.count++
    if (free !== NONE) {
      this.firstFree = this.rows[free * STRIDE + NEXT]
      return free
    }
    const node = this.values.push(undefined, undefined) / 2 - 1
    if (node * STRIDE === this.rows.length) {
      const grown = new Int32Array(2 * this.rows.length)
      grown.set(this.rows)
      this.rows = grown
    }
    return node
  }

  private link(parent: number, node: number): void {
    const { rows } = this
    const first = rows[parent * STRIDE + FIRST]
    const siblings = rows[parent * STRIDE + CHILD_COUNT]++
    if (siblings === 0) {
      rows[parent * STRIDE + FIRST] = rows[node * STRIDE + BEFORE] = node
      return
    }
    const last = rows[first * STRIDE + BEFORE]
    rows[node * STRIDE + BEFORE] = last
    rows[last * STRIDE + AFTER] = rows[first * STRIDE + BEFORE] = node
    if (siblings === 1) this.chain(first)
    this.chain(node)
    if (this.hashedCount > this.buckets.length) this.rehash()
  }

  private unlink(parent: number, node: number): void {
    const { rows } = this
    const first = rows[parent * STRIDE + FIRST]
    const before = rows[node * STRIDE + BEFORE]
    const after = rows[node * STRIDE + AFTER]
    rows[(after === NONE ? first : after) * STRIDE + BEFORE] = before
    if (node === first) rows[parent * STRIDE + FIRST] = after
    else rows[before * STRIDE + AFTER] = after
    const siblings = --rows[parent * STRIDE + CHILD_COUNT]
    if (siblings > 0) this.unchain(node)
    if (siblings === 1) this.unchain(rows[parent * STRIDE + FIRST])
  }

  private bucketOf(parent: number, levelHash: number): number {
    // Devices with the same topics are a fixed number of rows apart, so the low bits of their numbers may all be equal.
    const spread = Math.imul(parent, 0x9e3779b1)
    return (levelHash + (spread ^ (spread >>> 15))) & (this.buckets.length - 1)
  }

  private chain(node: number): void {
    const { rows, buckets } = this
    const bucket = this.bucketOf(rows[node * STRIDE + PARENT], rows[node * STRIDE + HASH])
    rows[node * STRIDE + NEXT] = buckets[bucket]
    buckets[bucket] = node
    this.hashedCount++
  }

  private unchain(node: number): void {
    const { rows, buckets } = this
    const bucket = this.bucketOf(rows[node * STRIDE + PARENT], rows[node * STRIDE + HASH])
    let before = buckets[bucket]
    if (before === node) buckets[bucket] = rows[node * STRIDE + NEXT]
    else {
      while (rows[before * STRIDE + NEXT] !== node) before = rows[before * STRIDE + NEXT]
      rows[before * STRIDE + NEXT] = rows[node * STRIDE + NEXT]
    }
    this.hashedCount--
  }

  private rehash(): void {
    const { rows } = this
    this.buckets = new Int32Array(2 ** Math.ceil(Math.log2(2 * this.hashedCount + FIRST_CAPACITY)))
    this.hashedCount = 0
    for (let node = 1; 2 * node < this.values.length; node++) {
      if (rows[node * STRIDE + SIZE] === FREE) continue
      const parent = rows[node * STRIDE + PARENT]
      if (rows[parent * STRIDE + CHILD_COUNT] > 1 && this.plus(parent) !== node) this.chain(node)
    }
  }
}

function nodeBytes(levelSize: number): number {
  return levelSize > INLINE_BYTES ? NODE_BYTES + LONG_LEVEL_BYTES + levelSize : NODE_BYTES
}

/** The most that the nodes of one filter can take. */
export function largestGrowth(levels: number, size: number): number {
  return levels * NODE_BYTES + Math.min(levels, Math.floor(size / INLINE_BYTES)) * LONG_LEVEL_BYTES + size
}
