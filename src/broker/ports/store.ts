import { UserError } from '../../text/user-error.js'

/** What the broker keeps for its clients. In a cluster it moves out of the data folder's own store. */
export const CLIENT_TABLES = ['sessions', 'subscriptions', 'wills', 'retained', 'ledgers', 'bodies'] as const
/** These stay in the data folder's own store in a cluster too. A store of format 1 lacks them. */
export const REGISTRY_TABLES = ['users', 'bans'] as const
/** Each table maps safe non-negative integers to bytes, in key order. Logs name a table by its index here. */
export const TABLES = [...CLIENT_TABLES, ...REGISTRY_TABLES] as const
export type Table = (typeof TABLES)[number]

export interface Row {
  key: number
  value: Buffer
}

/** With no value, the row is deleted. */
export interface Write {
  table: Table
  key: number
  value?: Buffer
}

/** A commit failed for lack of space, so a smaller one may succeed. */
export class NoRoom extends UserError {}

export interface Store {
  /** Rows with `from <= key < to`, a page at a time. The caller may keep the values. */
  read(table: Table, from?: number, to?: number): AsyncIterable<Row[]>
  /**
   * Applies all of the writes, in order, or none, and resolves once they would survive a power cut.
   * One commit runs at a time, and the values stay untouched until it settles. After a failure it may be tried again.
   */
  commit(writes: Write[]): Promise<void>
  /** Why no new messages should be taken, such as a disk that is nearly full. Read for each stored message, so it must be cheap. */
  readonly shortage: string | undefined
  /** What `shortage` would be after writing `bytes` more. */
  shortageAfter?(bytes: number): string | undefined
  /** How much may be written in order to free more than that. If not given: any amount, except during a shortage. */
  readonly compactionBytes?: number
  close(): Promise<void>
}
