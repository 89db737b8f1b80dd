import type { Topic } from '../../topics/topic.js'

export const CAPACITY = 32_768
const WAYS = 8
const SET_MASK = CAPACITY - WAYS
const CELL_MASK = 0xffff
/** A name is kept as its size, its last word, and the words before that. */
const SIZE = 0
const TAIL = 1
const WORDS = 2
const STRIDE = 32
const MAX_NAME_BYTES = 4 * (STRIDE - TAIL)

/** The bits of a hash that do not choose its set, above the cell's bits. */
const markOf = (hash: number): number => (hash >> 15) << 16

/** A set-associative cache index from a topic's bytes to its cell. Cells are numbered in order of first use, for locality. */
export class TopicIndex {
  /** Sets of `WAYS` places, each 0 or a hash's mark with its cell plus one. A set fills from its start. */
  private readonly places = new Int32Array(CAPACITY)
  private readonly names = new Int32Array(CAPACITY * STRIDE)
  private readonly hashes = new Int32Array(CAPACITY)

  /** Whether the name is short enough to keep. A longer one is found only by its hash. */
  holds(topic: Topic): boolean {
    return topic.size <= MAX_NAME_BYTES
  }

  /** -1 if there is none. */
  find(topic: Topic): number {
    const { places } = this
    const set = topic.hash & SET_MASK
    const mark = markOf(topic.hash)
    for (let at = set; at < set + WAYS && places[at] !== 0; at++) {
      const cell = (places[at] ^ mark) - 1
      if (cell <= CELL_MASK && this.isNameOf(cell, topic)) return cell
    }
    return -1
  }

  /** -1 if there is none. */
  findHash(hash: number): number {
    return this.cellsInSet(hash).find((cell) => this.hashes[cell] === hash) ?? -1
  }

  /** The cells of which one must be evicted for a topic with that hash. Empty while their set has room. */
  evictionCandidates(hash: number): number[] {
    return this.places[(hash & SET_MASK) + WAYS - 1] === 0 ? [] : this.cellsInSet(hash)
  }

  /** `cell` is a new one, or one of `evictionCandidates`. */
  put(topic: Topic, cell: number): void {
    const { places, names } = this
    const { view, start, end, hash } = topic
    let at = hash & SET_MASK
    while (places[at] !== 0 && (places[at] & CELL_MASK) !== cell + 1) at++
    places[at] = markOf(hash) | (cell + 1)
    this.hashes[cell] = hash
    names[cell * STRIDE + SIZE] = this.holds(topic) ? topic.size : -1
    if (!this.holds(topic)) return
    names[cell * STRIDE + TAIL] = topic.tail
    for (let byte = start, word = cell * STRIDE + WORDS; byte < end - 4; byte += 4) {
      names[word++] = view.getInt32(byte, true)
    }
  }

  private isNameOf(cell: number, { view, start, end, tail }: Topic): boolean {
    const { names } = this
    if (names[cell * STRIDE + SIZE] !== end - start) return false
    let differences = names[cell * STRIDE + TAIL] ^ tail
    for (let byte = start, word = cell * STRIDE + WORDS; byte < end - 4; byte += 4) {
      differences |= names[word++] ^ view.getInt32(byte, true)
    }
    return differences === 0
  }

  private cellsInSet(hash: number): number[] {
    const set = hash & SET_MASK
    const cells: number[] = []
    for (let at = set; at < set + WAYS && this.places[at] !== 0; at++) cells.push((this.places[at] & CELL_MASK) - 1)
    return cells
  }
}
