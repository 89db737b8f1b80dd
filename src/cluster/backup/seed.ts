import { type Events, RETAINED } from '../../broker/index.js'
import { Message } from '../../broker/model/message.js'
import { readRecord } from '../../broker/model/record.js'
import type { SavedSession } from '../../broker/model/saved-session.js'
import { CLIENT_TABLES, type Store, type Write } from '../../broker/ports/store.js'
import { inParallel } from '../../pacing/in-parallel.js'
import { Lease } from '../membership/lease.js'
import { type MemberRecord, newRecord } from '../membership/membership.js'
import { type Bus, tokenOf } from '../nats/bus.js'
import type { LocalCopies } from '../platform/local-copies.js'
import type { IdleCopies } from '../replication/idle-copies.js'
import type { NodeState } from '../replication/node-state.js'
import { labelWrite, type SeedPart } from '../replication/store-copy.js'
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

/** Where a joining node keeps its own copy of the seed, from which it can repair NATS. */
interface LocalSeed {
  copies: LocalCopies
  idle: IdleCopies
  state: NodeState
  generation: number
}

/**
 * Moves what a standalone broker stored into the cluster. Its local store is emptied only once the node has flushed its
 * own copy of that data, in the form that a repair uses. False if the store was empty.
 */
export async function seed(
  bus: Bus,
  loneStore: Store,
  broker: BrokerSettings & { events: Events },
  local: LocalSeed,
  signal: AbortSignal,
): Promise<boolean> {
  const deletions: Write[] = []
  for (const table of CLIENT_TABLES)
    for await (const rows of loneStore.read(table)) for (const { key } of rows) deletions.push({ table, key })
  if (deletions.length === 0) return false
  const { retainedCollisions: count } = await writeSeed(bus, loneStore, broker, signal, local)
  if (count > 0)
    broker.events.deadLettered.emit({ clientId: RETAINED.clientId, reason: 'retained-collision' }, count, undefined)
  await loneStore.commit(deletions)
  return true
}

/**
 * Adds a store to the cluster as a vacant member, for a running node to take over. Nothing in the cluster is replaced:
 * a retained message whose topic is taken becomes a dead letter now, and the backlog of a session whose client id is
 * taken becomes dead letters during the takeover.
 */
export async function writeSeed(
  bus: Bus,
  source: Pick<Store, 'read'>,
  settings: BrokerSettings,
  signal: AbortSignal,
  local?: LocalSeed,
): Promise<Seeded> {
  const { name } = settings.config
  let sessions = 0
  let retainedCollisions = 0
  async function* sessionRows(): AsyncGenerator<Write[]> {
    for (const table of CLIENT_TABLES.filter((each) => each !== 'retained')) {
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
        const seq = await retainIfAbsent(bus, value, signal)
        const message = messageOf(value)
        if (seq === undefined) losers.push(message)
        // The cluster gets it only now. A repair would take an old message that other copies lack for a deleted one.
        else local?.state.noteRetained({ topic: `${message.topic}`, record: value, time: bus.clock.wall() }, seq)
      })
      await local?.state.save()
      retainedCollisions += losers.length
      yield* losers
    }
  }
  const letterRows = buildRows(settings, collisions(), ({ deadLetters, ids }, message) => {
    ids.assign(message)
    deadLetters.keep(RETAINED, message, message.qos, true, 'retained-collision')
  })
  const stores = [
    await addVacantStore(bus, name, 'dead letters', letterRows, signal, local),
    await addVacantStore(bus, name, 'sessions', sessionRows(), signal, local),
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

/** Returns the store's id, or undefined if there were no rows. */
async function addVacantStore(
  bus: Bus,
  name: string,
  part: SeedPart,
  batches: AsyncIterable<Write[]>,
  signal: AbortSignal,
  local: LocalSeed | undefined,
): Promise<string | undefined> {
  // An earlier try made it. If NATS lacks it, the node offers that copy.
  const earlier = local?.idle.all.find(({ seed }) => seed === part)
  if (earlier !== undefined) return earlier.store
  const record: MemberRecord = { ...newRecord(bus.clock, name), vacant: true, generation: local?.generation }
  const { store, runner, generation = 0 } = record
  const log = new StoreLog(bus, store, signal)
  let copy: Store | undefined
  try {
    for await (const writes of batches) {
      if (writes.length === 0) continue
      copy ??= await local?.copies.open(runner)
      await copy?.commit(writes)
      await log.append(writes, { commits: log.commits + 1 })
    }
    const { commits, lastSeq: seq } = log
    if (commits === 0) return undefined
    // The label comes last, because a copy without one is never used.
    await copy?.commit([labelWrite({ store, runner, name, generation, commits, confirmed: commits, seq, seed: part })])
    await copy?.close()
  } catch (error) {
    // The node tries again every second, so a try must leave nothing behind.
    await copy?.close()
    await local?.copies.remove(runner)
    await log.erase()
    throw error
  }
  await local?.idle.add(runner)
  await Lease.take(bus, record, 0, signal)
  return store
}

/** Returns the message's sequence number, or nothing if the cluster has another payload on the topic. */
async function retainIfAbsent(bus: Bus, record: Buffer, signal: AbortSignal): Promise<number | undefined> {
  const { topic, payload } = messageOf(record)
  const key = tokenOf(topic.toString())
  const data = await packRetained(bus, record, signal)
  for (let expected = 0; ; ) {
    const seq = await bus.appendIf('retained', key, data, expected, signal)
    if (seq !== undefined) return seq
    const last = await bus.last('retained', key, signal)
    if (last !== null && !isDeletion(last)) {
      const theirs = wholeRecord(last)
      return theirs !== undefined && messageOf(theirs).payload.equals(payload) ? last.seq : undefined
    }
    expected = last?.seq ?? 0
  }
}
