import type { Broker } from './broker.js'
import type { Courier } from './courier.js'
import { Timer } from './timers.js'
import type { Steps } from './turn.js'

/** A sweep reads the whole queue, so a longer queue is swept less often. */
const SLOTS_A_MS = 100
const SHORTEST_PAUSE = 1000

/** Takes messages that are too old out of queues, without waiting for a reader. */
export class Ageing {
  private readonly timers = new Map<Courier, Timer>()

  constructor(private readonly broker: Broker) {}

  /** Call for each slot that joins a queue. */
  watch(courier: Courier, slot: number): void {
    const due = Math.min(this.broker.backlog.slots.expiresAt(slot), this.retainedUntil(slot))
    if (due !== Number.POSITIVE_INFINITY) this.wake(courier, due)
  }

  /** The queue has a new owner. */
  move(from: Courier, to: Courier): void {
    if (this.timers.has(from)) this.wake(to, this.broker.turn.wall)
    this.forget(from)
  }

  forget(courier: Courier): void {
    this.broker.timers.clear(this.timers.get(courier))
    this.timers.delete(courier)
  }

  /** Also drops what waits only in memory, if the session is offline. */
  sweep(courier: Courier): void {
    this.forget(courier)
    this.broker.turn.inSlices(this.sweepSteps(courier))
  }

  /** On the wall clock: when `cleanup.retention` takes the slot. */
  retainedUntil(slot: number): number {
    const { backlog, config } = this.broker
    const { retention } = config.storage
    if (retention === undefined || !backlog.isStored(slot)) return Number.POSITIVE_INFINITY
    // A slot's time is rounded down to a second.
    return backlog.slots.addedAt(slot) + 1000 + retention
  }

  private *sweepSteps(courier: Courier): Steps {
    const { backlog, turn, deadLetters } = this.broker
    const { slots } = backlog
    const { session } = courier
    let next = Number.POSITIVE_INFINITY
    for (const slot of courier.queue.scan()) {
      if (session.ended) return
      const sent = slots.packetId(slot) !== 0
      const due = sent ? Number.POSITIVE_INFINITY : Math.min(slots.expiresAt(slot), this.retainedUntil(slot))
      if (courier.outlet === undefined && slots.ledger(slot)?.segment.stored === false) courier.drop(slot, 'offline')
      else if (due > turn.wall) next = Math.min(next, due)
      else if (session.deadLetters !== undefined) deadLetters.expire(session, slot)
      else courier.drop(slot, slots.expiresAt(slot) === due ? 'expired' : 'retention')
      yield
    }
    if (next !== Number.POSITIVE_INFINITY && !session.ended) this.wake(courier, next)
    courier.nudge()
  }

  private wake(courier: Courier, due: number): void {
    const { turn, timers } = this.broker
    const at = turn.now + Math.max(due - turn.wall, SHORTEST_PAUSE, courier.queue.length / SLOTS_A_MS)
    const timer = this.timers.get(courier)
    if (timer === undefined) this.timers.set(courier, timers.set(new Timer(() => this.sweep(courier)), at))
    else if (at < timer.at) timers.set(timer, at)
  }
}
