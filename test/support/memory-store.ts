import { setImmediate } from 'node:timers/promises'
import { TABLES } from '../../src/broker/ports/store.js'

/** Small, so that every reader meets more than one page. */
const PAGE_ROWS = 3

export const emptyTables = () => Object.fromEntries(TABLES.map((table) => [table, new Map()]))

/** A `Store` in memory. Each commit first awaits `wait`. */
export class MemoryStore {
  readonly shortage = undefined

  constructor(
    private readonly tables = emptyTables(),
    private readonly wait = () => setImmediate(),
  ) {}

  async *read(table, from = 0, to = Infinity) {
    const rows = [...this.tables[table]]
      .filter(([key]) => key >= from && key < to)
      .sort(([one], [other]) => one - other)
      .map(([key, value]) => ({ key, value: Buffer.from(value) }))
    while (rows.length > 0) yield rows.splice(0, PAGE_ROWS)
  }

  async commit(writes) {
    await this.wait()
    for (const { table, key, value } of writes) {
      if (value === undefined) this.tables[table].delete(key)
      else this.tables[table].set(key, Buffer.from(value))
    }
  }

  async close() {}
}
