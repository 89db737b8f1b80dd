import type { QoS } from '../../../mqtt/packet.js'
import type { DeliveryOptions } from '../../model/subscription-options.js'
import type { CommitBatch } from '../deferred-commit.js'
import type { OptionsTable } from './options-table.js'
import type { Ledger } from './segment.js'

// A slot's cells. The first four link it into two chains; the rest are what a ledger saves.
const QUEUE_LINKS = 0
const LEDGER_LINKS = 2
const OWNER = 4
const OFFSET = 5
const SIZE = 6
const FLAGS = 7
const ADDED = 8
const EXPIRES = 9
const STRIDE = 10
export const SAVED_CELLS = STRIDE - OWNER
/** A slot's memory: its cells outside the heap, and its entries in three arrays, which grow by half at a time. */
export const SLOT_CELL_BYTES = 4 * STRIDE
export const SLOT_HEAP_BYTES = 32

const PACKET_ID = 0xffff
const QOS_SHIFT = 16
const RETAIN = 1 << 18
const RELEASED = 1 << 19
const INCOMING = 1 << 20
const QUEUED = 1 << 21
const PRIORITY_SHIFT = 22

/** Times are whole seconds from the start of 2020, which 32 bits hold for 68 years either way. */
const EPOCH = Date.UTC(2020, 0)
const NEVER = 0x7fffffff
const FIRST_CAPACITY = 1024

/**
 * One slot for each message pending for a session, in typed arrays, so that millions need no objects.
 * A slot is a number above 0.
 */
export class Slots {
  cells = new Int32Array(FIRST_CAPACITY * STRIDE)
  count = 0
  private ledgers: (Ledger | undefined)[] = [undefined]
  private optionsBySlot: (DeliveryOptions | undefined)[] = [undefined]
  private batches: (CommitBatch | undefined)[] = [undefined]
  private firstFree = 0

  constructor(private readonly optionsTables: { stored: OptionsTable; inMemory: OptionsTable }) {}

  allocate(ledger: Ledger | undefined, options: DeliveryOptions | undefined, batch: CommitBatch | undefined): number {
    const slot = this.firstFree === 0 ? this.ledgers.length : this.firstFree
    if ((slot + 1) * STRIDE > this.cells.length) {
      const grown = new Int32Array(2 * this.cells.length)
      grown.set(this.cells)
      this.cells = grown
    }
    if (this.firstFree !== 0) this.firstFree = this.cells[slot * STRIDE]
    else this.optionsBySlot[slot] = undefined
    this.ledgers[slot] = ledger
    if (options !== undefined) this.setOptions(slot, options)
    this.batches[slot] = batch
    this.cells[slot * STRIDE + FLAGS] = this.cells[slot * STRIDE + SIZE] = 0
    this.cells[slot * STRIDE + EXPIRES] = NEVER
    this.count++
    return slot
  }

  free(slot: number): void {
    if (this.optionsBySlot[slot] !== undefined) this.setOptions(slot, undefined)
    this.ledgers[slot] = this.batches[slot] = undefined
    this.cells[slot * STRIDE] = this.firstFree
    this.firstFree = slot
    this.count--
  }

  /** Frees the memory left from a past peak, if no slot is in use. */
  shrink(): void {
    if (this.count > 0 || this.ledgers.length < 64 * FIRST_CAPACITY) return
    this.cells = new Int32Array(FIRST_CAPACITY * STRIDE)
    this.ledgers = [undefined]
    this.optionsBySlot = [undefined]
    this.batches = [undefined]
    this.firstFree = 0
  }

  /** Sets the record that the slot stands for. Times are on the wall clock, in ms. */
  point(slot: number, offset: number, size: number, addedAt: number, expiresAt: number): void {
    const at = slot * STRIDE
    this.cells[at + OFFSET] = offset
    this.cells[at + SIZE] = size
    this.cells[at + ADDED] = (addedAt - EPOCH) / 1000
    if (expiresAt !== Number.POSITIVE_INFINITY)
      this.cells[at + EXPIRES] = Math.min(Math.ceil((expiresAt - EPOCH) / 1000), NEVER)
  }

  /** Sets the recipient and how to deliver. Clears any packet id. */
  address(slot: number, owner: number, qos: QoS, retain: boolean, options: DeliveryOptions | undefined): void {
    this.cells[slot * STRIDE + OWNER] = owner
    this.cells[slot * STRIDE + FLAGS] = (qos << QOS_SHIFT) | (retain ? RETAIN : 0)
    if (options !== this.optionsBySlot[slot]) this.setOptions(slot, options)
  }

  /** Undefined for a placeholder in a queue, such as that of a retained replay. */
  ledger(slot: number): Ledger | undefined {
    return this.ledgers[slot]
  }
  options(slot: number): DeliveryOptions | undefined {
    return this.optionsBySlot[slot]
  }
  /** Set only for a stored slot that was made since the broker started. */
  batch(slot: number): CommitBatch | undefined {
    return this.batches[slot]
  }
  owner(slot: number): number {
    return this.cells[slot * STRIDE + OWNER]
  }
  offset(slot: number): number {
    return this.cells[slot * STRIDE + OFFSET]
  }
  size(slot: number): number {
    return this.cells[slot * STRIDE + SIZE]
  }
  addedAt(slot: number): number {
    return EPOCH + 1000 * this.cells[slot * STRIDE + ADDED]
  }
  expiresAt(slot: number): number {
    const seconds = this.cells[slot * STRIDE + EXPIRES]
    return seconds === NEVER ? Number.POSITIVE_INFINITY : EPOCH + 1000 * seconds
  }
  /** 0 until it has been sent. */
  packetId(slot: number): number {
    return this.flags(slot) & PACKET_ID
  }
  qos(slot: number): QoS {
    return ((this.flags(slot) >> QOS_SHIFT) & 3) as QoS
  }
  retain(slot: number): boolean {
    return (this.flags(slot) & RETAIN) !== 0
  }
  /** An outgoing QoS 2 message whose PUBREC has come. */
  released(slot: number): boolean {
    return (this.flags(slot) & RELEASED) !== 0
  }
  /** Not a delivery, but the id of a QoS 2 message from the client, until its PUBREL. */
  incoming(slot: number): boolean {
    return (this.flags(slot) & INCOMING) !== 0
  }
  /** Of the message that an incoming id stands for, if known. Such a slot never expires, so it uses that cell. */
  checksum(slot: number): number | undefined {
    const checksum = this.cells[slot * STRIDE + EXPIRES]
    return checksum === NEVER ? undefined : checksum
  }
  queued(slot: number): boolean {
    return (this.flags(slot) & QUEUED) !== 0
  }
  priority(slot: number): number {
    return this.flags(slot) >> PRIORITY_SHIFT
  }

  moveToLedger(slot: number, ledger: Ledger): void {
    this.ledgers[slot] = ledger
  }
  moveRecord(slot: number, offset: number): void {
    this.cells[slot * STRIDE + OFFSET] = offset
  }
  markSent(slot: number, packetId: number): void {
    this.cells[slot * STRIDE + FLAGS] |= packetId
  }
  markReleased(slot: number): void {
    this.cells[slot * STRIDE + FLAGS] |= RELEASED
  }
  markIncoming(slot: number, packetId: number, checksum = NEVER): void {
    this.cells[slot * STRIDE + EXPIRES] = checksum
    this.cells[slot * STRIDE + FLAGS] |= INCOMING | packetId
  }
  markPriority(slot: number, priority: number): void {
    this.cells[slot * STRIDE + FLAGS] |= priority << PRIORITY_SHIFT
  }
  markQueued(slot: number, queued: boolean): void {
    this.cells[slot * STRIDE + FLAGS] = (this.flags(slot) & ~QUEUED) | (queued ? QUEUED : 0)
  }

  save(slot: number, row: DataView, at: number): void {
    for (let cell = 0; cell < SAVED_CELLS; cell++)
      row.setInt32(at + 4 * cell, this.cells[slot * STRIDE + OWNER + cell], true)
  }

  restore(slot: number, row: DataView, at: number): void {
    for (let cell = 0; cell < SAVED_CELLS; cell++)
      this.cells[slot * STRIDE + OWNER + cell] = row.getInt32(at + 4 * cell, true)
    this.markQueued(slot, false)
  }

  private setOptions(slot: number, options: DeliveryOptions | undefined): void {
    const table = this.ledgers[slot]?.segment.stored ? this.optionsTables.stored : this.optionsTables.inMemory
    const old = this.optionsBySlot[slot]
    if (old !== undefined) table.release(old)
    if (options !== undefined) table.hold(options)
    this.optionsBySlot[slot] = options
  }

  private flags(slot: number): number {
    return this.cells[slot * STRIDE + FLAGS]
  }
}

/** A doubly linked list of slots. A slot can be in one queue's chain and one ledger's. */
export class Chain {
  first = 0
  length = 0
  private last = 0
  private readonly links: number

  constructor(
    private readonly slots: Slots,
    of: 'queue' | 'ledger',
  ) {
    this.links = of === 'queue' ? QUEUE_LINKS : LEDGER_LINKS
  }

  /** 0 at the end. */
  after(slot: number): number {
    return this.slots.cells[slot * STRIDE + this.links + 1]
  }

  clear(): void {
    this.first = this.last = this.length = 0
  }

  push(slot: number): void {
    this.link(this.last, slot, 0)
  }

  unshift(slot: number): void {
    this.link(0, slot, this.first)
  }

  remove(slot: number): void {
    const { cells } = this.slots
    const { links } = this
    const before = cells[slot * STRIDE + links]
    const after = cells[slot * STRIDE + links + 1]
    if (before === 0) this.first = after
    else cells[before * STRIDE + links + 1] = after
    if (after === 0) this.last = before
    else cells[after * STRIDE + links] = before
    this.length--
  }

  /** The slot just yielded may be removed. */
  *[Symbol.iterator](): Generator<number> {
    for (let slot = this.first, next = 0; slot !== 0; slot = next) {
      next = this.after(slot)
      yield slot
    }
  }

  private link(before: number, slot: number, after: number): void {
    const { cells } = this.slots
    const { links } = this
    cells[slot * STRIDE + links] = before
    cells[slot * STRIDE + links + 1] = after
    if (before === 0) this.first = slot
    else cells[before * STRIDE + links + 1] = slot
    if (after === 0) this.last = slot
    else cells[after * STRIDE + links] = slot
    this.length++
  }
}
