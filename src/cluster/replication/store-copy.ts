import type { Store, Write } from '../../broker/ports/store.js'

/** What a local copy says of itself. It is written with each commit. */
export interface CopyLabel {
  store: string
  /** The last to write the copy. */
  runner: string
  /** The node whose store it was at first. */
  name: string
  generation: number
  /** How many of the store's commits the copy has. */
  commits: number
  /** How many of those NATS is known to have taken. It may have taken one more. */
  confirmed: number
  /** The sequence number of the last message that NATS is known to have taken. */
  seq: number
}

/** A copy in the data folder that nobody is writing. */
export interface IdleCopy extends CopyLabel {
  /** Its name for `LocalCopies`. */
  folder: string
}

/** A store has no retained messages of its own, so that table is free for the label. */
export const labelWrite = (label: CopyLabel): Write => ({
  table: 'retained',
  key: 0,
  value: Buffer.from(JSON.stringify(label)),
})

/** None if the copy was never completed, or is of cluster format 1. */
export async function readLabel(copy: Store): Promise<CopyLabel | undefined> {
  for await (const [row] of copy.read('retained', 0, 1)) return JSON.parse(row.value.toString())
  return undefined
}
