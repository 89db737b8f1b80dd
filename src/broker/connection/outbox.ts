import { copyBytes, writeUint16 } from '../../mqtt/bytes.js'
import type { Counters } from '../model/counters.js'
import { type Ending, ending } from '../model/endings.js'
import type { Message } from '../model/message.js'
import type { Journal, Waiter } from '../persistence/journal.js'
import type { ClusterPort } from '../ports/cluster.js'
import type { Wire } from '../ports/wire.js'
import { type Arena, LARGE_PACKET_BYTES } from '../runtime/arena.js'
import type { SharedPayload } from '../runtime/shared-payloads.js'
import { type Holding, type MemoryHolder, STALLED_MS, type TransitMemory } from '../runtime/transit-memory.js'
import type { Turn } from '../runtime/turn.js'
import { WaitingOutput } from './waiting-output.js'

/** The most of a shared payload that a wire is given at a time. */
const MAX_SLICE_BYTES = 256 * 1024

/** What an outbox needs of its connection. */
export interface OutboxOwner extends MemoryHolder {
  readonly wire: Wire
  /** Bytes are about to go to the wire. */
  sending(bytes: Buffer, start: number, end: number): void
  flushed(): void
  close(end: Ending): void
}

export interface OutboxContext {
  readonly cluster: ClusterPort
  readonly counters: Counters
  readonly journal: Journal
  readonly transit: TransitMemory
  readonly turn: Turn
}

/**
 * One connection's output since the last flush, as ranges of the arena, behind the commit gate.
 * Many outboxes share a message's bytes, so each writes its own packet ids only as it flushes.
 */
export class Outbox implements Waiter {
  /** Bytes added since the last flush. */
  protected size = 0
  /** Bytes left over from earlier flushes, waiting for a commit or for the wire. */
  backlog = 0
  bytesSent = 0
  protected readonly arena: Arena
  /** The last range, which the next may extend. Earlier ones are pairs in `ranges`. */
  private from = 0
  private to = 0
  private readonly ranges: number[] = []
  private rangeCount = 0
  /** Pairs of an offset in the output and the packet id that goes there. */
  private readonly patches: number[] = []
  private patchCount = 0
  /** The commit that output is held for. */
  private gate = 0
  /** The last commit that this client's own acknowledgements depend on. */
  private promised = 0
  private waiting: WaitingOutput | undefined = undefined
  /** The wire's buffered bytes at the last check, and when that number last went down. */
  private buffered = 0
  private movedAt = 0
  private closedAt = 0
  /** This outbox's part of `transit.outputBytes`. */
  private counted = 0
  /** Whether a shared payload was added since the last flush. */
  private addedSharedPayload = false
  private flushScheduled = false
  private state: 'open' | 'closing' | 'closed' | 'aborted' = 'open'

  constructor(
    protected readonly context: OutboxContext,
    private readonly connection: OutboxOwner,
  ) {
    this.arena = context.turn.arena
  }

  /** How many more bytes may be added. While any room is left, a message of any size is accepted. */
  get room(): number {
    return this.context.transit.allowance - this.size - this.backlog
  }

  /** A larger packet's payload is shared instead of copied, which keeps each connection near its allowance. */
  get maxCopiedBytes(): number {
    return Math.min(this.context.transit.allowance, LARGE_PACKET_BYTES)
  }

  get hasRoom(): boolean {
    return this.room > 0
  }

  /** Holds unflushed and later output until every change made so far is on disk. */
  holdForCommit(): void {
    this.holdFor(this.context.journal.need())
  }

  /**
   * Like `holdForCommit`, but also releases once all pending deliveries are acknowledged. Not in a cluster, where the
   * commit also proves the lease.
   */
  holdWhilePending(): void {
    const { journal, cluster } = this.context
    this.holdFor(cluster.peers === undefined ? journal.needIfPending() : journal.need())
  }

  /** Holds output for a commit that another client's message needs. If that fails, the output leaves all the same. */
  delayUntil(commit: number): void {
    if (commit <= this.gate) return
    this.gate = commit
    this.context.journal.wait(commit, this)
  }

  /** What `bytesSent` will be once all that has been added is written. */
  get bytesAdded(): number {
    return this.bytesSent + (this.waiting?.bytes ?? 0) + this.size
  }

  get held(): boolean {
    return this.gate > this.context.journal.committed
  }

  committed(): void {
    this.schedule()
  }

  commitFailed(why: string): void {
    if (this.promised > this.context.journal.committed) {
      this.discard()
      this.connection.close(ending('store-failing', `what it sent could not be stored: ${why}`))
    } else {
      this.gate = 0
      this.waiting?.ungate()
    }
    this.schedule()
  }

  /** Closes the wire once all output has been written. */
  close(): void {
    if (this.state === 'open') this.state = 'closing'
    this.closedAt = this.context.turn.now
    this.schedule()
  }

  /** Drops what has not been flushed or still waits for a commit. A packet that has begun to leave stays whole. */
  discard(): void {
    this.size = this.rangeCount = this.patchCount = this.gate = 0
    this.waiting?.dropAfter(this.context.journal.committed)
  }

  /** Closes the wire at once, and frees all waiting output. */
  abort(why: string): void {
    const { wire } = this.connection
    this.state = 'aborted'
    this.discard()
    this.waiting?.dropAfter(-1)
    this.recount()
    if (wire.abort === undefined) wire.close()
    else wire.abort(why)
  }

  /** What its output keeps in memory. */
  measure(): Holding {
    this.recount()
    const idleMs = this.buffered === 0 ? 0 : this.context.turn.now - this.movedAt
    return { bytes: this.counted + (this.waiting?.share ?? 0), idleMs }
  }

  /** Call regularly after `close`, to finish or abort a slow close. False once no output is left in memory. */
  pollClosing(): boolean {
    const { bytes, idleMs } = this.measure()
    const stalled = Math.min(idleMs, this.context.turn.now - this.closedAt) >= STALLED_MS
    // What the wire has copied is left to the wire's own deadline.
    if (stalled && this.waiting !== undefined) this.abort('closed by the broker')
    // A failed wire never calls `drained`, so poll it.
    else if (this.state === 'closing') this.schedule()
    return bytes > 0
  }

  flush(): void {
    const { connection, context } = this
    this.flushScheduled = false
    if (this.state === 'closed' || this.state === 'aborted') return this.discard()
    if (this.buffered > 0) this.recount()
    if (this.waiting !== undefined || this.held) this.flushWaiting()
    else if (this.size > 0) {
      const { arena, size } = this
      const { used } = arena
      const start = this.gather()
      this.write(arena.bytes, start, start + size, false)
      arena.used = used
    }
    this.recount()
    if (this.addedSharedPayload && this.waiting !== undefined) this.arena.large.forfeit()
    this.addedSharedPayload = false
    if (this.state === 'open') return connection.flushed()
    if (this.backlog > 0) context.transit.closing.add(connection)
    if (this.state !== 'closing' || this.backlog > this.buffered) return
    this.state = 'closed'
    connection.wire.close()
  }

  /** Updates the memory accounting from what the wire buffers now. */
  recount(): void {
    const { transit, turn } = this.context
    const buffered = this.state === 'aborted' ? 0 : this.connection.wire.buffered
    const { waiting } = this
    if (buffered === 0 && this.backlog === 0 && waiting === undefined) return
    if (this.buffered === 0 || buffered < this.buffered) this.movedAt = turn.now
    this.buffered = buffered
    if (buffered === 0) waiting?.releaseWritten()
    if (waiting?.empty) this.waiting = undefined
    this.backlog = buffered + (waiting?.bytes ?? 0)
    const counted = buffered + (waiting?.ownBytes ?? 0)
    transit.outputBytes += counted - this.counted
    this.counted = counted
    transit.outputChanged()
  }

  schedule(): void {
    if (this.flushScheduled) return
    this.flushScheduled = true
    this.context.turn.willFlush(this)
  }

  protected addRange(start: number, end: number): void {
    if (this.size === 0) {
      this.from = start
      this.schedule()
    } else if (start !== this.to) {
      this.ranges[this.rangeCount++] = this.from
      this.ranges[this.rangeCount++] = this.to
      this.context.turn.joins++
      this.from = start
    }
    this.to = end
    this.size += end - start
  }

  protected addBytes(bytes: Buffer, start: number, end: number): void {
    const at = bytes === this.arena.bytes ? start : this.arena.append(bytes, start, end)
    this.addRange(at, at + end - start)
  }

  /** Adds the message's payload without copying it for this connection. */
  protected addSharedPayload(message: Message): void {
    const payload = this.context.transit.payloads.acquire(message)
    this.moveRangesToWaiting()
    this.addWaiting(payload.bytes, payload)
    this.addedSharedPayload = true
    this.schedule()
  }

  /** Has the flush write this packet id at `offset` into the bytes that are added next. */
  patch(offset: number, packetId: number): void {
    this.patches[this.patchCount++] = this.size + offset
    this.patches[this.patchCount++] = packetId
  }

  private holdFor(commit: number): void {
    this.promised = commit
    this.delayUntil(commit)
  }

  /** Joins the ranges in the arena, writes the packet ids, and returns the start offset. */
  private gather(): number {
    const { ranges, patches } = this
    const start = this.rangeCount === 0 ? this.from : this.arena.reserve(this.size)
    const { bytes } = this.arena
    if (this.rangeCount > 0) {
      let at = start
      for (let index = 0; index < this.rangeCount; index += 2) {
        at = copyBytes(bytes, ranges[index], ranges[index + 1], bytes, at)
      }
      copyBytes(bytes, this.from, this.to, bytes, at)
    }
    for (let index = 0; index < this.patchCount; index += 2)
      writeUint16(bytes, start + patches[index], patches[index + 1])
    this.size = this.rangeCount = this.patchCount = 0
    return start
  }

  private moveRangesToWaiting(): void {
    const { arena, size } = this
    if (size === 0) return
    const { used } = arena
    const start = this.gather()
    const bytes = Buffer.allocUnsafe(size)
    arena.bytes.copy(bytes, 0, start, start + size)
    arena.used = used
    this.addWaiting(bytes)
  }

  private addWaiting(bytes: Buffer, payload?: SharedPayload): void {
    this.waiting ??= new WaitingOutput(this.context.transit.payloads)
    this.waiting.add(this.gate, bytes, payload)
    this.backlog += bytes.length
  }

  private flushWaiting(): void {
    const { journal, transit } = this.context
    this.moveRangesToWaiting()
    this.waiting?.writeTo(
      this.connection.wire,
      journal.committed,
      Math.min(transit.allowance, MAX_SLICE_BYTES),
      (bytes) => this.write(bytes, 0, bytes.length, true),
    )
  }

  private write(bytes: Buffer, start: number, end: number, lasting: boolean): void {
    this.context.counters.bytesSent += end - start
    this.bytesSent += end - start
    this.connection.sending(bytes, start, end)
    this.connection.wire.write(bytes, start, end, lasting)
  }
}
