const ENTRIES = 16_384
const MAX_WORDS = 32
/** Only every so many topics that are not found get a place. A busy one soon does, and a flood of new ones costs little. */
const ADMIT_EVERY = 64

/** All that was worked out about a valid topic, for the next message to it. */
export class Familiar {
  /** What it matched in one trie, and the state of the trie that this holds for: see `Trie.recall`. */
  matches: readonly unknown[] = []
  matchedIn = 0

  constructor(
    readonly size: number,
    readonly levels: number,
    readonly hash: number,
    readonly notes: number[],
  ) {}
}

/** Most messages go to a topic that has been seen before. Knowing one again is several times quicker than scanning it. */
export class FamiliarTopics {
  private readonly tags = new Int32Array(ENTRIES)
  private readonly words = new Int32Array(ENTRIES * MAX_WORDS)
  private readonly entries: (Familiar | undefined)[] = new Array(ENTRIES).fill(undefined)
  private missed = 0

  find(view: DataView, start: number, end: number): Familiar | undefined {
    if (!fits(end - start)) return undefined
    const tag = tagOf(view, start, end)
    const index = tag & (ENTRIES - 1)
    if (this.tags[index] !== tag) return undefined
    const { words } = this
    const entry = this.entries[index]
    if (entry?.size !== end - start) return undefined
    let word = index * MAX_WORDS
    let differences = 0
    for (let at = start; at < end - 4; at += 4) differences |= view.getInt32(at, true) ^ words[word++]
    return differences === 0 && view.getInt32(end - 4, true) === words[word] ? entry : undefined
  }

  /** Whether to `add` a topic of that size, which was not found. */
  wants(size: number): boolean {
    this.missed = (this.missed + 1) & (ADMIT_EVERY - 1)
    return this.missed === 0 && fits(size)
  }

  add(view: DataView, start: number, end: number, entry: Familiar): void {
    const tag = tagOf(view, start, end)
    const index = tag & (ENTRIES - 1)
    let word = index * MAX_WORDS
    for (let at = start; at < end - 4; at += 4) this.words[word++] = view.getInt32(at, true)
    this.words[word] = view.getInt32(end - 4, true)
    this.tags[index] = tag
    this.entries[index] = entry
    // So that topics which come round in step with the count all get their turn.
    this.missed = Math.floor((Math.random() * ADMIT_EVERY) / 2)
  }
}

const fits = (size: number): boolean => size >= 4 && size <= 4 * MAX_WORDS

/** It needs no secret: topics that collide are only scanned each time. */
function tagOf(view: DataView, start: number, end: number): number {
  let tag = view.getInt32(end - 4, true)
  for (let at = start; at < end - 4; at += 4) tag = Math.imul(tag ^ (tag >>> 15), 0x2c1b3c6d) ^ view.getInt32(at, true)
  tag = Math.imul(tag ^ (tag >>> 15), 0x297a2d39)
  return tag ^ (tag >>> 16)
}
