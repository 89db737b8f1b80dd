import type { LimitsConfig } from '../../config/config.js'
import { LARGE_PACKET_BYTES } from './arena.js'
import { SharedPayloads } from './shared-payloads.js'
import type { Turn } from './turn.js'

/** A client that reads nothing for this long may lose its connection, if it is closing or others need the memory. */
export const STALLED_MS = 5000
/** Large messages that can wait on disk are sent while output holds less than this part of the limit. */
const OUTPUT_SHARE = 2 / 3
/** Eviction frees this much more than the excess, so that the search for the worst holder stays rare. */
const SLACK = 1 / 16
const MIN_ALLOWANCE = 16 * 1024
const MAX_ALLOWANCE = 1024 * 1024

/** What one connection keeps in memory, and for how long none of that has moved. */
export interface Holding {
  bytes: number
  idleMs: number
}

export interface MemoryHolder {
  /** Brings its part of the totals up to date. */
  measure(): Record<'input' | 'output', Holding>
  /** For a closed connection: false once its last output has been written or abandoned. */
  pollClosing(): boolean
  /** Ends the connection, and frees what it holds. */
  evict(why: string): void
}

interface Waiter {
  scheduleDrain(): void
}

/**
 * `limits.memory`: one budget for data in transit, that is incomplete packets, unsent output and in-memory queues.
 * Over the limit, the connections that have held the most for the longest are closed.
 */
export class TransitMemory {
  limit = 0
  /** The output that may wait on one connection. Further messages wait in its queue, where they are shared. */
  allowance = MAX_ALLOWANCE
  inputBytes = 0
  /** Without the shared payloads. */
  outputBytes = 0
  readonly payloads: SharedPayloads
  /** Connections that have ended, but whose last output has not left. */
  readonly closing = new Set<MemoryHolder>()
  /** The queues of ended sessions, while they are being freed over several turns. */
  readonly freeing = new Set<{ readonly memoryBytes: number }>()
  /** Queues that wait for memory to send a large message, the earliest first. */
  private readonly waiters = new Map<Waiter, { bytes: number; messageId: number }>()
  /** What remained over the limit when no holder was left to close. */
  private excess = 0
  private reviewDue = false

  constructor(
    private readonly turn: Turn,
    private readonly queues: { readonly memoryBytes: number },
    private readonly connections: Iterable<MemoryHolder>,
  ) {
    this.payloads = new SharedPayloads(turn.arena)
  }

  get bytes(): number {
    return this.inputBytes + this.outputBytes + this.payloads.bytes + this.queues.memoryBytes
  }

  /** Whether there is enough free memory to allocate buffers larger than their contents. */
  get plentiful(): boolean {
    return this.bytes < this.limit / 4
  }

  share({ memory, queue, packetSize }: LimitsConfig, connections: number): void {
    this.limit = Math.max(memory, 2 * packetSize)
    const share = Math.min(memory / (4 * connections), queue / 4, MAX_ALLOWANCE)
    this.allowance = Math.floor(Math.max(share, MIN_ALLOWANCE))
  }

  /** Whether a message of that size may be added to some connection's output now. Its id is 0 if not known. */
  hasRoomFor(bytes: number, messageId: number): boolean {
    const cost = this.costOf(bytes, messageId)
    return cost === 0 || cost <= this.outputRoom
  }

  /** `hasRoomFor`. If there is no room, the waiter's drain is scheduled once there is. */
  admit(waiter: Waiter, bytes: number, messageId: number): boolean {
    const admitted = this.hasRoomFor(bytes, messageId)
    if (admitted) this.waiters.delete(waiter)
    else this.waiters.set(waiter, { bytes, messageId })
    return admitted
  }

  /** Closes connections if the limit is exceeded. Call after taking memory, at a point where closing is safe. */
  enforce(): void {
    const { large } = this.turn.arena
    if (this.bytes + large.spareBytes <= this.limit) return
    large.dropSpares()
    if (this.heldBytes <= this.limit + this.excess) return
    const holders = this.rank(({ input, output }) => [input, output])
    if (this.heldBytes <= this.limit) return
    // A connection that holds less than this is not the cause.
    const least = this.limit / (2 * holders.length)
    for (const { holder, bytes } of holders) {
      if (this.heldBytes <= this.limit * (1 - SLACK)) break
      if (bytes >= least) holder.evict(this.explain(bytes))
    }
    this.excess = this.heldBytes > this.limit ? this.heldBytes - this.limit * (1 - SLACK) : 0
  }

  /** Call after output was written or left waiting. */
  outputChanged(): void {
    if (this.reviewDue || (this.waiters.size === 0 && this.bytes <= this.limit + this.excess)) return
    this.reviewDue = true
    this.turn.later(() => {
      this.reviewDue = false
      this.enforce()
      this.wakeWaiters()
    })
  }

  tick(): void {
    this.excess = 0
    for (const queue of this.freeing) if (queue.memoryBytes === 0) this.freeing.delete(queue)
    for (const holder of this.closing) if (!holder.pollClosing()) this.closing.delete(holder)
    this.enforce()
    this.evictForWaiter()
    this.wakeWaiters()
  }

  /** Excludes queues that are being freed, so that no connection is closed on their account. */
  private get heldBytes(): number {
    let { bytes } = this
    for (const { memoryBytes } of this.freeing) bytes -= memoryBytes
    return bytes
  }

  private get outputRoom(): number {
    return this.limit * OUTPUT_SHARE - this.outputBytes - this.payloads.bytes
  }

  /** Small messages are bounded by each connection's allowance. Any message fits in the end, whatever the limit. */
  private costOf(bytes: number, messageId: number): number {
    return bytes <= LARGE_PACKET_BYTES || this.payloads.has(messageId) ? 0 : Math.min(bytes, this.limit / 2)
  }

  /** Stalled readers must not keep large messages from the others for ever. */
  private evictForWaiter(): void {
    const [first] = this.waiters.values()
    if (first === undefined || this.hasRoomFor(first.bytes, first.messageId)) return
    for (const { holder, bytes } of this.rank(({ output }) => (output.idleMs >= STALLED_MS ? [output] : []))) {
      if (this.hasRoomFor(first.bytes, first.messageId)) break
      holder.evict(this.explain(bytes))
    }
  }

  /** Wakes only as many waiters as there is room for, because each then reads its message from the store. */
  private wakeWaiters(): void {
    let room = this.outputRoom
    for (const [waiter, { bytes, messageId }] of this.waiters) {
      const cost = this.costOf(bytes, messageId)
      room -= cost
      if (cost > 0 && room < 0) continue
      this.waiters.delete(waiter)
      waiter.scheduleDrain()
    }
  }

  /** The worst first: by bytes times idle time, so that a stalled client goes before one that is as large but moving. */
  private rank(
    counted: (held: Record<'input' | 'output', Holding>) => Holding[],
  ): { holder: MemoryHolder; bytes: number }[] {
    const ranked = []
    for (const holder of [...this.connections, ...this.closing]) {
      const holdings = counted(holder.measure())
      const bytes = holdings.reduce((sum, each) => sum + each.bytes, 0)
      const weight = holdings.reduce((sum, each) => sum + each.bytes * (1 + each.idleMs), 0)
      if (bytes > 0) ranked.push({ holder, bytes, weight })
    }
    return ranked.sort((one, other) => other.weight - one.weight)
  }

  private explain(bytes: number): string {
    return `it held ${Math.round(bytes)} bytes in memory, and all clients together may hold ${this.limit} (limits.memory)`
  }
}
