import { lowerQos } from '../mqtt/packet.js'
import type { Segment } from './backlog/segment.js'
import type { Broker } from './broker.js'
import type { Courier } from './courier.js'
import { COST } from './memory-budget.js'
import { Message } from './message.js'
import type { Retained } from './retained.js'
import type { Subscription } from './subscription.js'

/** What going through a slot or a retained topic counts for in a turn's work. */
const STEP_COST = 2
const READ_AHEAD_SLOTS = 8192
const READ_AHEAD_BYTES = 1024 * 1024

/** The retained messages that a new subscription is still owed. It holds one place in the queue, so order is kept. */
export interface Replay {
  subscription: Subscription
  slot: number
  topics: Iterator<Retained | undefined>
  /** Found, but waiting for the window. */
  next?: Retained
  /** Later messages reach the subscriber live. Not known until the other nodes have heard of the subscription. */
  lastId: number | undefined
}

const replayed = new Message()

/** Empties sessions' queues at the end of a turn, as fast as each one's window and wire allow. */
export class Pump {
  private readonly replays = new Map<number, Replay>()

  constructor(private readonly broker: Broker) {}

  get replayCount(): number {
    return this.replays.size
  }

  schedule(courier: Courier): void {
    courier.nudged = true
    this.broker.turn.later(() => this.drain(courier))
  }

  /** Asks the store for the first messages of the queue. Returns false: the caller has to wait. */
  readAhead(courier: Courier): false {
    const { slots, bodies, regrouper } = this.broker.backlog
    const { nudge } = courier.session
    const segments = new Set<Segment>()
    let bytes = 0
    let usefulBytes = 0
    // Only within the first lane, which is all but always the only one.
    for (let slot = courier.queue.first, seen = 0; slot !== 0 && seen < READ_AHEAD_SLOTS; seen++) {
      const segment = slots.ledger(slot)?.segment
      if (segment !== undefined && segment.bytes === undefined) {
        if (!segments.has(segment)) bytes += segment.size
        if (segments.size > 0 && bytes > READ_AHEAD_BYTES) break
        segments.add(segment)
        usefulBytes += slots.size(slot)
      }
      slot = courier.queue.after(slot)
    }
    if (!regrouper.consider([...segments], usefulBytes, nudge)) for (const each of segments) bodies.load(each, nudge)
    return false
  }

  startReplay(subscription: Subscription): void {
    const { retained, backlog, router, peers, turn } = this.broker
    const { filter, session } = subscription
    this.stopReplay(subscription)
    if (peers === undefined && !retained.mayMatch(filter)) return
    const slot = backlog.slots.take(undefined, undefined, undefined)
    backlog.slots.point(slot, 0, 0, turn.wall, Number.POSITIVE_INFINITY)
    const replay: Replay = {
      subscription,
      slot,
      topics: retained.scan(filter),
      lastId: peers ? undefined : router.lastId,
    }
    subscription.replay = replay
    this.replays.set(slot, replay)
    this.broker.memory.subscriptions.bytes += COST.replay
    session.courier.adopt(slot)
    const begin = (): void => {
      replay.lastId = router.lastId
      session.courier.nudge()
    }
    void peers?.caughtUp().then(() => turn.later(begin))
  }

  stopReplay(subscription: Subscription): void {
    const { replay } = subscription
    if (replay === undefined) return
    subscription.replay = undefined
    this.replays.delete(replay.slot)
    this.broker.memory.subscriptions.bytes -= COST.replay
    subscription.session.courier.forget(replay.slot)
    this.broker.subscriptions.save(subscription)
  }

  private drain(courier: Courier): void {
    const { backlog, turn } = this.broker
    const { slots } = backlog
    courier.nudged = false
    do {
      turn.spent += STEP_COST
      // A retained message is read into the arena, also one that is then skipped.
      turn.relieve()
      const slot = courier.queue.first
      if (slot === 0 || courier.outlet === undefined) return
      const replay = slots.ledger(slot) === undefined ? this.replays.get(slot) : undefined
      if (!(replay === undefined ? courier.sendQueued(slot) : this.replayOne(courier, replay))) return
    } while (!turn.shouldYield(courier))
    courier.nudge()
  }

  /** False if it has to wait. */
  private replayOne(courier: Courier, replay: Replay): boolean {
    const { subscription, lastId } = replay
    if (lastId === undefined) return false
    if (replay.next === undefined) {
      const { done, value } = replay.topics.next()
      if (done) this.stopReplay(subscription)
      if (done || value === undefined || value.id > lastId) return true
      replay.next = value
    }
    const retained: Retained = replay.next
    const qos = lowerQos(retained.qos, subscription.qos)
    if (!courier.canSend(qos) || !courier.hasMemoryFor(retained.record.length, retained.id)) return false
    // Each is stored again for its subscriber until acknowledged, so on a nearly full disk they go one at a time.
    if (courier.window.inFlight > 0 && courier.stores(qos) && this.broker.journal.shortage !== undefined) return false
    replay.next = undefined
    const message = this.broker.retained.read(retained, replayed)
    this.broker.turn.spent += retained.record.length >> 10
    if (message.expiresAt <= this.broker.turn.wall || subscription.excludes(message)) return true
    const reason = courier.refusal(message, qos, subscription.tag)
    if (reason !== undefined) this.broker.noteDrop({ reason, count: 1, session: courier.session, message, late: true })
    else {
      retained.replays++
      courier.sendNew(message, qos, true, subscription.tag, true) // [MQTT-3.3.1-8 of 3.1.1]
    }
    return true
  }
}
