import { Signal } from '../broker/events.js'
import type { Bus } from './bus.js'
import type { ClusterClock } from './clock.js'
import { coalesced } from './pacing.js'
import { scan } from './scan.js'

export const BEAT_MS = 1000
/** A heartbeat lets its node act alone for this long, which must be well short of `SILENCE_MS`. */
export const LEASE_MS = 5000
/** A member that is silent for this long is taken over. */
export const SILENCE_MS = 7000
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

export interface RosterEntry {
  record: MemberRecord
  revision: number
  /** On the monotonic clock: since when we have been watching this revision, and since when no reading has found it. */
  since: number
  missedAt?: number
}

/** The members of the cluster, read from JetStream at each heartbeat and whenever one of them says that it changed. */
export class Roster {
  /** By store. */
  readonly entries = new Map<string, RosterEntry>()
  readonly refreshed = new Signal<[]>()
  private readAt = Number.NEGATIVE_INFINITY
  /** Resolves after a reading that began after the call. */
  readonly refresh = coalesced(() => this.read())

  constructor(
    private readonly bus: Bus,
    private readonly signal: AbortSignal,
  ) {
    const look = (): void => void this.refresh().catch(() => {})
    bus.onChange('members', signal, look)
    signal.addEventListener('abort', bus.clock.every(BEAT_MS, look))
  }

  /** Counts only time in which we could have seen a heartbeat. */
  silence({ since }: RosterEntry): number {
    return this.readAt - since
  }

  private async read(): Promise<void> {
    const startedAt = this.bus.clock.monotonic()
    const found = new Map<string, { record: MemberRecord; revision: number }>()
    for await (const message of scan(this.bus, 'members', '*', 1, this.signal)) {
      const record: MemberRecord = JSON.parse(message.data.toString())
      found.set(record.store, { record, revision: message.seq })
    }
    const now = this.bus.clock.monotonic()
    const wasBlind = now - this.readAt > 2.5 * BEAT_MS
    this.readAt = startedAt
    for (const [store, { record, revision }] of found) {
      const known = this.entries.get(store)
      if (known === undefined || known.revision < revision) this.entries.set(store, { record, revision, since: now })
    }
    for (const [store, entry] of this.entries) {
      if (wasBlind) entry.since = now
      entry.missedAt = found.has(store) ? undefined : wasBlind ? now : (entry.missedAt ?? now)
      // A link that one end has closed cannot be opened again. And a record goes only after all have seen its executor.
      const patience = entry.record.executor === undefined ? UNEXPLAINED_ABSENCE_MS : ABSENCE_MS
      if (startedAt - (entry.missedAt ?? now) > patience) this.entries.delete(store)
    }
    this.refreshed.emit()
  }
}
