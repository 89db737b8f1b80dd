import type { ClusterClock } from '../platform/clock.js'
import type { Nats } from './nats.js'

const ANNOUNCE_MS = 100
/** A node takes the lock once it has heard no holder, and no waiting node with a lower id, for this long. */
const SILENCE_MS = 1000
/** Sorts before every id. */
const HOLDER = '!'

/**
 * Runs `work` on one node at a time. It uses only plain NATS, for work that must be done before there is a stream to lock
 * with. A node that cannot be heard for a second, such as one that has died, no longer holds the lock.
 */
export async function withAdvisoryLock<Result>(
  { nats, clock }: { nats: Pick<Nats, 'publish' | 'subscribe'>; clock: ClusterClock },
  subject: string,
  signal: AbortSignal,
  work: () => Promise<Result>,
): Promise<Result> {
  let rank = clock.uuid()
  let freeAt = clock.monotonic() + SILENCE_MS
  const unsubscribe = nats.subscribe(subject, (_subject, other) => {
    if (other.toString() < rank) freeAt = clock.monotonic() + SILENCE_MS
  })
  const stopAnnouncing = clock.every(ANNOUNCE_MS, () => nats.publish(subject, Buffer.from(rank)))
  try {
    while (clock.monotonic() < freeAt) await clock.sleep(ANNOUNCE_MS, signal)
    rank = HOLDER
    return await work()
  } finally {
    stopAnnouncing()
    unsubscribe()
  }
}
