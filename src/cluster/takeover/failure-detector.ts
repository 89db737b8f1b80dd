import type { Log } from '../../broker/ports/log.js'
import { messageOf, UserError } from '../../text/user-error.js'
import type { Member, SharedServices } from '../member.js'
import { Lease } from '../membership/lease.js'
import {
  FAILURE_TIMEOUT_MS,
  HEARTBEAT_MS,
  isRunning,
  isSuspect,
  type MembershipEntry,
} from '../membership/membership.js'
import { noteLoss } from '../repair/loss-watch.js'
import { IncompleteLog } from '../replication/store-log.js'
import type { RetainedReader } from '../retained/retained-stream.js'
import { type NodeDisk, takeOver } from './takeover.js'
import type { TakeoverSource } from './takeover-source.js'

const TIDY_MS = 10_000

const isTakenOver = ({ record }: MembershipEntry): boolean => record.executor !== undefined

/** Takes over members that have stopped or gone silent. Every node runs one, and JetStream lets only one win. */
export class FailureDetector {
  /** The takeovers in progress, by store. */
  private readonly takeovers = new Map<string, Promise<unknown>>()
  private readonly stopWatching: () => void
  private readonly stopping = new AbortController()
  private tidiedAt: number

  constructor(
    private readonly member: Member,
    private readonly services: SharedServices,
    private readonly reader: RetainedReader,
    private readonly disk: NodeDisk,
    private readonly log: Log,
  ) {
    this.tidiedAt = member.bus.clock.monotonic()
    this.stopWatching = services.membership.refreshed.on(() => this.check())
  }

  /** Takes a node over now, without waiting for the failure timeout, or for a copy of a log that NATS has lost. */
  async force(name: string): Promise<void> {
    const { membership, generation } = this.services
    await membership.refresh()
    const entries = [...membership.entries.values()].filter(
      ({ record }) => record.name === name || record.store === name,
    )
    if (entries.length === 0) throw new UserError(`The cluster has no node ${name}`, 'See `hubctl cluster status`.')
    const others = entries.filter(({ record }) => record.store !== this.member.store)
    if (others.length === 0) throw new UserError(`${name} is the node that was asked`, 'Stop it, or ask another node.')
    const missing = others.filter(({ record }) => record.awaited)
    if (missing.length === 0 && others.length > 1)
      throw new UserError(`${others.length} nodes are named ${name}`, 'Give the id from `hubctl cluster status`.')
    await this.checkForLoss()
    for (const { store } of (missing.length > 0 ? missing : others).map(({ record }) => record)) {
      // A heartbeat of the node may win the race for its record, so try again.
      for (
        let entry = membership.entries.get(store);
        entry && !isTakenOver(entry);
        entry = membership.entries.get(store)
      ) {
        const source = isSuspect(entry.record, generation.id) ? 'forced' : 'best'
        await new Promise<void>((taken) =>
          this.begin(entry, source, 'an operator forced it to leave', taken).finally(taken),
        )
        await membership.refresh()
      }
    }
  }

  /** Abandons the takeovers in progress, which other nodes then finish. */
  async stop(): Promise<void> {
    this.stopWatching()
    this.stopping.abort()
    await Promise.allSettled(this.takeovers.values())
  }

  /** After an outage of NATS, lets every node check its writes: once taken over, it could no longer notice their loss. */
  private async checkForLoss(): Promise<void> {
    const { bus, lossWatch } = this.member
    if (lossWatch === undefined) return
    try {
      await lossWatch.checkAfterGap()
      await bus.clock.within(FAILURE_TIMEOUT_MS, lossWatch.checkAllNodes())
    } catch {
      throw new UserError('This node is joining the cluster again', 'Try again once `hubctl cluster status` exits 0.')
    }
  }

  private check(): void {
    const { membership, generation } = this.services
    const entries = [...membership.entries.values()]
    const suspects = membership.suspects(generation.id)
    for (const entry of entries) {
      const { store, runner, vacant, generation: recordGeneration = 0 } = entry.record
      if (store === this.member.store || this.member.broker.stopping || recordGeneration > generation.id) continue
      if (suspects.includes(entry)) this.checkSuspect(entry, suspects)
      else if (vacant || this.disk.idle.stopped.has(runner)) void this.begin(entry, 'best', 'it stopped')
      else if (membership.silence(entry) > FAILURE_TIMEOUT_MS)
        void this.begin(entry, 'best', `it was silent for ${FAILURE_TIMEOUT_MS / 1000} s`)
    }
    this.reader.poll()
    const now = this.member.bus.clock.monotonic()
    // Keep deletions while a store is suspect: without them, a returning node could restore a deleted retained message.
    if (now - this.tidiedAt < TIDY_MS || suspects.length > 0) return
    this.tidiedAt = now
    const hasLowestStoreId = entries.every(({ record }) => !isRunning(record) || record.store >= this.member.store)
    this.reader.tidy(hasLowestStoreId).catch(() => {})
  }

  private checkSuspect(entry: MembershipEntry, suspects: MembershipEntry[]): void {
    const { bus, membership, generation } = this.services
    const { idle, state } = this.disk
    const { record, revision } = entry
    const { store, offered, awaited, wanted } = record
    // A node that has not reported since the loss may have taken this store over, and so have newer sessions.
    const allReported = suspects.every(
      ({ record }) => record.offered !== undefined || record.generation === generation.id,
    )
    if (state.history.ended[store] >= (offered ?? 0)) void this.begin(entry, 'best', 'it had been taken over before')
    else if (offered !== undefined && (idle.of(store)?.confirmed ?? -1) >= offered && (allReported || wanted))
      void this.begin(entry, 'copy', 'NATS has lost its log, and this node has a copy')
    else {
      this.disk.tombstones.cover(store, offered ?? 0).catch(() => {})
      if (awaited || membership.silence(entry) <= FAILURE_TIMEOUT_MS) return
      const waiting = { ...record, awaited: true, vacant: true, executor: undefined } as const
      Lease.take(bus, waiting, revision, this.member.signal).catch(() => {})
    }
  }

  private begin(entry: MembershipEntry, source: TakeoverSource, why: string, taken?: () => void): Promise<unknown> {
    const { store, name: node } = entry.record
    const started = (): void => {
      this.log.warn({ node, why }, 'taking over a node')
      taken?.()
    }
    const takeover =
      this.takeovers.get(store) ??
      takeOver(entry, source, this.member, this.services, this.disk, this.stopping.signal, started)
        .then((won) => won && this.log.info({ node }, 'took over all that the node held'))
        .catch((error: unknown) => {
          if (this.stopping.signal.aborted || this.member.signal.aborted) return undefined
          this.log.error({ node, why: messageOf(error) }, 'could not take over a node')
          if (error instanceof IncompleteLog)
            void noteLoss(this.member.broker, `NATS lost a part of the log of node ${node}`)
          return this.member.bus.clock.sleep(HEARTBEAT_MS)
        })
        .finally(() => this.takeovers.delete(store))
    this.takeovers.set(store, takeover)
    return takeover
  }
}
