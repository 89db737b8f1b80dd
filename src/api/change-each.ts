import type { Broker } from '../broker/index.js'
import { Slices } from '../pacing/slices.js'

/**
 * Runs `step` on each item, one slice per broker turn, and waits for each commit. A step that returns a promise ends
 * its slice.
 */
export async function changeEach<Item>(
  broker: Broker,
  items: Iterator<Item>,
  step: (item: Item) => unknown,
): Promise<void> {
  let waitFor: unknown
  const slice = (): boolean => {
    for (const slices = new Slices(); !slices.due(); ) {
      const next = items.next()
      if (next.done) return true
      waitFor = step(next.value)
      if (waitFor instanceof Promise) break
    }
    return false
  }
  // Waiting each time also keeps every commit small.
  for (let done = false; !done; )
    done = await broker.turn.run(slice).finally(() => Promise.all([waitFor, broker.saved()]))
}
