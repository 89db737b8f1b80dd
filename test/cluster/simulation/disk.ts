import { emptyTables, MemoryStore } from '../../support/memory-store.js'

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
