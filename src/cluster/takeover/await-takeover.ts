import { FAILURE_TIMEOUT_MS, HEARTBEAT_MS, isRunning, type MemberRecord } from '../membership/membership.js'
import type { Bus } from '../nats/bus.js'
import { scan } from '../nats/scan.js'

/** Long enough for a running node to notice a vacant store, and for another node to take over if the first dies. */
const NO_PROGRESS_TIMEOUT_MS = 2 * FAILURE_TIMEOUT_MS

/** Waits until the running nodes have taken over a vacant store. False if no node is doing so. */
export async function awaitHandover(bus: Bus, store: string, signal: AbortSignal): Promise<boolean> {
  const { clock } = bus
  let lastSeq = 0
  for (
    let changedAt = clock.monotonic();
    clock.monotonic() - changedAt < NO_PROGRESS_TIMEOUT_MS;
    await clock.sleep(HEARTBEAT_MS / 10, signal)
  ) {
    const records: (MemberRecord & { seq: number })[] = []
    for await (const { data, seq } of scan(bus, 'members', '*', 1, signal))
      records.push({ ...JSON.parse(data.toString()), seq })
    const own = records.find((record) => record.store === store)
    if (own === undefined ? await isGone(bus, store, signal) : own.handedOver) return true
    if (!records.some(isRunning)) return false
    // The node that takes the store over rewrites its record at each heartbeat.
    if (own !== undefined && own.seq !== lastSeq && !own.vacant) changedAt = clock.monotonic()
    lastSeq = own?.seq ?? 0
  }
  return false
}

/** A scan can miss a record that is written again meanwhile. */
const isGone = async (bus: Bus, store: string, signal: AbortSignal): Promise<boolean> =>
  (await bus.last('members', store, signal)) === null
