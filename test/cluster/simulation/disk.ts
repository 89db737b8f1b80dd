import { TABLES } from '../../../src/broker/ports/store.js'

const PAGE_ROWS = 3

const emptyTables = () => Object.fromEntries(TABLES.map((table) => [table, new Map()]))

/** A node's data folder, which outlives its processes. */
export class Disk {
  private readonly own = emptyTables()
  private readonly copies = new Map()

  constructor(private readonly dice) {}

  /** The folder's own `Store` and its `LocalCopies`, for one process. */
  mount(process) {
    const { copies } = this
    const wait = () => process.sleep(this.dice.duration(0.2, 10))
    return {
      store: new MemoryStore(this.own, wait),
      copies: {
        list: async () => [...copies.keys()],
        async open(runner) {
          if (!copies.has(runner)) copies.set(runner, emptyTables())
          await wait()
          return new MemoryStore(copies.get(runner), wait)
        },
        async remove(runner) {
          await wait()
          copies.delete(runner)
        },
      },
    }
  }
}

class MemoryStore {
  readonly shortage = undefined

  constructor(
    private readonly tables,
    private readonly wait,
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
