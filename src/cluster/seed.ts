import { Message } from '../broker/message.js'
import { readRecord } from '../broker/record.js'
import { type Row, type Store, TABLES } from '../broker/store.js'
import { inParallel } from '../pacing/in-parallel.js'
import { type Bus, tokenOf } from './bus.js'
import { packRetained } from './retained-format.js'
import { type MemberRecord, newRecord } from './roster.js'
import { Seat } from './seat.js'
import { StoreLog } from './store-log.js'

const RETAINED_AT_ONCE = 128

/**
 * Brings what a broker stored while it ran alone into the cluster, as a member that has left, and then empties the
 * local store. A session or retained topic that the cluster has already is not replaced. False if there was nothing.
 */
export async function seed(bus: Bus, local: Store, name: string, signal: AbortSignal): Promise<boolean> {
  const record: MemberRecord = { ...newRecord(bus.clock, name), vacant: true }
  const log = new StoreLog(bus, record.store, signal)
  const keys = TABLES.map((table) => ({ table, keys: [] as number[] }))
  const retainIfAbsent = async ({ value }: Row): Promise<unknown> => {
    const key = tokenOf(readRecord(value, 0, new Message()).topic.toString())
    return bus.appendIf('retained', key, await packRetained(bus, value, signal), 0, signal)
  }
  for (const { table, keys: found } of keys) {
    for await (const rows of local.read(table)) {
      for (const { key } of rows) found.push(key)
      if (table !== 'retained') await log.append(rows.map((row) => ({ table, ...row })))
      else await inParallel(rows, RETAINED_AT_ONCE, retainIfAbsent)
    }
  }
  const deletions = keys.flatMap(({ table, keys: found }) => found.map((key) => ({ table, key })))
  if (deletions.length === 0) return false
  // An empty log looks like one that NATS has lost.
  await log.append([])
  await Seat.take(bus, record, 0, signal)
  await local.commit(deletions)
  return true
}
