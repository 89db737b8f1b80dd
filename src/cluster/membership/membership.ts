import { Signal } from '../../broker/ports/signal.js'
import type { Bus } from '../nats/bus.js'
import { scan } from '../nats/scan.js'
import { coalesced } from '../pacing.js'
import type { ClusterClock } from '../platform/clock.js'
import type { Tombstones } from '../repair/tombstones.js'

export const HEARTBEAT_MS = 1000
/** A heartbeat lets its node act alone for this long, which must be well short of `FAILURE_TIMEOUT_MS`. */
export const LEASE_MS = 5000
/** A member that is silent for this long is taken over. */
export const FAILURE_TIMEOUT_MS = 7000
/** A new leader of the stream may answer from the past for a moment, so one absence proves nothing. */
export const ABSENCE_MS = 1000
/** Longer than a leader that has lost its quorum goes on answering. */
const UNEXPLAINED_ABSENCE_MS = 30_000

/** A store of sessions, and who runs it. It is written at each heartbeat. */
export interface MemberRecord {
  /** New at each start of a node. */
  store: string
  /** The address of whoever runs the store now. It changes when another node takes it over. */
  runner: string
  name: string
  /** The node that has taken it over, and is winding it up. */
  executor?: string
  /** Its runner has stopped, so anyone may take it over at once. */
  vacant?: true
  /** Its takeover has moved all that it held, but for sessions that wait for a will's delay. */
  handedOver?: true
  /** The one in which its log is to be trusted. Format 1 and seeds have none, and are trusted in all. */
  generation?: number
  /** Nobody runs it, because NATS lacks some of its log. It waits for a node that has a copy. */
  awaited?: true
  /** The confirmed commits of the best copy that a node has offered in place of the log. */
  offered?: number
  /** A client waits, so the copy is to be used although a better one may yet turn up. */
  wanted?: true
  /** On the wall clock. */
  startedAt: number
  /** Above any message id that it had used. */
  lastId: number
  clients: number
  sessions: number
}

export function newRecord(clock: ClusterClock, name: string): MemberRecord {
  const id = clock.uuid()
  return { store: id, runner: id, name, startedAt: clock.wall(), lastId: 0, clients: 0, sessions: 0 }
}

/** Whether it is a node that serves clients, or was when last heard of. */
export const isRunning = ({ executor, vacant }: MemberRecord): boolean => executor === undefined && !vacant

/** Whether its log may lack commits, so that only a node's copy can be taken over. */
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
  /** On the monotonic clock: since when we have been watching this revision, and since when no reading has found it. */
  since: number
  missedAt?: number
}

/** The members of the cluster, read from JetStream at each heartbeat and whenever one of them says that it changed. */
export class Membership {
  /** By store. */
  readonly entries = new Map<string, MembershipEntry>()
  readonly refreshed = new Signal<[]>()
  private readAt = Number.NEGATIVE_INFINITY
  /** Resolves after a reading that began after the call. */
  readonly refresh = coalesced(() => this.read())

  constructor(
    private readonly bus: Bus,
    private readonly tombstones: Pick<Tombstones, 'cover'>,
    private readonly signal: AbortSignal,
  ) {
    const look = (): void => void this.refresh().catch(() => {})
    bus.onChange('members', signal, look)
    signal.addEventListener('abort', bus.clock.every(HEARTBEAT_MS, look))
  }

  suspects(generation: number): MembershipEntry[] {
    return [...this.entries.values()].filter(({ record }) => isSuspect(record, generation))
  }

  /** Counts only time in which we could have seen a heartbeat. */
  silence({ since }: MembershipEntry): number {
    return this.readAt - since
  }

  private async read(): Promise<void> {
    const startedAt = this.bus.clock.monotonic()
    const found = new Map<string, StoredRecord>()
    for await (const message of scan(this.bus, 'members', '*', 1, this.signal)) {
      const record: MemberRecord = JSON.parse(message.data.toString())
      found.set(record.store, { record, revision: message.seq })
    }
    const now = this.bus.clock.monotonic()
    const wasBlind = now - this.readAt > 2.5 * HEARTBEAT_MS
    this.readAt = startedAt
    for (const [store, { record, revision }] of found) {
      const known = this.entries.get(store)
      if (known === undefined || known.revision < revision) this.entries.set(store, { record, revision, since: now })
    }
    for (const [store, entry] of this.entries) {
      if (wasBlind) entry.since = now
      entry.missedAt = found.has(store) ? undefined : wasBlind ? now : (entry.missedAt ?? now)
    }
    for (const { record, missedAt } of [...this.entries.values()])
      if (missedAt !== undefined && (await this.isGone(record, startedAt - missedAt))) this.entries.delete(record.store)
    this.refreshed.emit()
  }

  /** It must be certain, because a link that one end has closed cannot be opened again. */
  private async isGone({ store, executor, generation, offered = 0 }: MemberRecord, absence: number): Promise<boolean> {
    // A takeover by a node of format 1 leaves no tombstone.
    const patience = executor !== undefined && generation === undefined ? ABSENCE_MS : UNEXPLAINED_ABSENCE_MS
    return absence > patience || (absence > ABSENCE_MS && (await this.tombstones.cover(store, offered)))
  }
}
