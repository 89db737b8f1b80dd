import type { Backlog } from './backlog/backlog.js'
import type { Drop } from './events.js'
import type { Journal } from './journal.js'
import type { Session } from './session.js'
import type { Subscriptions } from './subscriptions.js'
import type { Steps, Turn } from './turn.js'

/** So that no commit has to save the changes to more slots than this. */
const SLOTS_A_COMMIT = 8192

interface Parts {
  backlog: Backlog
  journal: Journal
  subscriptions: Subscriptions
  turn: Turn
  noteDrop(drop: Drop): void
}

/**
 * Frees what an ended session held, which can be millions of things, a slice at a time.
 * Its row leaves the store first: whatever a crash leaves of the rest is freed at the next start.
 */
export class SessionCleanup {
  private readonly unfinished = new Set<Steps>()

  constructor(private readonly parts: Parts) {}

  get busy(): boolean {
    return this.unfinished.size > 0
  }

  start(session: Session): void {
    const steps = this.steps(session)
    this.unfinished.add(steps)
    this.parts.turn.inSlices(steps, () => this.unfinished.delete(steps))
  }

  /** For when the store is about to be replaced. */
  finish(): void {
    for (const steps of this.unfinished) while (!steps.next().done);
  }

  private *steps(session: Session): Steps {
    const { backlog, journal, subscriptions } = this.parts
    const { courier } = session
    let shared = false
    for (const { requested, group } of session.subscriptions.values()) {
      shared ||= group !== undefined
      if (session.mirror) subscriptions.remove(session, requested)
      else subscriptions.unsubscribe(session, requested)
      yield
    }
    // The members of a group often leave together, and would hand the same messages from one to the next.
    if (shared && !session.mirror && courier.queue.length > 0) yield 'end-of-turn'
    let count = 0
    for (let slot = courier.queue.first, freed = 1; slot !== 0; slot = courier.queue.first, freed++) {
      if (!subscriptions.handOn(slot, courier)) {
        // What had been sent may well have arrived.
        if (backlog.slots.packetId(slot) === 0) count++
        courier.forget(slot)
      }
      if (freed % SLOTS_A_COMMIT === 0) journal.need()
      yield
    }
    if (count > 0) this.parts.noteDrop({ reason: 'session-ended', count, session, late: true })
  }
}
