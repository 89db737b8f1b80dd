import { randomInt } from 'node:crypto'
import { nameFault, stringFault } from '../mqtt/utf8.js'

export const MAX_LEVELS = 128
export const MAX_TOPIC_BYTES = 65_535
export const TOO_MANY_LEVELS = `has more than ${MAX_LEVELS} levels`

const SLASH = 0x2f
const PLUS = 0x2b
const HASH = 0x23
const DOLLAR = 0x24
const FNV_PRIME = 0x01000193
// Seeded, so that a client cannot prepare levels that collide.
const SEED = randomInt(2 ** 30)

/** Keeps a hash a small integer on every platform. */
const fold = (hash: number): number => (hash ^ (hash >>> 15)) & 0x3fffffff

/** The hash that `Topic.scan` gives a level, for a level held as one character a byte. */
export function hashLevel(level: string): number {
  let hash = SEED
  for (let at = 0; at < level.length; at++) hash = Math.imul(hash ^ level.charCodeAt(at), FNV_PRIME)
  return fold(hash)
}

/** A topic name read in place: one pass over its bytes validates it and hashes its levels. Reusable. */
export class Topic {
  bytes: Buffer = Buffer.alloc(0)
  start = 0
  end = 0
  levels = 0
  /** Of the whole name. */
  hash = 0
  readonly levelEnds: number[] = [0, 0, 0, 0]
  readonly levelHashes: number[] = [0, 0, 0, 0]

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
    const { levelEnds, levelHashes } = this
    let levels = 0
    let hash = SEED
    let whole = 0
    let unusual = false
    for (let at = start; at < end; at++) {
      const byte = bytes[at]
      if (byte <= SLASH || byte >= 0x7f) {
        if (byte === SLASH) {
          if (levels === MAX_LEVELS - 1) return TOO_MANY_LEVELS
          levelEnds[levels] = at
          levelHashes[levels++] = fold(hash)
          whole = Math.imul(whole ^ hash, FNV_PRIME)
          hash = SEED
          continue
        }
        if (byte === PLUS || byte === HASH) return 'contains a wildcard, which only a filter may' // [MQTT-3.3.2-2]
        if (byte < 0x20 || byte >= 0x7f) unusual = true
      }
      hash = Math.imul(hash ^ byte, FNV_PRIME)
    }
    levelEnds[levels] = end
    levelHashes[levels] = fold(hash)
    this.bytes = bytes
    this.start = start
    this.end = end
    this.levels = levels + 1
    this.hash = fold(Math.imul(whole ^ hash, FNV_PRIME))
    if (start === end) return 'is empty' // [MQTT-4.7.3-1]
    if (end - start > MAX_TOPIC_BYTES) return `is longer than ${MAX_TOPIC_BYTES} bytes`
    return unusual ? (stringFault(bytes, start, end) ?? nameFault(this.toString())) : undefined
  }

  /** A wildcard in a filter's first level does not match these. [MQTT-4.7.2-1] */
  get reserved(): boolean {
    return this.bytes[this.start] === DOLLAR
  }

  levelStart(index: number): number {
    return index === 0 ? this.start : this.levelEnds[index - 1] + 1
  }

  level(index: number): string {
    return this.bytes.toString('utf8', this.levelStart(index), this.levelEnds[index])
  }

  /** `key` holds one character a byte: see `levelKey`. */
  levelIs(index: number, key: string): boolean {
    const { bytes } = this
    const start = this.levelStart(index)
    if (this.levelEnds[index] - start !== key.length) return false
    for (let at = 0; at < key.length; at++) if (bytes[start + at] !== key.charCodeAt(at)) return false
    return true
  }

  get size(): number {
    return this.end - this.start
  }

  equals(other: Topic): boolean {
    if (other.hash !== this.hash || other.size !== this.size) return false
    for (let at = 0; at < this.size; at++)
      if (this.bytes[this.start + at] !== other.bytes[other.start + at]) return false
    return true
  }

  /** A topic that owns its bytes. */
  copy(): Topic {
    return Topic.of(this.toString())
  }

  toString(): string {
    return this.bytes.toString('utf8', this.start, this.end)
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
