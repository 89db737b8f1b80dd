import { Lease } from '../membership/lease.js'
import { isSuspect, type MemberRecord, newRecord, readMember } from '../membership/membership.js'
import type { Bus } from '../nats/bus.js'
import type { IdleCopies } from '../replication/idle-copies.js'
import type { NodeState } from '../replication/node-state.js'
import type { IdleCopy } from '../replication/store-copy.js'
import { establishGeneration, type Generation, type SeenPositions } from './generation.js'
import { RetainedRepair } from './retained-repair.js'
import { Tombstones } from './tombstones.js'

/**
 * Compares NATS with what this node has on disk, and tells the cluster what it can put back.
 *
 * After a loss every store of the old generation is *suspect*: its log may lack commits. Each node lists the stores that
 * it knew of, says which of them were wound up, and *offers* its copies. `FailureDetector` then takes each store over from
 * the best copy on offer.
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

  /** Before a node joins. */
  static async begin(bus: Bus, state: NodeState, copies: IdleCopies, signal: AbortSignal): Promise<Repair> {
    const { generation: last } = state.history
    const logs = copies.all.map(({ generation, seq }): SeenPositions => ({ generation, stores: seq }))
    const generation = await establishGeneration(bus, [{ generation: last ?? 0 }, state.positions, ...logs], signal)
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

  /** Removes the copies that are no longer needed, and offers those that NATS cannot do without. */
  async reviewCopies(): Promise<void> {
    for (const copy of this.copies.all) {
      if (await this.isNeeded(copy)) continue
      // If NATS loses the tombstone, this node must still be able to answer for the store.
      await this.state.save()
      await this.copies.remove(copy)
    }
  }

  /** The stores come first. Otherwise another node could take its own copy for the last, between the two steps. */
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
      // With no label it is incomplete or of format 1, which left no tombstones.
      if (copy.generation === 0 || (await tombstones.coverVerified(store, confirmed))) return false
    } else if (!isSuspect(entry.record, this.generation.id) || (entry.record.offered ?? -1) >= confirmed) return true
    // It has been taken into use meanwhile.
    if (this.copies.of(store)?.folder !== folder) return true
    const record = { ...(entry?.record ?? this.lost(store, name)), offered: confirmed }
    await Lease.take(bus, record, entry?.revision ?? 0, signal)
    return true
  }

  /** The record of a store that NATS has forgotten. */
  private lost(store: string, name: string): MemberRecord {
    return { ...newRecord(this.bus.clock, name), store, generation: 0, vacant: true }
  }
}
