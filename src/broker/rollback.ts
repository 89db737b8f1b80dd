import type { Broker } from './broker.js'
import type { Batch } from './grace.js'
import type { Contributor, Recovery } from './journal.js'
import { Message } from './message.js'
import type { Write } from './store.js'

type Parts = Pick<Broker, 'backlog' | 'sessions' | 'retained' | 'router' | 'journal' | 'store' | 'noteDrop'>

/**
 * Shrinks a commit that did not fit, which would otherwise block the commits that drain the backlog. Its messages were
 * never acknowledged and their publishers have been told that it failed, so they are taken out of the queues again.
 */
export class Rollback implements Recovery, Contributor {
  /** The newest message when the last successful commit started, and when the latest one did. */
  private committedId = 0
  private startedId = 0
  /** Retained messages that did not fit. They have replaced their topics' old ones, so they wait for room. */
  private readonly postponed = new Map<number, Write>()
  private postponedBytes = 0

  constructor(private readonly broker: Parts) {}

  collect(writes: Write[]): void {
    const { journal, router, store } = this.broker
    if (journal.failure === undefined) this.committedId = this.startedId
    this.startedId = router.lastId
    if (this.postponed.size === 0) return
    for (const key of this.postponed.keys()) if (journal.hasChanged('retained', key)) this.postponed.delete(key)
    if (journal.failure !== undefined || store.shortageAfter?.(this.postponedBytes) !== undefined) return
    for (const write of this.postponed.values()) writes.push(write)
    this.postponed.clear()
  }

  shrink(failed: Write[], batches: ReadonlySet<Batch>): Write[] {
    for (const slot of this.uncommittedSlots(batches)) this.withdraw(slot)
    const isRetained = ({ table, value }: Write): boolean => table === 'retained' && value !== undefined
    for (const write of failed.filter(isRetained)) this.postponed.set(write.key, write)
    this.postponedBytes = [...this.postponed.values()].reduce((sum, { value }) => sum + (value?.length ?? 0), 0)
    return failed.filter((write) => !isRetained(write))
  }

  private uncommittedSlots(failed: ReadonlySet<Batch>): number[] {
    const { backlog, journal } = this.broker
    const found: number[] = []
    for (const segment of backlog.storedSegments) {
      if (!segment.changed && segment.savedIn <= journal.committed) continue
      for (const ledger of segment.ledgers) {
        for (const slot of ledger) {
          const batch = backlog.slots.batch(slot)
          if (batch !== undefined && (!batch.written || failed.has(batch))) found.push(slot)
        }
      }
    }
    return found
  }

  private withdraw(slot: number): void {
    const { backlog, sessions, retained } = this.broker
    const { slots } = backlog
    const session = sessions.byKey(slots.owner(slot))
    const packetId = slots.packetId(slot)
    if (session === undefined) return
    // Or the publisher's second attempt would be taken for a duplicate.
    if (slots.incoming(slot)) return void session.unreleased.delete(packetId)
    const message = backlog.read(slot, new Message())
    if (message === undefined) return
    // Nobody would send a will again, nor a message that was acknowledged before this copy of it was made.
    const unacknowledged = message.origin.kind !== 'will' && message.id > this.committedId && !slots.tag(slot)?.handedOn
    const stillRetained = slots.retain(slot) && retained.trie.find(message.topic)?.value?.id === message.id
    if (!unacknowledged && !stillRetained) return
    this.broker.noteDrop({ reason: 'store-failing', count: 1, session, message, late: true })
    if (packetId !== 0) session.courier.window.remove(packetId)
    session.courier.forget(slot)
  }
}
