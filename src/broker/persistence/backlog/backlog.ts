import type { Message } from '../../model/message.js'
import { readRecord, recordSize, writeRecord } from '../../model/record.js'
import type { Write } from '../../ports/store.js'
import { COST, type MemoryAccount, type MemoryBudget } from '../../runtime/memory-budget.js'
import type { Contributor } from '../journal.js'
import { Bodies, type BodiesContext, SEGMENT_BYTES } from './bodies.js'
import { OptionsTable } from './options-table.js'
import { MAX_REWRITTEN_BYTES, Regrouper } from './regroup.js'
import { KEYS_PER_SEGMENT, LEDGER_ENTRY_BYTES, LEDGER_SLOTS, type Ledger, Segment } from './segment.js'
import { SLOT_CELL_BYTES, SLOT_HEAP_BYTES, Slots } from './slots.js'

const SEGMENT_LEDGERS = 64
/** Each commit writes a changed ledger whole, so one that grows by a few slots a commit is closed early. */
const SAVED_LEDGER_SLOTS = 64
/** What a slot costs in memory. */
export const SLOT_BYTES = SLOT_CELL_BYTES + SLOT_HEAP_BYTES
/** Past this, the store may have no room for a segment's old and new body at once. */
const MAX_FULLNESS_FOR_REWRITE = 0.9
/** A segment is considered for compaction this long after it loses a slot. By then most segments are empty and gone. */
const COMPACTION_DELAY_MS = 2000
const COMPACTIONS_PER_TICK = 256

export interface BacklogContext extends BodiesContext {
  readonly memory: MemoryBudget
  readonly quota: { readonly storeFailure: string | undefined; readonly diskFullness: number }
}

/**
 * The log of all messages that are pending for sessions. A message is written once, and each recipient holds a slot.
 * Stored segments go to disk with each commit. In-memory segments, for clean sessions and QoS 0, never do.
 */
export class Backlog implements Contributor {
  readonly slots: Slots
  readonly bodies: Bodies
  readonly regrouper = new Regrouper(this)
  storedBytes = 0
  memoryBytes = 0
  /** The oldest first. */
  readonly storedSegments = new Set<Segment>()
  private openStored: Segment | undefined = undefined
  private openInMemory: Segment | undefined = undefined
  private readonly changed = new Set<Segment>()
  /** Segments that lost a slot, and when. */
  private readonly compactionCandidates = new Map<Segment, number>()
  private lastCandidate: Segment | undefined = undefined
  private nextId = 1
  private readonly account: MemoryAccount
  private readonly storedOptions = new OptionsTable((bytes) => {
    this.account.bytes += bytes
  })
  private readonly inMemoryOptions = new OptionsTable((bytes) => {
    this.memoryBytes += bytes
  })

  constructor(private readonly context: BacklogContext) {
    this.account = context.memory.backlog
    this.slots = new Slots({ stored: this.storedOptions, inMemory: this.inMemoryOptions })
    this.bodies = new Bodies(context)
  }

  /** Returns a new slot for the message. The caller then sets its recipient with `slots.address`. */
  add(message: Message, stored: boolean): number {
    const size = recordSize(message)
    let segment = stored ? this.openStored : this.openInMemory
    if (segment?.lastId !== message.id) {
      segment = this.segmentWithRoom(stored, size)
      segment.bytes ??= this.bodies.allocate(size)
      writeRecord(message, segment.bytes, segment.size)
      segment.lastId = message.id
      segment.lastOffset = segment.size
      segment.size += size
      this.count(segment, size)
      if (stored) this.context.journal.pendingBytes += size
    }
    const slot = this.takeSlot(segment)
    this.slots.point(slot, segment.lastOffset, size, this.context.turn.wall, message.expiresAt)
    return slot
  }

  /** A stored slot that stands for no message. */
  addMark(): number {
    return this.takeSlot(this.segmentWithRoom(true, 0))
  }

  free(slot: number): void {
    const ledger = this.slots.ledger(slot)
    if (ledger === undefined) return this.slots.free(slot)
    const { segment } = ledger
    if (segment.stored) this.context.journal.deferredCommit.settle(this.slots.batch(slot))
    ledger.remove(slot)
    this.slots.free(slot)
    this.touchLedger(ledger)
    this.countSlots(segment, -1)
    if (--segment.live === 0 && !segment.onDisk) this.discard(segment)
    else if (segment !== this.lastCandidate) this.markForCompaction(segment)
  }

  /** Call after changing a slot, so that the change is saved. */
  touch(slot: number): void {
    this.touchLedger(this.slots.ledger(slot) as Ledger)
  }

  isStored(slot: number): boolean {
    return this.slots.ledger(slot)?.segment.stored === true
  }

  /** Whether the slot's record is gone for good, as in a salvaged store. */
  isLost(slot: number): boolean {
    return this.slots.ledger(slot)?.segment.lost === true
  }

  /** Makes `message` a view of the slot's record, if that is in memory. The view is valid until the slot is freed. */
  read(slot: number, message: Message): Message | undefined {
    const bytes = this.slots.ledger(slot)?.segment.bytes
    return bytes === undefined ? undefined : readRecord(bytes, this.slots.offset(slot), message)
  }

  /** Resolves once the slot's record has been read from the store. It may be evicted again by the next turn. */
  load(slot: number): Promise<void> {
    return new Promise((resolve) => this.bodies.load((this.slots.ledger(slot) as Ledger).segment, resolve))
  }

  collect(writes: Write[]): void {
    for (const segment of this.changed) {
      segment.save(writes)
      segment.savedIn = this.context.journal.started
      if (segment.live === 0) this.discard(segment)
    }
    this.changed.clear()
  }

  /** Reclaims the space of delivered records that share a segment with a few pending ones, and retries failed reads. */
  tick(): void {
    let left = COMPACTIONS_PER_TICK
    let rewrites = this.rewritesAllowed
    this.lastCandidate = undefined
    for (const [segment, since] of this.compactionCandidates) {
      if (this.context.turn.now - since < COMPACTION_DELAY_MS || left === 0) break
      if (segment.stored && rewrites-- <= 0) continue
      left--
      this.compactionCandidates.delete(segment)
      this.compact(segment)
    }
    if (this.bodies.failure !== undefined) this.regrouper.finish()
    this.bodies.retry()
    this.slots.shrink()
  }

  mayRewrite(segment: Segment): boolean {
    const { quota, store } = this.context
    if (segment === this.openStored || quota.diskFullness >= MAX_FULLNESS_FOR_REWRITE) return false
    return (quota.storeFailure ?? store.shortageAfter?.(MAX_REWRITTEN_BYTES)) === undefined
  }

  refill(segment: Segment, body: Buffer, slots: number[]): void {
    const { size, ledgers } = segment
    const { length } = ledgers
    segment.refill(body, slots)
    this.storedBytes += segment.size - size
    this.account.bytes += COST.ledger * (ledgers.length - length)
    this.touchSegment(segment)
    this.bodies.cache(segment)
  }

  afterCommit(then: () => void): void {
    this.context.journal.saved().then(then, then)
  }

  /** Reads the ledgers, but no bodies. Slots come in the order they were made. */
  async restore(found: (slot: number) => void, checkMemory: () => Promise<void>): Promise<void> {
    let segment: Segment | undefined
    for await (const rows of this.context.store.read('ledgers')) {
      await checkMemory()
      for (const { key, value } of rows) {
        const page = key % KEYS_PER_SEGMENT
        if (page === 0) {
          segment = new Segment(this.slots, key / KEYS_PER_SEGMENT, true)
          segment.restoreHeader(value)
          this.addStored(segment)
          this.storedBytes += segment.size
          this.nextId = segment.id + 1
          this.markForCompaction(segment)
        } else if (segment?.firstKey === key - page) {
          const ledger = segment.restoreLedger(page, value, this.storedOptions)
          this.account.bytes += COST.ledger
          this.countSlots(segment, ledger.length)
          for (let slot = ledger.first; slot !== 0; slot = ledger.after(slot)) found(slot)
        } else {
          this.context.journal.remove('ledgers', key)
          this.nextId = (key - page) / KEYS_PER_SEGMENT + 1
          await this.discardHeadless(key - page, key - page + KEYS_PER_SEGMENT)
        }
      }
    }
    this.storedOptions.endRestore()
    await this.discardHeadless(this.nextId * KEYS_PER_SEGMENT, undefined)
    for (const each of this.storedSegments) if (each.live === 0) this.touchSegment(each)
  }

  /** A salvaged store may have lost a segment's header, and without it the rest cannot be read. */
  private async discardHeadless(key: number, until: number | undefined): Promise<void> {
    const { journal, store } = this.context
    for await (const rows of store.read('bodies', key, until)) {
      for (const row of rows) {
        journal.remove('bodies', row.key)
        this.nextId = Math.floor(row.key / KEYS_PER_SEGMENT) + 1
      }
    }
  }

  private segmentWithRoom(stored: boolean, size: number): Segment {
    const open = stored ? this.openStored : this.openInMemory
    if (open !== undefined && open.size + size <= SEGMENT_BYTES && open.nextPage <= SEGMENT_LEDGERS) return open
    const segment = new Segment(this.slots, stored ? this.nextId++ : 0, stored)
    if (stored) {
      this.openStored = segment
      this.addStored(segment)
      if (open !== undefined) this.bodies.cache(open)
    } else this.openInMemory = segment
    if (open !== undefined) this.markForCompaction(open)
    return segment
  }

  private takeSlot(segment: Segment): number {
    let ledger = segment.lastLedger
    if (ledger === undefined || ledger.length >= (ledger.onDisk ? SAVED_LEDGER_SLOTS : LEDGER_SLOTS)) {
      ledger = segment.addLedger()
      if (segment.stored) this.account.bytes += COST.ledger
      segment.lastLedger = ledger
    }
    const slot = this.slots.allocate(
      ledger,
      undefined,
      segment.stored ? this.context.journal.deferredCommit.addPending() : undefined,
    )
    ledger.push(slot)
    segment.live++
    if (segment.stored) this.context.journal.pendingBytes += LEDGER_ENTRY_BYTES
    this.touchLedger(ledger)
    this.countSlots(segment, 1)
    return slot
  }

  private touchLedger(ledger: Ledger): void {
    ledger.changed = true
    this.touchSegment(ledger.segment)
  }

  private touchSegment(segment: Segment): void {
    if (segment.changed || !segment.stored) return
    segment.changed = true
    this.changed.add(segment)
  }

  private count(segment: Segment, bytes: number): void {
    if (segment.stored) this.storedBytes += bytes
    else this.memoryBytes += bytes
  }

  private countSlots(segment: Segment, change: number): void {
    if (segment.stored) {
      this.storedBytes += change * LEDGER_ENTRY_BYTES
      this.account.bytes += change * SLOT_BYTES
    } else this.memoryBytes += change * SLOT_BYTES
  }

  private addStored(segment: Segment): void {
    this.storedSegments.add(segment)
    this.account.bytes += COST.segment
  }

  private markForCompaction(segment: Segment): void {
    this.lastCandidate = segment
    if (!this.compactionCandidates.has(segment)) this.compactionCandidates.set(segment, this.context.turn.now)
  }

  private discard(segment: Segment): void {
    if (segment === this.openStored) this.openStored = undefined
    if (segment === this.openInMemory) this.openInMemory = undefined
    // Reuse the id: light traffic ends a segment with each message, which in time would use up the keys.
    if (segment.stored && segment.id === this.nextId - 1) this.nextId--
    this.count(segment, -segment.size)
    this.changed.delete(segment)
    if (this.storedSegments.delete(segment)) this.account.bytes -= COST.segment + COST.ledger * segment.ledgers.length
    this.compactionCandidates.delete(segment)
    this.bodies.release(segment)
  }

  /** A rewrite needs space before it frees any, and one that did not fit would block the commits of a drain. */
  private get rewritesAllowed(): number {
    const { journal, store } = this.context
    if (journal.failure !== undefined) return 0
    const bytes = store.compactionBytes ?? (store.shortage === undefined ? Number.POSITIVE_INFINITY : 0)
    return Math.floor(bytes / SEGMENT_BYTES)
  }

  private compact(segment: Segment): void {
    const { bytes, size } = segment
    if (segment.live === 0 || segment.lost || segment === this.openStored || segment === this.openInMemory) return
    if (2 * segment.liveBytes() >= size) return
    if (bytes === undefined) return this.bodies.load(segment, () => this.compact(segment))
    segment.compact(bytes)
    this.count(segment, segment.size - size)
    this.touchSegment(segment)
    if (!segment.stored) return
    this.bodies.cache(segment)
    this.context.journal.need()
  }
}
