import { randomInt } from 'node:crypto'
import { copyBytes, NO_BYTES, viewOf } from '../mqtt/bytes.js'
import { nameFault, stringFault } from '../mqtt/utf8.js'
import { Familiar, FamiliarTopics } from './familiar.js'

export const MAX_LEVELS = 128
export const MAX_TOPIC_BYTES = 65_535
export const TOO_MANY_LEVELS = `has more than ${MAX_LEVELS} levels`

const DOLLAR = 0x24
const PLUS = 0x2b
const NUMBER_SIGN = 0x23
/** Each of these has one byte four times over. */
const SLASHES = 0x2f2f2f2f
const ONES = 0x01010101
const HIGH_BITS = 0x80808080 | 0
const FIRST_PLAIN = 0x2c2c2c2c
const PADDING = 0x30303030
// Secret, so that a client cannot prepare levels that collide.
const SEED = randomInt(2 ** 30)
const MULTIPLIER = (randomInt(2 ** 30) << 1) | 0x80000001

/** What is noted of each level: where in the topic it ends, its hash and size, and its first three words, which are most levels whole. */
const END = 0
const HASH = 1
const SIZE = 2
const WORDS = 3
const STRIDE = 6
const NOTED_BYTES = 4 * (STRIDE - WORDS)

const familiarTopics = new FamiliarTopics()

function mix(hash: number, word: number): number {
  const spread = Math.imul(hash ^ word, 0x9e3779b1)
  const mixed = Math.imul(spread ^ (spread >>> 15), MULTIPLIER)
  return mixed ^ (mixed >>> 16)
}

/** Keeps a hash a small integer on every platform. */
const fold = (hash: number): number => hash & 0x3fffffff

/** A level of a filter, in the form in which it is quickest to compare with a topic's. */
export class Level {
  private readonly size: number
  private readonly word0: number
  private readonly word1: number
  private readonly word2: number

  readonly key: string

  /** `key`: see `levelKey`. */
  constructor(key: string) {
    this.size = key.length
    this.word0 = wordOf(key, 0)
    this.word1 = wordOf(key, 4)
    this.word2 = wordOf(key, 8)
    this.key = key
  }

  isLevelOf(topic: Topic, index: number): boolean {
    const { notes } = topic
    const at = index * STRIDE
    const size = notes[at + SIZE]
    if (notes[at + WORDS] !== this.word0 || size !== this.size) return false
    if (size <= 4) return true
    if (notes[at + WORDS + 1] !== this.word1) return false
    return (
      size <= 8 || (notes[at + WORDS + 2] === this.word2 && (size <= NOTED_BYTES || topic.levelIs(index, this.key)))
    )
  }
}

function wordOf(key: string, start: number): number {
  let word = 0
  for (let at = start + 3; at >= start; at--)
    word = (word << 8) | (at < key.length ? key.charCodeAt(at) : PADDING & 0xff)
  return word
}

/** The hash that `Topic.scan` gives a level, for a level held as one character a byte. */
export function hashLevel(key: string): number {
  let hash = SEED
  for (let at = 0; at <= key.length; at += 4) hash = mix(hash, wordOf(key, at))
  return fold(hash + key.length)
}

/** The word at the end of a buffer, of which some bytes are missing. */
function lastWord(bytes: Buffer, start: number): number {
  let word = 0
  for (let at = bytes.length - 1; at >= start; at--) word = (word << 8) | bytes[at]
  return word
}

/** A topic name read in place: one pass over its bytes, four at a time, validates it and hashes its levels. Reusable. */
export class Topic {
  bytes: Buffer = NO_BYTES
  start = 0
  end = 0
  levels = 0
  /** Of the whole name. */
  hash = 0
  /** Set if the name has been seen before. `notes` is then the familiar topic's, and else our own. */
  familiar: Familiar | undefined = undefined
  private readonly ownNotes = [0, 0, 0, 0, 0, 0]
  notes = this.ownNotes
  private view = viewOf(NO_BYTES)

  /** Throws if the name is not valid; `topicFault` asks first. */
  static of(name: string): Topic {
    const topic = new Topic()
    const bytes = Buffer.from(name)
    const fault = topic.scan(bytes, 0, bytes.length)
    if (fault !== undefined) throw new RangeError(`The topic ${fault}`)
    return topic
  }

  /** Returns what is wrong with the name, if anything, as words that follow "the topic". */
  scan(bytes: Buffer, start: number, end: number): string | undefined {
    if (bytes !== this.bytes) {
      this.bytes = bytes
      this.view = viewOf(bytes)
    }
    this.start = start
    this.end = end
    this.familiar = familiarTopics.find(this.view, start, end)
    if (this.familiar === undefined) {
      const fault = this.scanAfresh(bytes, start, end)
      if (fault !== undefined || !familiarTopics.wants(end - start)) return fault
      this.befriend()
      // Found like any other, so that V8 has seen a find succeed by the time it compiles this.
      this.familiar = familiarTopics.find(this.view, start, end) as Familiar
    }
    this.notes = this.familiar.notes
    this.levels = this.familiar.levels
    this.hash = this.familiar.hash
    return undefined
  }

  private befriend(): void {
    const { view, start, end, levels } = this
    familiarTopics.add(
      view,
      start,
      end,
      new Familiar(end - start, levels, this.hash, this.notes.slice(0, levels * STRIDE)),
    )
  }

  private scanAfresh(bytes: Buffer, start: number, end: number): string | undefined {
    const { ownNotes: notes, view } = this
    const lastWhole = bytes.length - 4
    let note = 0
    let levelStart = start
    let hash = SEED
    let whole = 0
    let unusual = 0
    for (let at = start; ; ) {
      let word = at <= lastWhole ? view.getInt32(at, true) : lastWord(bytes, at)
      // The lowest high bit that is set marks the first slash.
      const others = word ^ SLASHES
      const slashes = (others - ONES) & ~others & HIGH_BITS
      const taken = Math.min(slashes === 0 ? 4 : (31 - Math.clz32(slashes & (~slashes + 1))) >> 3, end - at)
      if (taken < 4) word ^= (word ^ PADDING) & (-1 << (8 * taken))
      // Wildcards and control characters lie below FIRST_PLAIN; DEL and all that is not ASCII reach the high bit.
      unusual |= (word - FIRST_PLAIN) | (word + ONES) | word
      hash = mix(hash, word)
      if (at - levelStart < NOTED_BYTES) notes[note + WORDS + ((at - levelStart) >> 2)] = word
      at += taken
      if (taken === 4) continue
      notes[note + END] = at - start
      notes[note + HASH] = fold(hash + at - levelStart)
      notes[note + SIZE] = at - levelStart
      whole = (Math.imul(whole, MULTIPLIER) + hash + at - start) | 0
      note += STRIDE
      if (at === end) break
      if (note === notes.length && !this.addLevel()) return TOO_MANY_LEVELS
      levelStart = ++at
      hash = SEED
    }
    this.notes = notes
    this.levels = (note / STRIDE) | 0
    this.hash = fold(whole)
    return (unusual & HIGH_BITS) !== 0 || start === end || end - start > MAX_TOPIC_BYTES ? this.fault() : undefined
  }

  /** A wildcard in a filter's first level does not match these. [MQTT-4.7.2-1] */
  get reserved(): boolean {
    return this.bytes[this.start] === DOLLAR
  }

  levelStart(index: number): number {
    return index === 0 ? this.start : this.levelEnd(index - 1) + 1
  }

  levelEnd(index: number): number {
    return this.start + this.notes[index * STRIDE + END]
  }

  levelHash(index: number): number {
    return this.notes[index * STRIDE + HASH]
  }

  level(index: number): string {
    return this.bytes.toString('utf8', this.levelStart(index), this.levelEnd(index))
  }

  /** `key` holds one character a byte: see `levelKey`. */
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

  /** Returns the offset after it. */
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

  private addLevel(): boolean {
    return this.ownNotes.length < MAX_LEVELS * STRIDE && this.ownNotes.push(0, 0, 0, 0, 0, 0) > 0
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

/** A level's UTF-8 bytes, one character each, which is the cheapest form to compare with a topic's bytes. */
export function levelKey(level: string): string {
  return Buffer.byteLength(level) === level.length ? level : Buffer.from(level).toString('latin1')
}

/** What is wrong with a topic name, if anything, as words that follow "the topic". */
export function topicFault(name: string): string | undefined {
  const bytes = Buffer.from(name)
  return nameFault(name) ?? new Topic().scan(bytes, 0, bytes.length)
}
