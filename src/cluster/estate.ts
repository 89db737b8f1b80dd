import { Broker, TICK_MS } from '../broker/broker.js'
import { restore } from '../broker/restore.js'
import { inParallel } from '../pacing/in-parallel.js'
import { Member, type Surroundings } from './member.js'
import { MemberStore } from './member-store.js'
import { lifetime } from './pacing.js'
import { ReplicatedStore } from './replicated-store.js'
import { RetainedWriter } from './retained-stream.js'
import type { RosterEntry } from './roster.js'
import { scan } from './scan.js'
import { Seat } from './seat.js'
import { StoreLog } from './store-log.js'

/** More ids than a node can use between two heartbeats. */
const ID_MARGIN = 1e9
const MOVES_AT_ONCE = 128

/**
 * Winds up a member that died or left. Its store is started as a broker of its own, with no listeners, just as after a
 * restart: so its wills are published and what it owed to other nodes is sent. Its sessions move to `heir`, unless their
 * clients ask for them elsewhere first. False if another node took it on instead.
 */
export async function windUp(
  entry: RosterEntry,
  heir: Member,
  surroundings: Surroundings,
  stop: AbortSignal,
  started: () => void,
): Promise<boolean> {
  const { bus, copies } = surroundings
  const seated = lifetime(heir.signal)
  const life = lifetime(seated.signal, stop)
  const { signal } = life
  const lastId = entry.record.lastId + ID_MARGIN
  const record = {
    ...entry.record,
    runner: bus.clock.uuid(),
    executor: heir.name,
    vacant: undefined,
    clients: 0,
    lastId,
  }
  const store = new MemberStore()
  const seat = await Seat.take(bus, record, entry.revision, seated.signal)
  if (seat === undefined) {
    seated.abort()
    return false
  }
  started()
  const broker = standIn(heir.broker, store, lastId)
  const retained = new RetainedWriter(broker, false)
  let stopTicking = (): void => {}
  try {
    void seat.keep(broker).then(() => life.abort())
    const log = new StoreLog(bus, record.store, signal)
    const rows = await ReplicatedStore.takeOver(log, copies, record.runner)
    const member = new Member(surroundings, broker, seat, retained, signal)
    store.rows = rows
    store.tenure = { member, store: rows, retained, life }
    await restore(broker, () => member.join())
    stopTicking = bus.clock.every(TICK_MS, () => broker.tick())
    member.open()
    await bequeath(member, heir)
    await releaseClaims(member)
    await Promise.all([broker.saved(), member.heard()])
    await log.erase()
    await seat.abolish()
    return true
  } finally {
    stopTicking()
    broker.stopping = true
    life.abort()
    await seat.vacate()
    seated.abort()
    await store.close()
  }
}

/** Its wills pass the heir's hooks, and show in the heir's log and history. */
function standIn(heir: Broker, store: MemberStore, lastId: number): Broker {
  const broker = new Broker(heir.config, heir.access, store, heir.turn.clock, heir.hooks)
  const { events } = broker
  broker.router.lastId = Math.max(broker.router.lastId, lastId)
  events.willFired.on((message, why) => heir.events.willFired.emit(message, why))
  events.routed.on((plan) => heir.events.routed.emit(plan))
  events.dropped.on((drop) => heir.events.dropped.emit(drop))
  events.sessionEnded.on((session, why) => heir.events.sessionEnded.emit(session, why))
  events.deadLettered.on((info, count, message) => heir.events.deadLettered.emit(info, count, message))
  events.bug.on((error) => heir.events.bug.emit(error))
  return broker
}

async function bequeath(member: Member, heir: Member): Promise<void> {
  while (member.broker.sessions.owned().length > 0 || member.mirrors.owing) {
    // Dead-letter queues that began here have no claim yet.
    await member.claims.confirmAll()
    // A session whose will is still to come stays until then.
    const due = member.broker.sessions.owned().filter(({ will }) => will === undefined)
    const movable = due.filter(({ parked }) => !parked)
    member.seat.record.handedOver = (due.length === 0 && !member.mirrors.owing) || undefined
    await inParallel(movable, MOVES_AT_ONCE, ({ clientId }) => heir.taker.inherit(clientId, member.store))
    await member.pause()
  }
}

/** Those of its clean sessions, which the store does not list. */
async function releaseClaims({ bus, store, signal }: Member): Promise<void> {
  const revisions: number[] = []
  for await (const claim of scan(bus, 'claims', '*', 1, signal))
    if (claim.data.toString() === store) revisions.push(claim.seq)
  await inParallel(revisions, MOVES_AT_ONCE, (revision) => bus.remove('claims', revision))
}
