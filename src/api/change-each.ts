import type { Broker } from '../broker/broker.js'
import { Slices } from '../pacing/slices.js'

/** Runs `step` on each item inside the broker's turns, a slice in each, and waits for the disk. */
export async function changeEach<Item>(
  broker: Broker,
  items: Iterator<Item>,
  step: (item: Item) => void,
): Promise<void> {
  const slice = (): boolean => {
    for (const slices = new Slices(); !slices.due(); ) {
      const next = items.next()
      if (next.done) return true
      step(next.value)
    }
    return false
  }
  // Waiting each time also keeps every commit small.
  for (let done = false; !done; ) done = await broker.turn.run(slice).finally(() => broker.saved())
}
