import { type Events, RETAINED } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import { readRecord } from '../../broker/model/record.js'
import type { SavedSession } from '../../broker/model/saved-session.js'
import { type Store, TABLES, type Write } from '../../broker/ports/store.js'
import { inParallel } from '../../pacing/in-parallel.js'
import { Lease } from '../membership/lease.js'
import { type MemberRecord, newRecord } from '../membership/membership.js'
import { type Bus, tokenOf } from '../nats/bus.js'
import { StoreLog } from '../replication/store-log.js'
import { isDeletion, packRetained, wholeRecord } from '../retained/retained-format.js'
import { withOwnBridgeId } from './joining-bridge.js'
import { type BrokerSettings, buildRows } from './row-builder.js'

const REQUESTS_AT_ONCE = 128

export interface Seeded {
  /** The ids of the stores that running nodes will take over. */
  stores: string[]
  sessions: number
  retainedCollisions: number
}

const messageOf = (record: Buffer): Message => readRecord(record, 0, new Message())

/** Brings what a broker stored while it ran alone into the cluster, and then empties the local store. False if it was empty. */
export async function seed(
  bus: Bus,
  local: Store,
  broker: BrokerSettings & { events: Events },
  signal: AbortSignal,
): Promise<boolean> {
  const deletions: Write[] = []
  const source: Pick<Store, 'read'> = {
    async *read(table) {
      for await (const rows of local.read(table)) {
        for (const { key } of rows) deletions.push({ table, key })
        yield rows
      }
    },
  }
  const { retainedCollisions: count } = await writeSeed(bus, source, broker, signal)
  if (count > 0)
    broker.events.deadLettered.emit({ clientId: RETAINED.clientId, reason: 'retained-collision' }, count, undefined)
  if (deletions.length > 0) await local.commit(deletions)
  return deletions.length > 0
}

/**
 * Adds a store to the cluster, as a member that has left. Nothing that the cluster has is replaced: a retained message
 * whose topic is taken becomes a dead letter here, and the backlog of a session whose id is taken does at the takeover.
 */
export async function writeSeed(
  bus: Bus,
  source: Pick<Store, 'read'>,
  settings: BrokerSettings,
  signal: AbortSignal,
): Promise<Seeded> {
  const { name } = settings.config
  let sessions = 0
  let retainedCollisions = 0
  async function* sessionRows(): AsyncGenerator<Write[]> {
    for (const table of TABLES.filter((each) => each !== 'retained')) {
      for await (const rows of source.read(table)) {
        if (table === 'sessions')
          sessions += rows.filter(({ value }) => !(JSON.parse(value.toString()) as SavedSession).deadLetters).length
        yield rows.map((row) => ({ table, ...(table === 'sessions' ? withOwnBridgeId(row, name) : row) }))
      }
    }
  }
  async function* collisions(): AsyncGenerator<Message> {
    for await (const rows of source.read('retained')) {
      const losers: Message[] = []
      await inParallel(rows, REQUESTS_AT_ONCE, async ({ value }) => {
        if (!(await retainIfAbsent(bus, value, signal))) losers.push(messageOf(value))
      })
      retainedCollisions += losers.length
      yield* losers
    }
  }
  const letterRows = buildRows(settings, collisions(), ({ deadLetters, ids }, message) => {
    ids.assign(message)
    deadLetters.keep(RETAINED, message, message.qos, true, 'retained-collision')
  })
  // Two stores, because each has keys of its own.
  const stores = [
    await addVacantStore(bus, name, letterRows, signal),
    await addVacantStore(bus, name, sessionRows(), signal),
  ]
  bus.announceChange('retained')
  return { stores: stores.filter((store) => store !== undefined), sessions, retainedCollisions }
}

/** Counts the sessions whose client id the cluster has claimed. A bridge's session is merged, and so does not collide. */
export async function countIdCollisions(bus: Bus, source: Pick<Store, 'read'>, signal: AbortSignal): Promise<number> {
  let count = 0
  for await (const rows of source.read('sessions')) {
    await inParallel(rows, REQUESTS_AT_ONCE, async ({ value }) => {
      const { clientId, bridge, deadLetters }: SavedSession = JSON.parse(value.toString())
      if (bridge === undefined && !deadLetters && (await bus.last('claims', tokenOf(clientId), signal))?.data.length)
        count++
    })
  }
  return count
}

/** Returns its id, or nothing if there were no rows. */
async function addVacantStore(
  bus: Bus,
  name: string,
  batches: AsyncIterable<Write[]>,
  signal: AbortSignal,
): Promise<string | undefined> {
  const record: MemberRecord = { ...newRecord(bus.clock, name), vacant: true }
  const log = new StoreLog(bus, record.store, signal)
  let empty = true
  for await (const writes of batches) {
    if (writes.length === 0) continue
    await log.append(writes)
    empty = false
  }
  if (empty) return undefined
  await Lease.take(bus, record, 0, signal)
  return record.store
}

/** False if the cluster has another payload on the topic. */
async function retainIfAbsent(bus: Bus, record: Buffer, signal: AbortSignal): Promise<boolean> {
  const { topic, payload } = messageOf(record)
  const key = tokenOf(topic.toString())
  const data = await packRetained(bus, record, signal)
  for (let expected = 0; (await bus.appendIf('retained', key, data, expected, signal)) === undefined; ) {
    const last = await bus.last('retained', key, signal)
    if (last !== null && !isDeletion(last)) {
      const theirs = wholeRecord(last)
      return theirs !== undefined && messageOf(theirs).payload.equals(payload)
    }
    expected = last?.seq ?? 0
  }
  return true
}
