import type { Row, Store, Table, Write } from '../../broker/ports/store.js'
import type { Member } from '../member.js'
import { isRunning } from '../membership/membership.js'
import type { RetainedWriter } from '../retained/retained-stream.js'
import type { NodeState } from './node-state.js'
import type { ReplicatedStore } from './replicated-store.js'
import { Fenced } from './store-log.js'

/** Longer than NATS takes to elect a leader, so that an election only delays acknowledgements. */
const COMMIT_TIMEOUT_MS = 12_000
/** A store whose disk has failed every commit for this long is left to another node. */
const DISK_FAILURE_MS = 10_000
/** About what a session or subscription takes in the store. */
const ROW_BYTES = 256

interface StoreBinding {
  member: Member
  store: ReplicatedStore
  retained: RetainedWriter
  state: NodeState
  /** Aborted when another node turns out to have taken the store, or should take it. */
  life: AbortController
}

/**
 * A cluster member's store, as its broker sees it. With no `binding` it discards commits. That is safe because the
 * broker then has no lease, and so accepts nothing that must be stored.
 */
export class MemberStore implements Store {
  /** Serves reads. It is set before `binding`. */
  rows: Store | undefined = undefined
  binding: StoreBinding | undefined = undefined
  /** Whether the binding was ended because the disk kept failing. */
  gaveUp = false
  private failingSince: number | undefined = undefined
  private current: { writes: Write[]; done: Promise<true> } | undefined = undefined

  get shortage(): string | undefined {
    return this.rows?.shortage
  }

  shortageAfter(bytes: number): string | undefined {
    return this.rows?.shortageAfter?.(bytes)
  }

  async *read(table: Table, from?: number, to?: number): AsyncIterable<Row[]> {
    yield* this.rows?.read(table, from, to) ?? []
  }

  /** A commit that times out rejects, but stays in progress, and the broker's retry waits for the same write. */
  async commit(writes: Write[]): Promise<void> {
    const { binding } = this
    if (binding === undefined) return
    if (this.current?.writes !== writes) this.current = { writes, done: this.write(binding, writes) }
    if (await binding.member.bus.clock.within(COMMIT_TIMEOUT_MS, this.current.done)) return
    throw new Error(`NATS does not answer: ${binding.member.bus.trouble ?? 'no reason given'}`)
  }

  async close(): Promise<void> {
    const { rows } = this
    this.binding = this.rows = this.failingSince = undefined
    this.gaveUp = false
    await rows?.close()
  }

  private async write({ member, store, retained, state, life }: StoreBinding, writes: Write[]): Promise<true> {
    try {
      const { failures } = member.bus
      await retained.write(member.bus, state, member.signal, () => member.leased())
      // NATS may have lost a retained message before it took the mark behind it.
      if (member.bus.failures > failures) await member.lossWatch?.checkAfterGap()
      await store.commit(writes)
    } catch (error) {
      this.current = undefined
      // Requests to NATS are retried until the binding ends, so any other error is the disk's.
      if (error instanceof Fenced) life.abort()
      else if (!life.signal.aborted) this.noteDiskFailure(member, life)
      throw error
    }
    this.failingSince = undefined
    // If compaction fails, the next commit tries again.
    store.compact(liveBytes(member)).catch(() => {})
    return true
  }

  private noteDiskFailure({ bus, links }: Member, life: AbortController): void {
    const now = bus.clock.monotonic()
    this.failingSince ??= now
    this.gaveUp = now - this.failingSince > DISK_FAILURE_MS && [...links.values()].some(({ peer }) => isRunning(peer))
    if (this.gaveUp) life.abort()
  }
}

function liveBytes({ broker, mirrors }: Member): number {
  const { backlog, sessions, subscriptions } = broker
  return backlog.storedBytes + ROW_BYTES * (sessions.size + mirrors.byUid.size + subscriptions.count)
}
