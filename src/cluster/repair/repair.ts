import { Lease } from '../membership/lease.js'
import { isSuspect, type MemberRecord, newRecord, readMember } from '../membership/membership.js'
import type { Bus } from '../nats/bus.js'
import type { IdleCopies } from '../replication/idle-copies.js'
import type { NodeState } from '../replication/node-state.js'
import type { IdleCopy } from '../replication/store-copy.js'
import { establishGeneration, type Generation, type SeenPositions } from './generation.js'
import { RetainedMark } from './retained-mark.js'
import { RetainedRepair } from './retained-repair.js'
import { Tombstones } from './tombstones.js'

/**
 * Compares NATS with this node's disk, and tells the cluster what the node can restore.
 *
 * After a loss every store of the old generation is *suspect*: its log may lack commits. Each node lists the stores
 * that it knew of, says which of them were taken over, and *offers* its copies. `FailureDetector` then takes each store
 * over from the best copy that was offered.
 */
export class Repair {
  readonly tombstones: Tombstones

  private constructor(
    private readonly bus: Bus,
    private readonly state: NodeState,
    private readonly copies: IdleCopies,
    readonly generation: Generation,
    /** Whether NATS has lost data since this node last joined. */
    readonly afterLoss: boolean,
    private readonly signal: AbortSignal,
  ) {
    this.tombstones = new Tombstones(bus, state, signal)
  }

  /** Call before the node joins. */
  static async begin(bus: Bus, state: NodeState, copies: IdleCopies, signal: AbortSignal): Promise<Repair> {
    const { generation: last } = state.history
    const logs = copies.all.map(
      ({ generation, seq, members, claims }): SeenPositions => ({ generation, stores: seq, members, claims }),
    )
    state.history.id ??= bus.clock.uuid()
    let generation = await establishGeneration(bus, [{ generation: last ?? 0 }, state.positions, ...logs], signal)
    if (generation.id === state.positions.generation && !(await new RetainedMark(bus, state, signal).verify()))
      generation = await establishGeneration(bus, [{ generation: generation.id + 1 }], signal)
    bus.written = {}
    const repair = new Repair(bus, state, copies, generation, last !== undefined && last !== generation.id, signal)
    if (repair.afterLoss) await repair.restoreHistory()
    await new RetainedRepair(bus, generation, signal).run(
      repair.afterLoss ? state.retained : undefined,
      state.history.layout?.replicas !== 1,
    )
    if (state.positions.generation !== generation.id)
      state.positions = { generation: generation.id, members: 0, retained: 0 }
    // From here on the data folder belongs to this cluster.
    state.history.generation ??= generation.id
    await state.save()
    return repair
  }

  /** Removes the copies that are no longer needed, and offers those of suspect stores. */
  async reviewCopies(): Promise<void> {
    for (const copy of this.copies.all) {
      if (await this.isNeeded(copy)) continue
      // Save the tombstone locally first, so that this node can write it again if NATS loses it.
      await this.state.save()
      await this.copies.remove(copy)
    }
  }

  /**
   * Lists the stores before it restores the tombstones. Otherwise another node could mistake its copy for the newest.
   */
  private async restoreHistory(): Promise<void> {
    const { peers } = this.state.history
    const own = this.copies.all.filter(({ generation }) => generation !== 0).map(({ store, name }) => [store, name])
    for (const [store, name] of [...own, ...Object.entries(peers)]) {
      if (!(await this.tombstones.cover(store, 0))) await Lease.take(this.bus, this.lost(store, name), 0, this.signal)
    }
    await this.tombstones.restore()
  }

  private async isNeeded(copy: IdleCopy): Promise<boolean> {
    const { bus, tombstones, signal } = this
    const { store, name, confirmed, folder } = copy
    if (await tombstones.cover(store, confirmed)) return false
    const entry = await readMember(bus, store, signal)
    if (entry === undefined) {
      // A copy with no label is incomplete or of format 1, which wrote no tombstones.
      if (copy.generation === 0 || (await tombstones.coverVerified(store, confirmed))) return false
    } else if (!isSuspect(entry.record, this.generation.id) || (entry.record.offered ?? -1) >= confirmed) return true
    // A takeover has started to use the copy meanwhile.
    if (this.copies.of(store)?.folder !== folder) return true
    const record = { ...(entry?.record ?? this.lost(store, name)), offered: confirmed }
    await Lease.take(bus, record, entry?.revision ?? 0, signal)
    return true
  }

  /** A member record for a store that NATS has lost. */
  private lost(store: string, name: string): MemberRecord {
    return { ...newRecord(this.bus.clock, name), store, generation: 0, vacant: true }
  }
}
