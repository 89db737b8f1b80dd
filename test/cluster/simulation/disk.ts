import { NoRoom } from '../../../src/broker/ports/store.js'
import { emptyTables, MemoryStore } from '../../support/memory-store.js'

/** A node's data folder, which outlives its processes. */
export class Disk {
  /** While it is set, every commit fails. */
  full = false
  readonly own = emptyTables()
  readonly copies = new Map()

  constructor(private readonly dice) {}

  /** The folder's own `Store` and its `LocalCopies`, for one process. */
  mount(process) {
    const { copies } = this
    const wait = () => process.sleep(this.dice.duration(0.2, 10))
    const write = async () => {
      await wait()
      if (this.full) throw new NoRoom('The disk is full')
    }
    return {
      store: new MemoryStore(this.own, write),
      copies: {
        list: async () => [...copies.keys()],
        async open(runner) {
          const isNew = !copies.has(runner)
          if (isNew) copies.set(runner, emptyTables())
          await (isNew ? write() : wait())
          return new MemoryStore(copies.get(runner), write)
        },
        async remove(runner) {
          await wait()
          copies.delete(runner)
        },
      },
    }
  }
}
