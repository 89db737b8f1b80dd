import { Message } from '../model/message.js'
import type { Store, Write } from '../ports/store.js'
import type { DropReporter } from '../routing/drop-reporter.js'
import type { RetainedMessages } from '../routing/retained.js'
import type { MessageIds } from '../runtime/message-ids.js'
import type { Sessions } from '../session/sessions.js'
import type { Backlog } from './backlog/backlog.js'
import type { CommitBatch } from './deferred-commit.js'
import type { Contributor, Journal, Recovery } from './journal.js'

/** So much fits in the space that the store sets free after a failed commit, and leaves most of it for the drain. */
const MAX_SPARED_BYTES = 1024 * 1024

export interface RollbackContext {
  readonly backlog: Backlog
  readonly drops: DropReporter
  readonly ids: MessageIds
  readonly journal: Journal
  readonly retained: Pick<RetainedMessages, 'trie'>
  readonly sessions: Pick<Sessions, 'byKey'>
  readonly store: Store
  readonly unsavedReceipts: { includes(messageId: number): boolean }
}

/**
 * Shrinks a commit that did not fit, which would otherwise block the commits that drain the backlog. Its messages were
 * never acknowledged and their publishers know that they failed, so they are removed from the queues again.
 */
export class Rollback implements Recovery, Contributor {
  /** The newest message when the last successful commit started, and when the latest one did. */
  private committedId = 0
  private startedId = 0
  /** Retained messages that did not fit. They have replaced their topics' old ones, so they wait for room. */
  private readonly postponed = new Map<number, Write>()
  private postponedBytes = 0
  /** Whether a commit has failed since the last one that succeeded. */
  private failedBefore = false

  constructor(private readonly context: RollbackContext) {}

  collect(writes: Write[]): void {
    const { journal, ids, store } = this.context
    if (journal.failure === undefined) {
      this.committedId = this.startedId
      this.failedBefore = false
    }
    this.startedId = ids.last
    if (this.postponed.size === 0) return
    for (const key of this.postponed.keys()) if (journal.hasChanged('retained', key)) this.postponed.delete(key)
    if (journal.failure !== undefined || store.shortageAfter?.(this.postponedBytes) !== undefined) return
    for (const write of this.postponed.values()) writes.push(write)
    this.postponed.clear()
  }

  shrink(failed: Write[], batches: ReadonlySet<CommitBatch>): Write[] {
    const slots = this.uncommittedSlots(batches)
    const spared = new Set(this.failedBefore ? [] : this.exactlyOnceSlots(slots))
    this.failedBefore = true
    for (const slot of slots) if (!spared.has(slot)) this.withdraw(slot)
    const isRetained = ({ table, value }: Write): boolean => table === 'retained' && value !== undefined
    for (const write of failed.filter(isRetained)) this.postponed.set(write.key, write)
    this.postponedBytes = [...this.postponed.values()].reduce((sum, { value }) => sum + (value?.length ?? 0), 0)
    return failed.filter((write) => !isRetained(write))
  }

  /**
   * The QoS 2 messages of persistent publishers, with their packet ids, if they are small enough to try again. Connected
   * subscribers already have them, and would get them a second time if the publisher's next attempt were taken as new.
   */
  private exactlyOnceSlots(candidates: number[]): number[] {
    const { backlog, unsavedReceipts } = this.context
    const message = new Message()
    const found = candidates.filter(
      (slot) => backlog.slots.incoming(slot) || unsavedReceipts.includes(backlog.read(slot, message)?.id ?? 0),
    )
    return found.reduce((bytes, slot) => bytes + backlog.slots.size(slot), 0) <= MAX_SPARED_BYTES ? found : []
  }

  private uncommittedSlots(failed: ReadonlySet<CommitBatch>): number[] {
    const { backlog, journal } = this.context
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
    const { backlog, sessions, retained } = this.context
    const { slots } = backlog
    const session = sessions.byKey(slots.owner(slot))
    const packetId = slots.packetId(slot)
    if (session === undefined) return
    // Otherwise the publisher's second attempt would be taken for a duplicate.
    if (slots.incoming(slot)) return void session.awaitingPubrel.delete(packetId)
    const message = backlog.read(slot, new Message())
    if (message === undefined) return
    // Keep wills, and copies of messages that were acknowledged earlier: nobody would send those again.
    const unacknowledged =
      message.origin.kind !== 'will' && message.id > this.committedId && !slots.options(slot)?.handedOn
    const stillRetained = slots.retain(slot) && retained.trie.get(message.topic)?.id === message.id
    if (!unacknowledged && !stillRetained) return
    this.context.drops.report({ reason: 'store-failing', count: 1, session, message, late: true })
    if (packetId !== 0) session.deliveryQueue.inflight.remove(packetId)
    session.deliveryQueue.forget(slot)
  }
}
