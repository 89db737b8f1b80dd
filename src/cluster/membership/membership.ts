import { Signal } from '../../broker/ports/signal.js'
import type { Bus } from '../nats/bus.js'
import { scan } from '../nats/scan.js'
import { coalesced } from '../pacing.js'
import type { ClusterClock } from '../platform/clock.js'
import type { Tombstones } from '../repair/tombstones.js'

export const HEARTBEAT_MS = 1000
/** A heartbeat renews the node's lease for this long. It must be well below `FAILURE_TIMEOUT_MS`. */
export const LEASE_MS = 5000
/** A member that is silent for this long is taken over. */
export const FAILURE_TIMEOUT_MS = 7000
/** A new stream leader may serve stale reads for a moment, so a record must be absent for at least this long. */
export const ABSENCE_MS = 1000
/** Longer than a leader keeps serving reads after it has lost its quorum. */
const UNEXPLAINED_ABSENCE_MS = 30_000

/** A store of sessions, and the process that runs it. Written as JSON at each heartbeat. */
export interface MemberRecord {
  /** The store's id. A node starts a new store each time it joins. */
  store: string
  /** The address of the member that runs the store now. It changes when another node takes the store over. */
  runner: string
  name: string
  /** The name of the node that is taking the store over. */
  executor?: string
  /** The runner has stopped, so any node may take the store over at once. */
  vacant?: true
  /** The takeover has moved everything, except for sessions with a delayed will. */
  handedOver?: true
  /** The generation in which the log is trusted. Format 1 and seeded stores have none, and are always trusted. */
  generation?: number
  /** NATS lacks part of the log, so the store has no runner, and waits for a node that has a copy. */
  awaited?: true
  /** The confirmed commits of the best copy that a node has offered in place of the log. */
  offered?: number
  /**
   * Set, to `offered`, if the store was taken over from fewer commits before. That takeover gave other messages the
   * same ids or higher ones, so they say nothing about duplicates of this one's.
   */
  fork?: number
  /** A client is waiting, so the offered copy should be used now, although a newer one may still be offered. */
  wanted?: true
  /** How many commits the node had made at its last heartbeat. A log with fewer has lost its end. */
  commits?: number
  /** On the wall clock. */
  startedAt: number
  /** The highest message id that the broker had used. */
  lastId: number
  clients: number
  sessions: number
}

export function newRecord(clock: ClusterClock, name: string): MemberRecord {
  const id = clock.uuid()
  return { store: id, runner: id, name, startedAt: clock.wall(), lastId: 0, clients: 0, sessions: 0 }
}

/** Whether the member is a node that served clients at its last heartbeat. */
export const isRunning = ({ executor, vacant }: MemberRecord): boolean => executor === undefined && !vacant

/** Whether the store's log may lack commits, so that a takeover must use a node's copy. */
export const isSuspect = (record: MemberRecord, generation: number): boolean =>
  record.awaited === true || (record.generation ?? generation) < generation

export async function readMember(bus: Bus, store: string, signal: AbortSignal): Promise<StoredRecord | undefined> {
  const last = await bus.last('members', store, signal)
  return last === null ? undefined : { record: JSON.parse(last.data.toString()), revision: last.seq }
}

export interface StoredRecord {
  record: MemberRecord
  revision: number
}

export interface MembershipEntry extends StoredRecord {
  /** When this revision was first seen, on the monotonic clock. */
  since: number
  /** Since when reads have not found the record, on the monotonic clock. */
  missedAt?: number
}

/** The cluster's members, read from JetStream at each heartbeat and whenever a member announces a change. */
export class Membership {
  /** By store. */
  readonly entries = new Map<string, MembershipEntry>()
  readonly refreshed = new Signal<[]>()
  /** The last revision of each record that was removed after its store's takeover. */
  private readonly removed = new Map<string, number>()
  private readAt = Number.NEGATIVE_INFINITY
  /** Resolves after a read that began after the call. */
  readonly refresh = coalesced(() => this.read())

  constructor(
    private readonly bus: Bus,
    private readonly tombstones: Pick<Tombstones, 'cover'>,
    private readonly signal: AbortSignal,
  ) {
    const poll = (): void => void this.refresh().catch(() => {})
    bus.onChange('members', signal, poll)
    signal.addEventListener('abort', bus.clock.every(HEARTBEAT_MS, poll))
  }

  suspects(generation: number): MembershipEntry[] {
    return [...this.entries.values()].filter(({ record }) => isSuspect(record, generation))
  }

  /** The time since the member's last heartbeat, counting only time in which this node could read the stream. */
  silence({ since }: MembershipEntry): number {
    return this.readAt - since
  }

  private async read(): Promise<void> {
    const startedAt = this.bus.clock.monotonic()
    const found = new Map<string, StoredRecord>()
    for await (const message of scan(this.bus, 'members', '*', 1, this.signal)) {
      const record: MemberRecord = JSON.parse(message.data.toString())
      // A NATS server that is killed can bring back a removed record, or an earlier revision of it.
      if (message.seq <= (this.removed.get(record.store) ?? 0)) void this.bus.remove('members', message.seq)
      else if (message.seq >= (this.entries.get(record.store)?.revision ?? 0))
        found.set(record.store, { record, revision: message.seq })
    }
    const now = this.bus.clock.monotonic()
    const missedReads = now - this.readAt > 2.5 * HEARTBEAT_MS
    this.readAt = startedAt
    for (const [store, { record, revision }] of found) {
      const known = this.entries.get(store)
      if (known === undefined || known.revision < revision) this.entries.set(store, { record, revision, since: now })
    }
    for (const [store, entry] of this.entries) {
      if (missedReads) entry.since = now
      entry.missedAt = found.has(store) ? undefined : missedReads ? now : (entry.missedAt ?? now)
    }
    for (const entry of [...this.entries.values()])
      if (entry.missedAt !== undefined && (await this.isGone(entry, startedAt - entry.missedAt)))
        this.entries.delete(entry.record.store)
    this.refreshed.emit()
  }

  /** Must never be wrongly true, because a link that one end has closed cannot be reopened. */
  private async isGone({ record, revision }: StoredRecord, absence: number): Promise<boolean> {
    const { store, executor, generation, offered = 0 } = record
    if (absence <= ABSENCE_MS) return false
    // A takeover by a node of format 1 leaves no tombstone.
    if (!(await this.tombstones.cover(store, offered)))
      return absence > UNEXPLAINED_ABSENCE_MS || (executor !== undefined && generation === undefined)
    this.removed.set(store, revision)
    return true
  }
}
