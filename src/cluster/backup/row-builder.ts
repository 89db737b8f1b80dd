import { Broker } from '../../broker/index.js'
import type { Store, Write } from '../../broker/ports/store.js'

const BATCH_BYTES = 4 * 1024 * 1024
const BATCH_CHANGES = 2000

/** The settings for the temporary broker that builds the rows. */
export interface BrokerSettings extends Pick<Broker, 'config' | 'access'> {
  turn: Pick<Broker['turn'], 'clock'>
}

/**
 * Makes the rows of a new store, by applying each item to an empty broker. That broker has no clients and its timers
 * never fire, so nothing is delivered and nothing expires.
 */
export async function* buildRows<Item>(
  { config, access, turn }: BrokerSettings,
  items: AsyncIterable<Item> | Iterable<Item>,
  apply: (broker: Broker, item: Item) => void,
): AsyncGenerator<Write[]> {
  const batches: Write[][] = []
  const store: Store = {
    shortage: undefined,
    async *read() {},
    async commit(writes) {
      // The broker uses its buffers again once a commit has settled.
      batches.push(writes.map((write) => ({ ...write, value: write.value && Buffer.from(write.value) })))
    },
    async close() {},
  }
  let broker: Broker | undefined
  let changes = 0
  for await (const item of items) {
    broker ??= new Broker(config, access, store, turn.clock)
    broker.turn.flushIfDue()
    apply(broker, item)
    if (++changes < BATCH_CHANGES && broker.journal.pendingBytes < BATCH_BYTES && batches.length === 0) continue
    changes = 0
    await broker.saved()
    yield* batches.splice(0)
  }
  await broker?.saved()
  yield* batches
}
