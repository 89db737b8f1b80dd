/** After this long without a repeat, the same thing starts a new note. */
const FOLD_MS = 5 * 60_000
export const NOTES_A_CLIENT = 16
/** A full shelf is thinned by this much at once, which spreads the cost. */
const THINNING = 0.1

/** Something that happened once or many times. `facts` are those of the last time or, for drops, the first. */
export interface Note<Facts> {
  facts: Facts
  count: number
  /** On the wall clock. */
  firstAt: number
  lastAt: number
  /** Tells one client's notes apart. */
  readonly key: string | number
  readonly client: string
  /** Whose share of the shelf it takes. Unlike a client id, that is not the client's to choose afresh. */
  readonly source: string
}

/** A bounded set of notes. A noisy client pushes out its own, and many ids from one source push out each other's. */
export class Shelf<Facts> {
  private size = 0
  /** Each client's notes, in the order they began. */
  private readonly byClient = new Map<string, Note<Facts>[]>()

  constructor(private readonly capacity: number) {}

  of(client: string): readonly Note<Facts>[] {
    return this.byClient.get(client) ?? []
  }

  /** Counts it on the note that it repeats, if there is one. Allocates nothing. */
  repeat(client: string, key: string | number, at: number, count = 1): Note<Facts> | undefined {
    const notes = this.byClient.get(client)
    if (notes === undefined) return undefined
    for (let index = notes.length - 1; index >= 0; index--) {
      const note = notes[index]
      if (note.key !== key || at - note.lastAt > FOLD_MS) continue
      note.count += count
      note.lastAt = at
      return note
    }
    return undefined
  }

  add(note: Note<Facts>): void {
    const notes = this.byClient.get(note.client)
    if (notes === undefined) this.byClient.set(note.client, [note])
    else {
      if (notes.length >= NOTES_A_CLIENT)
        this.remove(notes.reduce((one, other) => (other.lastAt < one.lastAt ? other : one)))
      notes.push(note)
    }
    if (++this.size > this.capacity) this.thin()
  }

  since(at: number): Note<Facts>[] {
    const found: Note<Facts>[] = []
    for (const notes of this.byClient.values()) for (const note of notes) if (note.lastAt >= at) found.push(note)
    return found
  }

  /** Takes the oldest notes of the sources that have the most. */
  private thin(): void {
    const seen = new Map<string, number>()
    const newestFirst = this.since(0)
      .reverse()
      .sort((one, other) => other.lastAt - one.lastAt)
    const byRank: Note<Facts>[][] = []
    for (const note of newestFirst) {
      const rank = seen.get(note.source) ?? 0
      seen.set(note.source, rank + 1)
      byRank[rank] ??= []
      byRank[rank].push(note)
    }
    for (const note of byRank.flat().slice(Math.ceil(this.capacity * (1 - THINNING)))) this.remove(note)
  }

  private remove(note: Note<Facts>): void {
    const notes = this.byClient.get(note.client) as Note<Facts>[]
    notes.splice(notes.indexOf(note), 1)
    if (notes.length === 0) this.byClient.delete(note.client)
    this.size--
  }
}
