import type { Broker } from '../../broker/index.js'
import type { Member } from '../member.js'
import type { LossChecks } from '../member-context.js'
import { HEARTBEAT_MS } from '../membership/membership.js'
import { coalesced } from '../pacing.js'
import type { NodeState } from '../replication/node-state.js'
import type { ReplicatedStore } from '../replication/replicated-store.js'
import { Fenced } from '../replication/store-log.js'
import { establishGeneration, readGeneration } from './generation.js'
import { type Checkpoint, hasLatestClaims, hasLatestRetained } from './read-back.js'
import type { Repair } from './repair.js'

/** The checks that need a write or a large read run once in this many heartbeats. */
const THOROUGH_HEARTBEATS = 10
/** If NATS has not been checked for this long, it may have restarted meanwhile. */
const GAP_MS = 2 * HEARTBEAT_MS
/** Longer than a running node takes to notice a loss, and a takeover takes to be tried again. */
const RECENT_MS = 300_000

/** Raises an alarm that lasts until an operator deletes its record. */
export function noteLoss(broker: Broker, what: string): Promise<void> {
  return broker.turn.run(() => broker.deadLetters.noteLoss(what))
}

/** Watches for signs that NATS has lost data, and keeps the node's local state ready for a repair. */
export class LossWatch implements LossChecks {
  /** How many members were of format 1 at the last check. */
  private format1Members = 0
  /** How often NATS has been out of reach, and how often when all nodes were last asked. */
  private gaps = 0
  private checkedGaps = 0
  /** The node knows nothing of the time before it joined, so that counts as a gap. */
  private lastGapAt: number
  private checkpoint: Checkpoint & { failures: number; at: number }

  constructor(
    private readonly member: Member,
    private readonly rows: ReplicatedStore,
    private readonly state: NodeState,
    private readonly repair: Repair,
    private readonly life: AbortController,
  ) {
    this.checkpoint = this.reached()
    this.lastGapAt = this.checkpoint.at
  }

  readonly checkAfterGap = coalesced(async () => {
    const { member, checkpoint } = this
    const { bus, generation, signal } = member
    const reached = this.reached()
    const wasGap = this.hasUncheckedGap
    if (wasGap) {
      this.gaps++
      this.lastGapAt = reached.at
    }
    if (!wasGap || ((await this.isCurrent(true)) && (await this.hasLatestWrites(checkpoint)))) {
      this.checkpoint = reached
      return
    }
    await establishGeneration(bus, [{ generation: generation.id + 1 }], signal)
    this.life.abort()
    signal.throwIfAborted()
  })

  readonly checkAllNodes = coalesced(async () => {
    await this.checkAfterGap()
    const { gaps } = this
    if (gaps > this.checkedGaps) await this.member.sync()
    this.checkedGaps = gaps
  })

  hadGapWithin(ms: number): boolean {
    return this.hasUncheckedGap || this.member.bus.clock.monotonic() - this.lastGapAt < ms + RECENT_MS
  }

  /** Resolves when the node has to join again. */
  async run(): Promise<void> {
    const { bus, membership, lease, signal } = this.member
    const stopNoting = membership.refreshed.on(() => this.notePeers().catch(() => {}))
    signal.addEventListener('abort', () => {
      stopNoting()
      this.state.positions.members = lease.revision
    })
    for (let beat = 1; !signal.aborted; beat++) {
      try {
        await this.repair.reviewCopies()
        if (!(await this.check(beat % THOROUGH_HEARTBEATS === 0))) return
        await bus.clock.sleep(HEARTBEAT_MS, signal)
      } catch (error) {
        if (error instanceof Fenced) return
        // The disk has failed, which the node's commits report.
        await bus.clock.sleep(HEARTBEAT_MS, signal).catch(() => {})
      }
    }
  }

  /** Call once the node has read the members and the retained messages. False if NATS has lost data meanwhile. */
  async joined(): Promise<boolean> {
    const { broker, bus, generation, name } = this.member
    const { state } = this
    if (!(await this.isCurrent(false))) return false
    if (this.repair.afterLoss) {
      const when = new Date(bus.clock.wall()).toISOString()
      await noteLoss(
        broker,
        `NATS lost data, and the nodes restored it from their own copies (node ${name} at ${when}). Only what a node that has not come back, or has lost its data folder, held may still be missing: see \`hubctl cluster status\``,
      )
      await broker.saved()
    }
    state.retained.prune()
    state.history.generation = generation.id
    await this.notePeers()
    return true
  }

  /** Whether NATS is still in the node's generation. */
  private async isCurrent(thorough: boolean): Promise<boolean> {
    const { bus, generation, signal } = this.member
    if (!thorough && (await readGeneration(bus, signal))?.id === generation.id) return true
    const positions = { ...bus.written, ...this.state.positions, members: bus.written.members }
    return (await establishGeneration(bus, [positions], signal)).id === generation.id
  }

  private async hasLatestWrites(checkpoint: Checkpoint): Promise<boolean> {
    const { member, state } = this
    // A takeover that ends meanwhile needs its claims no more.
    for (const taken of member.takeovers)
      if (!(await hasLatestClaims(taken, checkpoint).catch(() => true))) return false
    return (await hasLatestClaims(member, checkpoint)) && hasLatestRetained(member, state.retained, checkpoint)
  }

  private get hasUncheckedGap(): boolean {
    const { failures, at } = this.reached()
    return failures > this.checkpoint.failures || at - this.checkpoint.at > GAP_MS
  }

  private reached(): LossWatch['checkpoint'] {
    const { written, failures, clock } = this.member.bus
    return { claims: written.claims ?? 0, retained: this.state.positions.retained, failures, at: clock.monotonic() }
  }

  /** Saves the list of other members, so that their stores are known to be missing if NATS loses them. */
  private async notePeers(): Promise<void> {
    const { membership, store: own } = this.member
    const { peers } = this.state.history
    for (const { record } of membership.entries.values()) if (record.store !== own) peers[record.store] = record.name
    for (const store of Object.keys(peers)) {
      if (membership.entries.has(store)) continue
      await this.repair.tombstones.cover(store, 0)
      delete peers[store]
    }
    await this.state.save()
  }

  private async check(thorough: boolean): Promise<boolean> {
    const { broker, membership, name } = this.member
    const { rows } = this
    if (!(await this.isCurrent(thorough))) return false
    // Not awaited: it can take seconds, in which another node may begin a generation.
    this.checkAfterGap().catch(() => {})
    // A format 1 node purges logs, and a replica may replay a purge against every log. So rewrite ours once it is gone.
    const { format1Members } = this
    this.format1Members = [...membership.entries.values()].filter(
      ({ record }) => record.generation === undefined,
    ).length
    if (this.format1Members < format1Members) await rows.rewrite()
    if (thorough && (await rows.repairLog()))
      await noteLoss(broker, `NATS lost the start of the log of node ${name}, which wrote it again from its own copy`)
    return true
  }
}
