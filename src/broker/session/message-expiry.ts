import type { Config } from '../../config/config.js'
import type { DeadLetters } from '../dead-letters/dead-letters.js'
import type { Backlog } from '../persistence/backlog/backlog.js'
import { Timer, type Timers } from '../runtime/timers.js'
import type { Steps, Turn } from '../runtime/turn.js'
import type { DeliveryQueue } from './delivery-queue.js'

/** A sweep reads the whole queue, so a longer queue is swept less often. */
const SLOTS_PER_MS = 100
const MIN_SWEEP_INTERVAL_MS = 1000

export interface MessageExpiryContext {
  readonly backlog: Backlog
  readonly config: Config
  readonly deadLetters: Pick<DeadLetters, 'expire'>
  readonly timers: Timers
  readonly turn: Turn
}

/** Removes expired messages from queues, even while nobody reads them. */
export class MessageExpiry {
  private readonly timers = new Map<DeliveryQueue, Timer>()

  constructor(private readonly context: MessageExpiryContext) {}

  /** Call for each slot that joins a queue. */
  watch(deliveryQueue: DeliveryQueue, slot: number): void {
    const due = Math.min(this.context.backlog.slots.expiresAt(slot), this.retainedUntil(slot))
    if (due !== Number.POSITIVE_INFINITY) this.scheduleSweep(deliveryQueue, due)
  }

  /** Call when a queue passes to another session. */
  move(from: DeliveryQueue, to: DeliveryQueue): void {
    if (this.timers.has(from)) this.scheduleSweep(to, this.context.turn.wall)
    this.forget(from)
  }

  forget(deliveryQueue: DeliveryQueue): void {
    this.context.timers.clear(this.timers.get(deliveryQueue))
    this.timers.delete(deliveryQueue)
  }

  /** Drops the expired messages and, if the session is offline, those that are only in memory. */
  sweep(deliveryQueue: DeliveryQueue): void {
    this.forget(deliveryQueue)
    this.context.turn.inSlices(this.sweepSteps(deliveryQueue))
  }

  /** On the wall clock: when the slot expires under `cleanup.retention`. */
  retainedUntil(slot: number): number {
    const { backlog, config } = this.context
    const { retention } = config.storage
    if (retention === undefined || !backlog.isStored(slot)) return Number.POSITIVE_INFINITY
    // A slot's time is rounded down to a second.
    return backlog.slots.addedAt(slot) + 1000 + retention
  }

  private *sweepSteps(deliveryQueue: DeliveryQueue): Steps {
    const { backlog, turn, deadLetters } = this.context
    const { slots } = backlog
    const { session } = deliveryQueue
    let next = Number.POSITIVE_INFINITY
    for (const slot of deliveryQueue.queued.scan()) {
      if (session.ended) return
      const sent = slots.packetId(slot) !== 0
      const due = sent ? Number.POSITIVE_INFINITY : Math.min(slots.expiresAt(slot), this.retainedUntil(slot))
      if (deliveryQueue.target === undefined && slots.ledger(slot)?.segment.stored === false)
        deliveryQueue.drop(slot, 'offline')
      else if (due > turn.wall) next = Math.min(next, due)
      else if (session.deadLetters !== undefined) deadLetters.expire(session, slot)
      else deliveryQueue.drop(slot, slots.expiresAt(slot) === due ? 'expired' : 'retention')
      yield
    }
    if (next !== Number.POSITIVE_INFINITY && !session.ended) this.scheduleSweep(deliveryQueue, next)
    deliveryQueue.scheduleDrain()
  }

  private scheduleSweep(deliveryQueue: DeliveryQueue, due: number): void {
    const { turn, timers } = this.context
    const at = turn.now + Math.max(due - turn.wall, MIN_SWEEP_INTERVAL_MS, deliveryQueue.queued.length / SLOTS_PER_MS)
    const timer = this.timers.get(deliveryQueue)
    if (timer === undefined) this.timers.set(deliveryQueue, timers.set(new Timer(() => this.sweep(deliveryQueue)), at))
    else if (at < timer.at) timers.set(timer, at)
  }
}
