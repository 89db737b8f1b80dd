import { lowerQos } from '../../mqtt/packet.js'
import { Message } from '../model/message.js'
import type { Backlog } from '../persistence/backlog/backlog.js'
import type { Segment } from '../persistence/backlog/segment.js'
import type { Journal } from '../persistence/journal.js'
import type { ClusterPort } from '../ports/cluster.js'
import type { DropReporter } from '../routing/drop-reporter.js'
import type { RetainedMessages } from '../routing/retained.js'
import type { RetainedMessage } from '../routing/retained-message.js'
import { COST, type MemoryBudget } from '../runtime/memory-budget.js'
import type { MessageIds } from '../runtime/message-ids.js'
import type { Turn } from '../runtime/turn.js'
import type { Replay, Subscription } from '../subscription/subscription.js'
import type { DeliveryQueue } from './delivery-queue.js'

/** What going through a slot or a retained topic counts for in a turn's work. */
const STEP_COST = 2
const READ_AHEAD_SLOTS = 8192
const READ_AHEAD_BYTES = 1024 * 1024

const replayed = new Message()

export interface QueueDrainerContext {
  readonly backlog: Backlog
  readonly cluster: ClusterPort
  readonly drops: DropReporter
  readonly ids: MessageIds
  readonly journal: Journal
  readonly memory: MemoryBudget
  readonly retained: Pick<RetainedMessages, 'mayMatch' | 'read' | 'scan'>
  readonly subscriptions: { save(subscription: Subscription): void }
  readonly turn: Turn
}

/** Sends queued messages at the end of a turn, as fast as each session's inflight limit and wire allow. */
export class QueueDrainer {
  private readonly replays = new Map<number, Replay>()

  constructor(private readonly context: QueueDrainerContext) {}

  get replayCount(): number {
    return this.replays.size
  }

  schedule(deliveryQueue: DeliveryQueue): void {
    deliveryQueue.drainScheduled = true
    this.context.turn.later(() => this.drain(deliveryQueue))
  }

  /** Asks the store for the first messages of the queue. Returns false: the caller has to wait. */
  readAhead(deliveryQueue: DeliveryQueue): false {
    const { slots, bodies, regrouper } = this.context.backlog
    const { scheduleDrain } = deliveryQueue.session
    const segments = new Set<Segment>()
    let bytes = 0
    let usefulBytes = 0
    // Covers only the highest priority, which is nearly always the only one.
    for (let slot = deliveryQueue.queued.first, seen = 0; slot !== 0 && seen < READ_AHEAD_SLOTS; seen++) {
      const segment = slots.ledger(slot)?.segment
      if (segment !== undefined && segment.bytes === undefined) {
        if (!segments.has(segment)) bytes += segment.size
        if (segments.size > 0 && bytes > READ_AHEAD_BYTES) break
        segments.add(segment)
        usefulBytes += slots.size(slot)
      }
      slot = deliveryQueue.queued.after(slot)
    }
    if (!regrouper.consider([...segments], usefulBytes, scheduleDrain))
      for (const each of segments) bodies.load(each, scheduleDrain)
    return false
  }

  startReplay(subscription: Subscription): void {
    const { retained, backlog, ids, cluster, turn } = this.context
    const { peers } = cluster
    const { filter, session } = subscription
    this.stopReplay(subscription)
    if (peers === undefined && !retained.mayMatch(filter)) return
    const slot = backlog.slots.allocate(undefined, undefined, undefined)
    backlog.slots.point(slot, 0, 0, turn.wall, Number.POSITIVE_INFINITY)
    const replay: Replay = {
      subscription,
      slot,
      topics: retained.scan(filter),
      lastId: peers ? undefined : ids.last,
    }
    subscription.replay = replay
    this.replays.set(slot, replay)
    this.context.memory.subscriptions.bytes += COST.replay
    session.deliveryQueue.adopt(slot)
    const begin = (): void => {
      replay.lastId = ids.last
      session.deliveryQueue.scheduleDrain()
    }
    void peers?.caughtUp().then(() => turn.later(begin))
  }

  stopReplay(subscription: Subscription): void {
    const { replay } = subscription
    if (replay === undefined) return
    subscription.replay = undefined
    this.replays.delete(replay.slot)
    this.context.memory.subscriptions.bytes -= COST.replay
    subscription.session.deliveryQueue.forget(replay.slot)
    this.context.subscriptions.save(subscription)
  }

  private drain(deliveryQueue: DeliveryQueue): void {
    const { backlog, turn } = this.context
    const { slots } = backlog
    deliveryQueue.drainScheduled = false
    do {
      turn.spent += STEP_COST
      // Each retained message is read into the arena, even one that is then skipped.
      turn.flushIfDue()
      const slot = deliveryQueue.queued.first
      if (slot === 0 || deliveryQueue.target === undefined) return
      const replay = slots.ledger(slot) === undefined ? this.replays.get(slot) : undefined
      if (!(replay === undefined ? deliveryQueue.sendQueued(slot) : this.replayOne(deliveryQueue, replay))) return
    } while (!turn.shouldYield(deliveryQueue))
    deliveryQueue.scheduleDrain()
  }

  /** Sends or skips the next retained message. False if it has to wait. */
  private replayOne(deliveryQueue: DeliveryQueue, replay: Replay): boolean {
    const { subscription, lastId } = replay
    if (lastId === undefined) return false
    if (replay.next === undefined) {
      const { done, value } = replay.topics.next()
      if (done) this.stopReplay(subscription)
      if (done || value === undefined || value.id > lastId) return true
      replay.next = value
    }
    const retained: RetainedMessage = replay.next
    const qos = lowerQos(retained.qos, subscription.qos)
    if (!deliveryQueue.canSend(qos) || !deliveryQueue.hasMemoryFor(retained.record.length, retained.id)) return false
    // Each is stored again for its subscriber until acknowledged, so on a nearly full disk they go one at a time.
    if (
      deliveryQueue.inflight.sentCount > 0 &&
      deliveryQueue.stores(qos) &&
      this.context.journal.shortage !== undefined
    )
      return false
    replay.next = undefined
    const message = this.context.retained.read(retained, replayed)
    this.context.turn.spent += retained.record.length >> 10
    if (message.expiresAt <= this.context.turn.wall || subscription.excludes(message)) return true
    const reason = deliveryQueue.refusal(message, qos, subscription.deliveryOptions)
    if (reason !== undefined)
      this.context.drops.report({ reason, count: 1, session: deliveryQueue.session, message, late: true })
    else {
      retained.replays++
      deliveryQueue.sendNew(message, qos, true, subscription.deliveryOptions, true) // [MQTT-3.3.1-8 of 3.1.1]
    }
    return true
  }
}
