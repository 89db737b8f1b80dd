import { copyBytes, writeUint16 } from '../mqtt/bytes.js'
import { type Arena, LARGE } from './arena.js'
import type { Broker } from './broker.js'
import type { Connection } from './connection.js'
import { ending } from './endings.js'
import type { Waiter } from './journal.js'

/** Output that left the arena, and the commit it waits for. */
interface Parcel {
  commit: number
  bytes: Buffer
}

/**
 * One connection's output since the last flush, as ranges of the arena, behind the commit gate.
 * Many outboxes share a message's bytes, so each writes its own packet ids only as it flushes.
 */
export class Outbox implements Waiter {
  /** Bytes added since the last flush. */
  protected size = 0
  /** Bytes that earlier flushes left waiting, for a commit or for the wire. */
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
  private gate = 0
  /** The last commit that this client's own acknowledgements depend on. */
  private promised = 0
  private parcels: Parcel[] | undefined = undefined
  private parcelBytes = 0
  /** Whether large bytes were added since the last flush. */
  private borrows = false
  private flushing = false
  private state: 'open' | 'closing' | 'closed' = 'open'

  constructor(
    protected readonly broker: Broker,
    private readonly connection: Connection,
  ) {
    this.arena = broker.turn.arena
  }

  /** In bytes. The message that takes the last of it may be of any size. */
  get room(): number {
    return this.broker.allowance - this.size - this.backlog
  }

  get hasRoom(): boolean {
    return this.room > 0
  }

  /** What has not been flushed yet, and all later output, leaves only after every change made so far is on disk. */
  holdForCommit(): void {
    this.holdFor(this.broker.journal.need())
  }

  /** `holdForCommit`, or until no message routed so far is owed any more. In a cluster a commit also proves the lease. */
  holdWhileOwed(): void {
    const { journal, peers } = this.broker
    this.holdFor(peers === undefined ? journal.needIfOwed() : journal.need())
  }

  /** Holds output for a commit that another client's message needs. If that fails, the output leaves all the same. */
  delayUntil(commit: number): void {
    if (commit <= this.gate) return
    this.gate = commit
    this.broker.journal.wait(commit, this)
  }

  get held(): boolean {
    return this.gate > this.broker.journal.committed
  }

  committed(): void {
    this.schedule()
  }

  commitFailed(why: string): void {
    if (this.promised > this.broker.journal.committed) {
      this.discard()
      this.connection.close(ending('store-failing', `what it sent could not be stored: ${why}`))
    } else {
      this.gate = 0
      for (const parcel of this.parcels ?? []) parcel.commit = 0
    }
    this.schedule()
  }

  /** Closes the wire once what was added has left. */
  close(): void {
    if (this.state === 'open') this.state = 'closing'
    this.schedule()
  }

  /** The wire is gone, or must get nothing more. */
  discard(): void {
    this.size = this.rangeCount = this.patchCount = this.gate = this.parcelBytes = 0
    this.parcels = undefined
  }

  flush(): void {
    this.flushing = false
    if (this.state === 'closed') return this.discard()
    if (this.parcels !== undefined || this.held) this.flushThroughGate()
    else if (this.size > 0) {
      const { arena, size } = this
      const { used } = arena
      const start = this.gather()
      this.write(arena.bytes, start, start + size, false)
      arena.used = used
    }
    this.backlog = this.parcelBytes + this.connection.wire.buffered
    if (this.borrows && this.backlog > 0) this.arena.large.forfeit()
    this.borrows = false
    if (this.state === 'open') this.connection.flushed()
    else if (this.parcels === undefined) {
      this.state = 'closed'
      this.connection.wire.close()
    }
  }

  schedule(): void {
    if (this.flushing) return
    this.flushing = true
    this.broker.turn.willFlush(this)
  }

  protected addRange(start: number, end: number): void {
    if (this.size === 0) {
      this.from = start
      this.schedule()
    } else if (start !== this.to) {
      this.ranges[this.rangeCount++] = this.from
      this.ranges[this.rangeCount++] = this.to
      this.broker.turn.joins++
      this.from = start
    }
    this.to = end
    this.size += end - start
  }

  /** Bytes from anywhere. Large ones must never change afterwards, or be lent by `arena.large`. */
  protected addBytes(bytes: Buffer, start: number, end: number): void {
    if (bytes === this.arena.bytes) this.addRange(start, end)
    else if (end - start <= LARGE) {
      const at = this.arena.append(bytes, start, end)
      this.addRange(at, at + end - start)
    } else {
      this.parcelRanges()
      this.addParcel(bytes.subarray(start, end))
      this.borrows = true
      this.schedule()
    }
  }

  /** The packet id for the bytes that are added next, `offset` into them. */
  patch(offset: number, packetId: number): void {
    this.patches[this.patchCount++] = this.size + offset
    this.patches[this.patchCount++] = packetId
  }

  private holdFor(commit: number): void {
    this.promised = commit
    this.delayUntil(commit)
  }

  /** Brings the ranges together in the arena, and returns where. */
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

  private parcelRanges(): void {
    const { arena, size } = this
    if (size === 0) return
    const { used } = arena
    const start = this.gather()
    const bytes = Buffer.allocUnsafe(size)
    arena.bytes.copy(bytes, 0, start, start + size)
    arena.used = used
    this.addParcel(bytes)
  }

  private addParcel(bytes: Buffer): void {
    this.parcels ??= []
    this.parcels.push({ commit: this.gate, bytes })
    this.parcelBytes += bytes.length
    this.backlog += bytes.length
  }

  private flushThroughGate(): void {
    this.parcelRanges()
    const parcels = this.parcels ?? []
    let released = 0
    for (; released < parcels.length && parcels[released].commit <= this.broker.journal.committed; released++) {
      const { bytes } = parcels[released]
      this.parcelBytes -= bytes.length
      this.write(bytes, 0, bytes.length, true)
    }
    if (released === parcels.length) this.parcels = undefined
    else if (released > 0) parcels.splice(0, released)
  }

  private write(bytes: Buffer, start: number, end: number, lasting: boolean): void {
    const { counters, events } = this.broker
    counters.bytesSent += end - start
    this.bytesSent += end - start
    if (events.bytesSent.heard) events.bytesSent.emit(this.connection, bytes, start, end)
    this.connection.wire.write(bytes, start, end, lasting)
  }
}
