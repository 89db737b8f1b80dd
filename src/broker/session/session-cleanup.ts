import type { Backlog } from '../persistence/backlog/backlog.js'
import type { Journal } from '../persistence/journal.js'
import type { DropReporter } from '../routing/drop-reporter.js'
import type { Steps, Turn } from '../runtime/turn.js'
import type { Subscriptions } from '../subscription/subscriptions.js'
import type { Session } from './session.js'

/** So that no commit has to save the changes to more slots than this. */
const SLOTS_A_COMMIT = 8192

export interface CleanupContext {
  backlog: Backlog
  journal: Journal
  subscriptions: Pick<Subscriptions, 'handOn' | 'remove' | 'unsubscribe'>
  turn: Turn
  drops: DropReporter
}

/**
 * Frees what an ended session held, which can be millions of things, a slice at a time.
 * Its row leaves the store first: whatever a crash leaves of the rest is freed at the next start.
 */
export class SessionCleanup {
  private readonly unfinished = new Set<Steps>()

  constructor(private readonly context: CleanupContext) {}

  get busy(): boolean {
    return this.unfinished.size > 0
  }

  start(session: Session): void {
    const steps = this.steps(session)
    this.unfinished.add(steps)
    this.context.turn.inSlices(steps, () => this.unfinished.delete(steps))
  }

  /** For when the store is about to be replaced. */
  finish(): void {
    for (const steps of this.unfinished) while (!steps.next().done);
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
    // The members of a group often leave together, and would hand the same messages from one to the next.
    if (shared && !session.mirror && deliveryQueue.queued.length > 0) yield 'end-of-turn'
    let count = 0
    for (let slot = deliveryQueue.queued.first, freed = 1; slot !== 0; slot = deliveryQueue.queued.first, freed++) {
      if (!subscriptions.handOn(slot, deliveryQueue)) {
        // What had been sent may well have arrived.
        if (backlog.slots.packetId(slot) === 0) count++
        deliveryQueue.forget(slot)
      }
      if (freed % SLOTS_A_COMMIT === 0) journal.need()
      yield
    }
    if (count > 0) this.context.drops.report({ reason: 'session-ended', count, session, late: true })
  }
}
