import { Broker, IDS_PER_MS, restore, TICK_MS } from '../../broker/index.js'
import { inParallel } from '../../pacing/in-parallel.js'
import { unlessAborted } from '../../pacing/unless-aborted.js'
import { resolveCollision } from '../handover/merge.js'
import { Member, type SharedServices } from '../member.js'
import { Lease } from '../membership/lease.js'
import { isSuspect, type MemberRecord, type MembershipEntry } from '../membership/membership.js'
import { scan } from '../nats/scan.js'
import { lifetime } from '../pacing.js'
import type { LocalCopies } from '../platform/local-copies.js'
import { noteLoss } from '../repair/loss-watch.js'
import type { Tombstones } from '../repair/tombstones.js'
import type { IdleCopies } from '../replication/idle-copies.js'
import { MemberStore } from '../replication/member-store.js'
import type { NodeState } from '../replication/node-state.js'
import { IncompleteLog, StoreLog } from '../replication/store-log.js'
import { RetainedWriter } from '../retained/retained-stream.js'
import { type TakenStore, type TakeoverSource, takeStore } from './takeover-source.js'

/** More message ids than a node can use between two heartbeats. */
const ID_MARGIN = 1e9
const MOVES_AT_ONCE = 128

/** The local state that a takeover needs. */
export interface NodeDisk {
  copies: LocalCopies
  idle: IdleCopies
  state: NodeState
  tombstones: Tombstones
}

/**
 * Takes over a member that died or left. Its store is started as a temporary broker with no listeners, just as after a
 * restart, so its wills are published and its pending messages are forwarded. Its sessions move to `successor`, unless
 * their clients connect to another node first.
 *
 * Returns false if another node won the takeover. Throws IncompleteLog if `source` allows no complete version of the
 * store, which is then left to a node that has a copy.
 */
export async function takeOver(
  entry: MembershipEntry,
  source: TakeoverSource,
  successor: Member,
  services: SharedServices,
  disk: NodeDisk,
  stop: AbortSignal,
  started: () => void,
): Promise<boolean> {
  const { bus, generation } = services
  const { idle, copies, state, tombstones } = disk
  const leaseLife = lifetime(successor.signal)
  const life = lifetime(leaseLife.signal, stop)
  const { signal } = life
  const { awaited: _awaited, wanted: _wanted, vacant: _vacant, ...old } = entry.record
  // The age keeps two takeovers' ids apart, even if NATS has lost the first one's record.
  const lastId = old.lastId + ID_MARGIN + IDS_PER_MS * Math.max(0, bus.clock.wall() - old.startedAt)
  const suspect = isSuspect(entry.record, generation.id)
  const silence = services.membership.silence(entry)
  const record: MemberRecord = {
    ...old,
    runner: bus.clock.uuid(),
    executor: successor.name,
    generation: generation.id,
    offered: old.offered ?? (suspect && source !== 'copy' ? 0 : undefined),
    fork: old.fork ?? (state.history.ended[old.store] < (old.offered ?? 0) ? old.offered : undefined),
    clients: 0,
    lastId,
  }
  const store = new MemberStore()
  const lease = await Lease.take(bus, record, entry.revision, leaseLife.signal)
  if (lease === undefined) {
    leaseLife.abort()
    return false
  }
  started()
  const broker = createTakeoverBroker(successor.broker, store, lastId)
  const retained = new RetainedWriter(broker, false)
  let stopTicking = (): void => {}
  let taken: TakenStore | undefined
  let left: Partial<MemberRecord> = {}
  try {
    void lease.keep(broker).then(() => life.abort())
    const log = new StoreLog(bus, record.store, signal)
    // If the store was already taken over, or is abandoned, an empty broker runs, so that the links end properly.
    if (!(await tombstones.cover(record.store, record.offered ?? 0))) {
      taken = await takeStore(log, lease, source, idle, copies).catch((error: unknown) => {
        if (!(error instanceof IncompleteLog && source === 'forced')) throw error
        return undefined
      })
      if (source === 'forced')
        await noteLoss(
          successor.broker,
          `Node ${record.name} was forced to leave, and NATS had lost some or all of its store`,
        )
      else if (taken?.repaired && !suspect)
        await noteLoss(
          successor.broker,
          `NATS lost the last commits of node ${record.name}, which were put back from a copy`,
        )
    }
    // From here on the store may go on from an older version.
    lease.record = { ...lease.record, commits: undefined }
    signal.throwIfAborted()
    const member = new Member(services, broker, lease, retained, signal)
    member.mayBeBehind = member.repaired || successor.lossWatch?.hadGapWithin(silence) !== false
    successor.takeovers.add(member)
    signal.addEventListener('abort', () => successor.takeovers.delete(member))
    store.rows = taken?.rows
    store.binding = taken && { member, store: taken.rows, retained, state, life }
    // No timer may fire before the join has ended, but the join can wait for a commit that has to be tried again.
    stopTicking = bus.clock.every(
      TICK_MS,
      () => broker.journal.failure && broker.turn.later(() => broker.journal.requestCommit()),
    )
    await restore(broker, () => member.join(), successor.broker)
    stopTicking()
    stopTicking = bus.clock.every(TICK_MS, tickerOf(broker, successor.broker))
    member.open()
    // A move waits for this member's answer, which never comes once it has ended.
    await unlessAborted(moveSessions(member, successor), signal)
    signal.throwIfAborted()
    await releaseClaims(member)
    await Promise.all([broker.saved(), member.barrier()])
    const commits = taken?.commits ?? 0
    // The store's whole content is now in other stores, and flushed on their nodes.
    state.noteEnded(record.store, commits)
    await state.save()
    await store.close()
    if (taken !== undefined) await copies.remove(taken.folder)
    taken = undefined
    await tombstones.write(record.store, state.history.ended[record.store])
    await log.erase()
    await lease.removeRecord()
    return true
  } catch (error) {
    if (error instanceof IncompleteLog) left = { awaited: true, executor: undefined }
    throw error
  } finally {
    stopTicking()
    broker.halt()
    life.abort()
    await lease.vacate(left)
    leaseLife.abort()
    await store.close()
    if (taken !== undefined) await idle.add(taken.folder)
  }
}

/** The temporary broker. Its wills pass through the successor's hooks, and show in the successor's log and history. */
function createTakeoverBroker(successor: Broker, store: MemberStore, lastId: number): Broker {
  const broker = new Broker(successor.config, successor.access, store, successor.turn.clock, successor.hooks)
  const { events } = broker
  broker.ids.skipPast(lastId)
  broker.recorder = successor.recorder
  events.willFired.on((message, why) => successor.events.willFired.emit(message, why))
  events.routed.on((plan) => successor.events.routed.emit(plan))
  events.dropped.on((drop) => successor.events.dropped.emit(drop))
  events.sessionEnded.on((session, why) => successor.events.sessionEnded.emit(session, why))
  events.deadLettered.on((info, count, message) => successor.events.deadLettered.emit(info, count, message))
  events.bug.on((error) => successor.events.bug.emit(error))
  return broker
}

/** Applies the successor's config reloads before any timer fires, so that a removed user's will is not published. */
function tickerOf(broker: Broker, successor: Broker): () => void {
  let reloading = 0
  return () => {
    if (broker.access !== successor.access) {
      reloading++
      void broker.reconfigure(successor.config, successor.access).then(() => reloading--)
    }
    if (reloading === 0) broker.tick()
  }
}

async function moveSessions(member: Member, successor: Member): Promise<void> {
  while (
    member.broker.sessions.owned().length > 0 ||
    member.mirrors.hasPending ||
    member.broker.sessions.cleanup.busy
  ) {
    // Dead-letter queues that began here have no claim yet.
    await member.claims.confirmAll()
    await inParallel(member.claims.collided, MOVES_AT_ONCE, (session) => resolveCollision(member, session))
    // A session with a delayed will stays here until the will is published.
    const due = member.broker.sessions.owned().filter(({ will }) => will === undefined)
    const movable = due.filter(({ parked }) => !parked)
    member.lease.record.handedOver = (due.length === 0 && !member.mirrors.hasPending) || undefined
    await inParallel(movable, MOVES_AT_ONCE, ({ clientId }) => successor.handoverTarget.inherit(clientId, member.store))
    await member.backOff()
  }
}

/** Removes the store's remaining claims. They belong to clean sessions, which the store does not list. */
async function releaseClaims({ bus, store, signal }: Member): Promise<void> {
  const revisions: number[] = []
  for await (const claim of scan(bus, 'claims', '*', 1, signal))
    if (claim.data.toString() === store) revisions.push(claim.seq)
  await inParallel(revisions, MOVES_AT_ONCE, (revision) => bus.remove('claims', revision))
}
