import { type Backlog, SLOT_BYTES } from '../persistence/backlog/backlog.js'
import { Chain } from '../persistence/backlog/slots.js'

/** Unacknowledged deliveries are resent before new messages of any priority. */
const RESEND = 256
/** PUBRELs are resent before those, because Receive Maximum does not hold them back. */
const RELEASE = 257
const NO_LANES: Lane[] = []

const NO_WALKS: Walk[] = []

/** Where a `walk` is. `removed` says that the slot has left the queue since, and its number may be another's. */
export interface QueuePlace {
  slot: number
  removed: boolean
}

interface Walk extends QueuePlace {
  next: number
}

interface Lane {
  priority: number
  chain: Chain
}

/** The slots that wait for one session, by priority and then in order. */
export class SlotQueue {
  length = 0
  /** `length`, less the slots that only hold the place of a replay of retained messages. */
  messages = 0
  qos0 = 0
  memoryBytes = 0
  storedBytes = 0
  /** The highest priority first. */
  private lanes = NO_LANES
  /** The next slot of the latest `scan`. */
  private cursor: { slot: number } | undefined = undefined
  private walks = NO_WALKS

  /** `holders` counts the queues that hold messages in memory. */
  constructor(
    private readonly backlog: Backlog,
    private readonly holders: { count: number },
  ) {}

  /** 0 if it is empty. */
  get first(): number {
    const { lanes } = this
    for (let index = 0; index < lanes.length; index++)
      if (lanes[index].chain.first !== 0) return lanes[index].chain.first
    return 0
  }

  /** The next of the same priority, or 0. */
  after(slot: number): number {
    return this.laneOf(slot).after(slot)
  }

  push(slot: number): void {
    this.laneOf(slot).push(slot)
    this.count(slot, 1)
  }

  /** First among those of its priority. */
  unshift(slot: number): void {
    this.laneOf(slot).unshift(slot)
    this.count(slot, 1)
  }

  remove(slot: number): void {
    if (this.cursor?.slot === slot) this.cursor.slot = this.after(slot)
    if (this.walks.length > 0) this.leaveWalks(slot)
    this.laneOf(slot).remove(slot)
    this.count(slot, -1)
  }

  /** The slot just yielded may be removed. */
  *[Symbol.iterator](): Generator<number> {
    for (const { chain } of this.lanes) yield* chain
  }

  /** Writes the slots, in order, from that index on. */
  copyTo(target: Int32Array, start: number): void {
    let at = start
    for (const { chain } of this.lanes)
      for (let slot = chain.first; slot !== 0; slot = chain.after(slot)) target[at++] = slot
  }

  /** Like iterating, but any slot may be added or removed between steps. Starting a scan ends the previous one. */
  *scan(): Generator<number> {
    const cursor = { slot: 0 }
    this.cursor = cursor
    for (const { chain } of this.lanes) {
      for (cursor.slot = chain.first; cursor.slot !== 0; ) {
        const { slot } = cursor
        cursor.slot = chain.after(slot)
        yield slot
        if (this.cursor !== cursor) return
      }
    }
    this.cursor = undefined
  }

  /** Like `scan`, for a reader that may wait at a slot. Any number can be under way, and they disturb no scan. */
  *walk(): Generator<QueuePlace> {
    const walk = { slot: 0, removed: false, next: 0 }
    this.walks = [...this.walks, walk]
    try {
      for (const { chain } of this.lanes) {
        for (walk.next = chain.first; walk.next !== 0; ) {
          yield Object.assign(walk, { slot: walk.next, removed: false, next: chain.after(walk.next) })
        }
      }
    } finally {
      this.walks = this.walks.filter((other) => other !== walk)
    }
  }

  /** The stored message that has waited longest and was never sent, or 0. */
  oldestStored(): number {
    const { slots } = this.backlog
    let oldest = 0
    for (const { priority, chain } of this.lanes) {
      let slot = priority >= RESEND ? 0 : chain.first
      while (slot !== 0 && !this.backlog.isStored(slot)) slot = chain.after(slot)
      if (slot !== 0 && (oldest === 0 || slots.addedAt(slot) <= slots.addedAt(oldest))) oldest = slot
    }
    return oldest
  }

  private leaveWalks(slot: number): void {
    for (const walk of this.walks) {
      if (walk.slot === slot) walk.removed = true
      if (walk.next === slot) walk.next = this.after(slot)
    }
  }

  private laneOf(slot: number): Chain {
    const { slots } = this.backlog
    const priority = slots.packetId(slot) === 0 ? slots.priority(slot) : slots.released(slot) ? RELEASE : RESEND
    const { lanes } = this
    for (let index = 0; index < lanes.length; index++) if (lanes[index].priority === priority) return lanes[index].chain
    const chain = new Chain(slots, 'queue')
    this.lanes = [...lanes, { priority, chain }].sort((one, other) => other.priority - one.priority)
    return chain
  }

  private count(slot: number, change: 1 | -1): void {
    const { slots } = this.backlog
    slots.markQueued(slot, change === 1)
    this.length += change
    const ledger = slots.ledger(slot)
    if (ledger === undefined) return
    this.messages += change
    if (slots.qos(slot) === 0) this.qos0 += change
    if (ledger.segment.stored) this.storedBytes += change * slots.size(slot)
    else {
      if (this.memoryBytes === 0) this.holders.count++
      this.memoryBytes += change * (slots.size(slot) + SLOT_BYTES + 12 * (slots.options(slot)?.identifiers.length ?? 0))
      if (this.memoryBytes === 0) this.holders.count--
    }
  }
}
