const ENTRIES = 16_384
const MAX_WORDS = 32
/**
 * Only every so many topics that are not found get a place: a busy one soon does, and a flood of new ones costs little.
 * Once the table is half full it is rarer still.
 */
const ADMIT_EVERY = 64
const REPLACE_EVERY = 4096
/** While finds are this scarce, only one topic in so many is looked for. */
const SCARCE = 16
const MAX_DOUBT = 1024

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
  private count = 0
  /** Random, so that topics which come round in turn all get their chance. */
  private untilAdmission = ADMIT_EVERY
  /** Rises with each miss and falls by `SCARCE` with each find. */
  private doubt = 0

  find(view: DataView, start: number, end: number): Familiar | undefined {
    if (!fits(end - start) || (this.doubt >= MAX_DOUBT && this.untilAdmission % SCARCE !== 0)) return undefined
    if (this.doubt < MAX_DOUBT) this.doubt++
    const tag = tagOf(view, start, end)
    const index = tag & (ENTRIES - 1)
    if (this.tags[index] !== tag) return undefined
    const { words } = this
    const entry = this.entries[index]
    if (entry?.size !== end - start) return undefined
    let word = index * MAX_WORDS
    let differences = 0
    for (let at = start; at < end - 4; at += 4) differences |= view.getInt32(at, true) ^ words[word++]
    if (differences !== 0 || view.getInt32(end - 4, true) !== words[word]) return undefined
    this.doubt = Math.max(0, this.doubt - SCARCE)
    return entry
  }

  /** Whether to `add` a topic of that size, which was not found. */
  wants(size: number): boolean {
    if (this.untilAdmission > 0) this.untilAdmission--
    return this.untilAdmission === 0 && fits(size)
  }

  add(view: DataView, start: number, end: number, entry: Familiar): void {
    const tag = tagOf(view, start, end)
    const index = tag & (ENTRIES - 1)
    let word = index * MAX_WORDS
    for (let at = start; at < end - 4; at += 4) this.words[word++] = view.getInt32(at, true)
    this.words[word] = view.getInt32(end - 4, true)
    this.tags[index] = tag
    if (this.entries[index] === undefined) this.count++
    this.entries[index] = entry
    this.doubt = Math.min(this.doubt, MAX_DOUBT - 1)
    this.untilAdmission = Math.ceil(2 * Math.random() * (this.count < ENTRIES / 2 ? ADMIT_EVERY : REPLACE_EVERY))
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
