import type { Broker } from '../../broker/index.js'
import { Serial } from '../../pacing/serial.js'
import type { Bus } from '../nats/bus.js'
import { coalesced } from '../pacing.js'
import { Fenced } from '../replication/store-log.js'
import { HEARTBEAT_MS, LEASE_MS, type MemberRecord } from './membership.js'

const VACATE_TIMEOUT_MS = 1000

/** The right to run one store. Each heartbeat renews it, by a compare-and-set of the member's record. */
export class Lease {
  /** Whether heartbeats also renew the broker's lease. False until the member is ready to serve. */
  grantsLease = true
  /** On the cluster's monotonic clock. */
  leaseUntil = 0
  private readonly writes = new Serial()
  private vacated = false

  private constructor(
    private readonly bus: Bus,
    public record: MemberRecord,
    public revision: number,
    private readonly signal: AbortSignal,
  ) {}

  /** Undefined if the record is no longer at `revision`. For a new member, `revision` is 0. */
  static async take(bus: Bus, record: MemberRecord, revision: number, signal: AbortSignal): Promise<Lease | undefined> {
    const lease = new Lease(bus, record, revision, signal)
    if (!(await lease.write({}))) return undefined
    bus.announceChange('members')
    return lease
  }

  /** Resolves after a heartbeat that began after the call. Rejects if the lease is lost. */
  readonly verify = coalesced(async () => {
    if (this.vacated || !(await this.write({}))) throw new Fenced()
  })

  /** Sends heartbeats until the lease is lost or the signal is aborted. `log` is given for a node's own store. */
  async keep(broker: Broker, log?: { commits: number }): Promise<void> {
    const { sessions, ids } = broker
    const heartbeat = async (): Promise<boolean> => {
      if (this.vacated) return true
      const figures = {
        lastId: ids.last,
        clients: sessions.online,
        sessions: sessions.size,
        commits: log?.commits ?? this.record.commits,
      }
      if (!(await this.write(figures))) return false
      this.renewLease(broker)
      return true
    }
    try {
      while (await heartbeat()) await this.bus.clock.sleep(HEARTBEAT_MS, this.signal)
    } catch (error) {
      if (!this.signal.aborted) throw error
    }
  }

  renewLease(broker: Broker): void {
    if (!this.grantsLease || this.signal.aborted) return
    broker.cluster.renewLease(this.leaseUntil - this.bus.clock.monotonic())
  }

  /** Lets any node take the store over at once. If NATS does not answer, that happens after the failure timeout. */
  async vacate(change: Partial<MemberRecord> = {}): Promise<void> {
    if (this.vacated) return
    this.vacated = true
    await this.bus.clock.within(VACATE_TIMEOUT_MS, this.write({ ...change, vacant: true })).catch(() => {})
    this.bus.announceChange('members')
  }

  /** Call once the store is empty and its log is erased. */
  async removeRecord(): Promise<void> {
    this.vacated = true
    await this.writes.idle()
    await this.bus.remove('members', this.revision)
    this.bus.announceChange('members')
  }

  private write(change: Partial<MemberRecord>): Promise<boolean> {
    return this.writes.run(async () => {
      const sentAt = this.bus.clock.monotonic()
      this.record = { ...this.record, ...change }
      const data = Buffer.from(JSON.stringify(this.record))
      const revision = await this.bus.appendIf('members', this.record.store, data, this.revision, this.signal)
      if (revision === undefined) return false
      this.revision = revision
      this.leaseUntil = sentAt + LEASE_MS
      return true
    })
  }
}
