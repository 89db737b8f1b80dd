import type { Broker } from '../broker/index.js'
import { establishGeneration, readGeneration } from './generation.js'
import type { Member } from './member.js'
import type { NodeState } from './node-state.js'
import type { Repair } from './repair.js'
import type { ReplicatedStore } from './replicated-store.js'
import { BEAT_MS } from './roster.js'
import { Fenced } from './store-log.js'

/** Every so many beats it checks what takes a write or a large read. */
const THOROUGH_BEATS = 10

/** Raises an alarm that lasts until an operator deletes its record. */
export function noteLoss(broker: Broker, what: string): Promise<void> {
  return broker.turn.run(() => broker.deadLetters.noteLoss(what))
}

/** Keeps a running node's disk ready for a repair, and looks out for signs that NATS has lost data. */
export class LossWatch {
  /** The stores of format 1 in the roster. */
  private oldMembers = 0

  constructor(
    private readonly member: Member,
    private readonly rows: ReplicatedStore,
    private readonly state: NodeState,
    private readonly repair: Repair,
  ) {}

  /** Resolves when the node has to join again. */
  async run(): Promise<void> {
    const { bus, roster, seat, signal } = this.member
    // Apart from the loop, which waits while NATS is away.
    const stop = bus.clock.every(BEAT_MS, () => this.rows.confirm().catch(() => {}))
    const stopNoting = roster.refreshed.on(() => this.notePeers().catch(() => {}))
    signal.addEventListener('abort', () => {
      stop()
      stopNoting()
      this.state.positions.members = seat.revision
    })
    for (let beat = 1; !signal.aborted; beat++) {
      try {
        await this.repair.reviewCopies()
        if (!(await this.check(beat % THOROUGH_BEATS === 0))) return
        await bus.clock.sleep(BEAT_MS, signal)
      } catch (error) {
        if (error instanceof Fenced) return
        // The disk has failed, which the node's commits report.
        await bus.clock.sleep(BEAT_MS, signal).catch(() => {})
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
      await noteLoss(broker, `NATS lost data of the cluster. At ${when} node ${name} repaired it from its own copy`)
      await broker.saved()
    }
    state.retained.prune()
    state.history.generation = generation.id
    await this.notePeers()
    return true
  }

  /** Whether NATS is still in the node's generation. */
  private async isCurrent(thorough: boolean): Promise<boolean> {
    const { bus, generation, seat, signal } = this.member
    if (!thorough && (await readGeneration(bus, signal))?.id === generation.id) return true
    const witness = { ...this.state.positions, members: seat.revision, stores: this.rows.log.lastSeq }
    return (await establishGeneration(bus, [witness], signal)).id === generation.id
  }

  /** Remembers who the other members are, so that their sessions are missed if NATS forgets them. */
  private async notePeers(): Promise<void> {
    const { roster, store: own } = this.member
    const { peers } = this.state.history
    for (const { record } of roster.entries.values()) if (record.store !== own) peers[record.store] = record.name
    for (const store of Object.keys(peers)) {
      if (roster.entries.has(store)) continue
      await this.repair.tombstones.cover(store, 0)
      delete peers[store]
    }
    await this.state.save()
  }

  private async check(thorough: boolean): Promise<boolean> {
    const { broker, roster, name } = this.member
    const { rows } = this
    if (!(await this.isCurrent(thorough))) return false
    // What such a node has purged, a replica may later purge from every log.
    const { oldMembers } = this
    this.oldMembers = [...roster.entries.values()].filter(({ record }) => record.generation === undefined).length
    if (this.oldMembers < oldMembers) await rows.rewrite()
    if (thorough && (await rows.repairLog()))
      await noteLoss(broker, `NATS lost the start of the log of node ${name}, which wrote it again from its own copy`)
    return true
  }
}
