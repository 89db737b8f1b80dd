import type { Backlog } from '../persistence/backlog/backlog.js'
import type { Ledger } from '../persistence/backlog/segment.js'
import type { Journal } from '../persistence/journal.js'
import type { DropReporter } from '../routing/drop-reporter.js'
import type { Steps, Turn } from '../runtime/turn.js'
import type { Subscriptions } from '../subscription/subscriptions.js'
import type { Session } from './session.js'

/** A ledger is rewritten whole when a slot leaves it, and the store needs free space for that even to delete. */
const LEDGERS_PER_COMMIT = 256
const LEDGERS_PER_COMMIT_IN_SHORTAGE = 4
/** A member's messages go to the rest of its group once no other has left for so many turns, or after this long. */
const QUIET_TURNS = 4
const MAX_WAIT_FOR_MEMBERS_MS = 2000

export interface CleanupContext {
  backlog: Backlog
  journal: Journal
  subscriptions: Pick<Subscriptions, 'handOn' | 'remove' | 'unsubscribe'>
  turn: Turn
  drops: DropReporter
}

/**
 * Frees an ended session's subscriptions and slots, which can number millions, over several turns.
 * The session's row is deleted first, so anything that a crash leaves behind is freed at the next start.
 */
export class SessionCleanup {
  private readonly unfinished = new Set<Steps>()
  private finishing = false
  /** How many members of shared groups have left with messages, since the start. */
  private membersLeft = 0

  constructor(private readonly context: CleanupContext) {}

  get busy(): boolean {
    return this.unfinished.size > 0
  }

  start(session: Session): void {
    const steps = this.steps(session)
    this.unfinished.add(steps)
    this.context.turn.inSlices(steps, () => this.unfinished.delete(steps))
  }

  /** Finishes all cleanups at once, before the store is replaced. */
  finish(): void {
    this.finishing = true
    for (const steps of this.unfinished) while (!steps.next().done);
    this.finishing = false
  }

  /** Members of a group often leave together, and would pass the same messages from one to the next. */
  private *waitForOtherMembers(): Steps {
    const { turn } = this.context
    const deadline = turn.now + MAX_WAIT_FOR_MEMBERS_MS
    let seen = ++this.membersLeft
    for (let quietTurns = 0; quietTurns < QUIET_TURNS && turn.now < deadline; seen = this.membersLeft) {
      yield 'end-of-turn'
      quietTurns = this.membersLeft === seen ? quietTurns + 1 : 0
    }
  }

  private *steps(session: Session): Steps {
    const { backlog, journal, subscriptions } = this.context
    const { deliveryQueue } = session
    let shared = false
    for (const { requested, group } of session.subscriptions.values()) {
      shared ||= group !== undefined
      if (session.mirror) subscriptions.remove(session, requested)
      else subscriptions.unsubscribe(session, requested)
      yield
    }
    if (shared && !session.mirror && deliveryQueue.queued.length > 0) yield* this.waitForOtherMembers()
    let count = 0
    const changed = new Set<Ledger | undefined>()
    for (let slot = deliveryQueue.queued.first; slot !== 0; slot = deliveryQueue.queued.first) {
      if (backlog.isStored(slot)) changed.add(backlog.slots.ledger(slot))
      if (changed.size > (journal.shortage === undefined ? LEDGERS_PER_COMMIT : LEDGERS_PER_COMMIT_IN_SHORTAGE)) {
        yield journal.saved().catch(() => {})
        if (journal.failure === undefined || this.finishing) changed.clear()
        continue
      }
      if (!subscriptions.handOn(slot, deliveryQueue)) {
        // A message that was sent may have arrived, so it does not count as dropped.
        if (backlog.slots.packetId(slot) === 0) count++
        deliveryQueue.forget(slot)
      }
      yield
    }
    if (count > 0) this.context.drops.report({ reason: 'session-ended', count, session, late: true })
  }
}
