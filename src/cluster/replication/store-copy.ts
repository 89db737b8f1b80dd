import type { Store, Write } from '../../broker/ports/store.js'

/** A seed is two stores, because each has keys of its own. */
export type SeedPart = 'sessions' | 'dead letters'

/** The metadata of a local copy, written with each commit. */
export interface CopyLabel {
  store: string
  /** The runner that last wrote the copy. */
  runner: string
  /** The name of the node that created the store. */
  name: string
  generation: number
  /** How many of the store's commits the copy has. */
  commits: number
  /** How many of those commits NATS has acknowledged. NATS may have stored one more. */
  confirmed: number
  /** The sequence number of the last message that NATS has acknowledged. */
  seq: number
  /** The sequence numbers of the node's last writes to these streams. They show a loss that spared the log. */
  members?: number
  claims?: number
  /** Set if the copy was made of what the broker stored while it ran alone, until the store is taken over. */
  seed?: SeedPart
}

/** A copy in the data folder that is not in use. */
export interface IdleCopy extends CopyLabel {
  /** The copy's name in `LocalCopies`. */
  folder: string
}

/** A store has no retained messages of its own, so that table is free for the label. */
export const labelWrite = (label: CopyLabel): Write => ({
  table: 'retained',
  key: 0,
  value: Buffer.from(JSON.stringify(label)),
})

/** Undefined if the copy was never completed, or is of cluster format 1. */
export async function readLabel(copy: Store): Promise<CopyLabel | undefined> {
  for await (const [row] of copy.read('retained', 0, 1)) return JSON.parse(row.value.toString())
  return undefined
}
