import type { Drop, Events } from '../events.js'
import type { Counters } from '../model/counters.js'
import { DROPS } from '../model/drops.js'

/** Counts every message that is not delivered, and tells listeners of the unexpected ones. */
export class DropReporter {
  constructor(
    private readonly counters: Pick<Counters, 'drops'>,
    private readonly events: Pick<Events, 'dropped'>,
  ) {}

  report(drop: Drop): void {
    this.counters.drops[drop.reason] += drop.count
    if (DROPS[drop.reason].expected) return
    if (drop.session !== undefined) drop.session.deliveryQueue.dropped += drop.count
    this.events.dropped.emit(drop)
  }
}
