import { randomInt } from 'node:crypto'
import { copyBytes, NO_BYTES, viewOf } from '../mqtt/bytes.js'
import { nameFault, stringFault } from '../mqtt/utf8.js'

export const MAX_LEVELS = 128
export const MAX_TOPIC_BYTES = 65_535
export const TOO_MANY_LEVELS = `has more than ${MAX_LEVELS} levels`

const DOLLAR = 0x24
const PLUS = 0x2b
const NUMBER_SIGN = 0x23
/** Each of these constants repeats one byte four times, to test four characters at once. */
const SLASHES = 0x2f2f2f2f
const ONES = 0x01010101
const HIGH_BITS = 0x80808080 | 0
const FIRST_PLAIN = 0x2c2c2c2c
const PADDING = 0x30303030
// Random, so that a client cannot craft levels whose hashes collide.
const SEED = randomInt(2 ** 30)
const MULTIPLIER = (randomInt(2 ** 30) << 1) | 0x80000001

/**
 * The fields that `Topic.levelTable` has for each level: its end offset in the topic, its hash, its size, and its first
 * three 32-bit words, which hold most levels completely.
 */
const END = 0
const HASH = 1
const SIZE = 2
const WORDS = 3
const STRIDE = 6
export const INLINE_BYTES = 4 * (STRIDE - WORDS)

function mix(hash: number, word: number): number {
  const spread = Math.imul(hash ^ word, 0x9e3779b1)
  const mixed = Math.imul(spread ^ (spread >>> 15), MULTIPLIER)
  return mixed ^ (mixed >>> 16)
}

/**
 * Faster and weaker than `mix`, for the hash of a whole name. A collision there only costs a miss in the topic cache.
 */
function quickMix(hash: number): number {
  const spread = Math.imul(hash, 0x2c1b3c6d)
  return spread ^ (spread >>> 15)
}

/** Truncates a hash, so that V8 stores it as a small integer on every platform. */
const fold = (hash: number): number => hash & 0x3fffffff

function wordOf(key: string, start: number): number {
  let word = 0
  for (let at = start + 3; at >= start; at--)
    word = (word << 8) | (at < key.length ? key.charCodeAt(at) : PADDING & 0xff)
  return word
}

/** The hash that `Topic.check` computes for a level. `key` is the result of `levelKey`. */
export function hashLevel(key: string): number {
  let hash = SEED
  for (let at = 0; at <= key.length; at += 4) hash = mix(hash, wordOf(key, at))
  return fold(hash + key.length)
}

/** Reads fewer than four bytes as a little-endian word. */
function shortWord(bytes: Buffer, start: number, end: number): number {
  let word = 0
  for (let at = end - 1; at >= start; at--) word = (word << 8) | bytes[at]
  return word
}

/**
 * A topic name parsed in place. Its levels are split and hashed on demand, in one pass that also validates it.
 * Reusable.
 */
export class Topic {
  bytes: Buffer = NO_BYTES
  view = viewOf(NO_BYTES)
  start = 0
  end = 0
  /** The hash of the whole name. */
  hash = 0
  /** The last four bytes, as a word. */
  tail = 0
  /** `STRIDE` numbers for each level. Valid after `split`. */
  private readonly levelTable = [0, 0, 0, 0, 0, 0]
  /** 0 until the name has been split. */
  private levelCount = 0

  constructor(private readonly maxLevels = MAX_LEVELS) {}

  /** Throws if the name is not valid. Use `topicFault` to check first. */
  static of(name: string): Topic {
    const bytes = Buffer.from(name)
    const topic = new Topic().point(bytes, 0, bytes.length)
    const fault = topic.check()
    if (fault !== undefined) throw new RangeError(`The topic ${fault}`)
    return topic
  }

  /** Points this object at the name in those bytes. Call `check` next, unless the name is known to be valid. */
  point(bytes: Buffer, start: number, end: number): this {
    if (bytes !== this.bytes) {
      this.bytes = bytes
      this.view = viewOf(bytes)
    }
    const { view } = this
    let hash = SEED + end - start
    for (let at = start; at < end - 4; at += 4) hash = quickMix(hash ^ view.getInt32(at, true))
    this.start = start
    this.end = end
    this.tail = end - start >= 4 ? view.getInt32(end - 4, true) : shortWord(bytes, start, end)
    this.hash = fold(mix(hash, this.tail))
    this.levelCount = 0
    return this
  }

  get levels(): number {
    this.split()
    return this.levelCount
  }

  /** Splits a name that is known to be valid into levels, unless that has been done. */
  split(): void {
    if (this.levelCount === 0) this.check()
  }

  /**
   * Splits the name, four bytes at a time. Returns what is wrong with it, if anything, as a phrase that follows "the
   * topic".
   */
  check(): string | undefined {
    const { bytes, view, start, end, levelTable } = this
    const lastWhole = bytes.length - 4
    let row = 0
    let levelStart = start
    let hash = SEED
    let unusual = 0
    for (let at = start; ; ) {
      let word = at <= lastWhole ? view.getInt32(at, true) : shortWord(bytes, at, bytes.length)
      // The lowest high bit that is set marks the first slash.
      const others = word ^ SLASHES
      const slashes = (others - ONES) & ~others & HIGH_BITS
      const taken = Math.min(slashes === 0 ? 4 : (31 - Math.clz32(slashes & (~slashes + 1))) >> 3, end - at)
      if (taken < 4) word ^= (word ^ PADDING) & (-1 << (8 * taken))
      // Wildcards and control characters are below FIRST_PLAIN. DEL and non-ASCII bytes set the high bit.
      unusual |= (word - FIRST_PLAIN) | (word + ONES) | word
      hash = mix(hash, word)
      if (at - levelStart < INLINE_BYTES) levelTable[row + WORDS + ((at - levelStart) >> 2)] = word
      at += taken
      if (taken === 4) continue
      levelTable[row + END] = at - start
      levelTable[row + HASH] = fold(hash + at - levelStart)
      levelTable[row + SIZE] = at - levelStart
      row += STRIDE
      if (at === end) break
      if (row === levelTable.length && !this.addLevel()) return TOO_MANY_LEVELS
      levelStart = ++at
      hash = SEED
    }
    this.levelCount = (row / STRIDE) | 0
    return (unusual & HIGH_BITS) !== 0 || start === end || end - start > MAX_TOPIC_BYTES ? this.fault() : undefined
  }

  /**
   * Whether the name starts with `$`, so that a wildcard in a filter's first level does not match it. [MQTT-4.7.2-1]
   */
  get reserved(): boolean {
    return this.bytes[this.start] === DOLLAR
  }

  levelStart(index: number): number {
    return index === 0 ? this.start : this.levelEnd(index - 1) + 1
  }

  levelEnd(index: number): number {
    return this.start + this.levelField(index, END)
  }

  levelHash(index: number): number {
    return this.levelField(index, HASH)
  }

  /** This and the next two need a name that has been split. They leave out that check, for the trie's inner loop. */
  splitLevelHash(index: number): number {
    return this.levelTable[index * STRIDE + HASH]
  }

  levelSize(index: number): number {
    return this.levelTable[index * STRIDE + SIZE]
  }

  /** One of the level's first three words. Those past its end hold anything. */
  levelWord(index: number, word: number): number {
    return this.levelTable[index * STRIDE + WORDS + word]
  }

  level(index: number): string {
    return this.bytes.toString('utf8', this.levelStart(index), this.levelEnd(index))
  }

  /** `key` is the result of `levelKey`. */
  levelIs(index: number, key: string): boolean {
    const { bytes } = this
    const start = this.levelStart(index)
    if (this.levelEnd(index) - start !== key.length) return false
    for (let at = 0; at < key.length; at++) if (bytes[start + at] !== key.charCodeAt(at)) return false
    return true
  }

  get size(): number {
    return this.end - this.start
  }

  equals(other: Topic): boolean {
    const { size } = this
    if (other.hash !== this.hash || other.size !== size) return false
    let at = 0
    while (at + 4 <= size && this.view.getInt32(this.start + at, true) === other.view.getInt32(other.start + at, true))
      at += 4
    while (at < size && this.bytes[this.start + at] === other.bytes[other.start + at]) at++
    return at === size
  }

  /** Returns the offset after the name. */
  writeTo(target: Buffer, at: number): number {
    return copyBytes(this.bytes, this.start, this.end, target, at, this.view)
  }

  /** A topic that owns its bytes. */
  copy(): Topic {
    return Topic.of(this.toString())
  }

  toString(): string {
    return this.bytes.toString('utf8', this.start, this.end)
  }

  private levelField(index: number, field: number): number {
    this.split()
    return this.levelTable[index * STRIDE + field]
  }

  private addLevel(): boolean {
    return this.levelTable.length < this.maxLevels * STRIDE && this.levelTable.push(0, 0, 0, 0, 0, 0) > 0
  }

  private fault(): string | undefined {
    const { bytes, start, end } = this
    if (start === end) return 'is empty' // [MQTT-4.7.3-1]
    if (end - start > MAX_TOPIC_BYTES) return `is longer than ${MAX_TOPIC_BYTES} bytes`
    let plain = true
    for (let at = start; at < end; at++) {
      const byte = bytes[at]
      if (byte === PLUS || byte === NUMBER_SIGN) return 'contains a wildcard, which only a filter may' // [MQTT-3.3.2-2]
      plain &&= byte >= 0x20 && byte < 0x7f
    }
    return plain ? undefined : (stringFault(bytes, start, end) ?? nameFault(this.toString()))
  }
}

const filterBytes = Buffer.allocUnsafeSlow(1024)
const lastFilter = new Topic(Number.POSITIVE_INFINITY)
/** Up to this length, a loop is quicker than a call of `Buffer.write`. */
const SHORT_FILTER = 24

/** Puts the filter in `filterBytes`, and returns its size. */
function writeFilter(filter: string): number {
  if (filter.length > SHORT_FILTER) return filterBytes.write(filter)
  for (let at = 0; at < filter.length; at++) {
    const code = filter.charCodeAt(at)
    if (code > 0x7f) return filterBytes.write(filter)
    filterBytes[at] = code
  }
  return filter.length
}

/**
 * Splits a filter into levels, which are valid until the next call. It may be longer or deeper than a client's, as those
 * that are derived from a config can be.
 */
export function splitFilter(filter: string): Topic {
  // A UTF-16 unit takes up to three bytes.
  const bytes = 3 * filter.length <= filterBytes.length ? filterBytes : Buffer.from(filter)
  lastFilter.point(bytes, 0, bytes === filterBytes ? writeFilter(filter) : bytes.length).check()
  return lastFilter
}

/**
 * A level's UTF-8 bytes as a string with one character per byte, which is the cheapest form to compare with a topic's
 * bytes.
 */
export function levelKey(level: string): string {
  for (let at = 0; at < level.length; at++)
    if (level.charCodeAt(at) > 0x7f) return Buffer.from(level).toString('latin1')
  return level
}

/** The reverse of `levelKey`. */
export const levelOfKey = (key: string): string =>
  /[\x80-\xff]/.test(key) ? Buffer.from(key, 'latin1').toString() : key

/** What is wrong with a topic name, if anything, as a phrase that follows "the topic". */
export function topicFault(name: string): string | undefined {
  const bytes = Buffer.from(name)
  return nameFault(name) ?? new Topic().point(bytes, 0, bytes.length).check()
}
