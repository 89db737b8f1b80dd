import { copyBytes } from '../../../mqtt/bytes.js'
import type { DeliveryOptions } from '../../model/subscription-options.js'
import type { Write } from '../../ports/store.js'
import type { OptionsTable } from './options-table.js'
import { Chain, SAVED_CELLS, type Slots } from './slots.js'

/** A row's key is its segment's id times this, plus the number of its chunk or ledger. */
export const KEYS_PER_SEGMENT = 2 ** 20
export const LEDGER_ENTRY_BYTES = 4 * (SAVED_CELLS + 1)
export const LEDGER_SLOTS = 256

/** Records which sessions still need which records of a segment. Kept small, because it is saved whole when a slot changes. */
export class Ledger extends Chain {
  changed = false
  onDisk = false

  constructor(
    slots: Slots,
    readonly segment: Segment,
    readonly page: number,
  ) {
    super(slots, 'ledger')
  }
}

/** A sequence of records, in memory or on disk. Its body only grows, by a chunk with each commit, until it is compacted. */
export class Segment {
  /** Undefined while the body is only on disk. */
  bytes: Buffer | undefined = undefined
  size = 0
  /** The number of slots in all its ledgers. */
  live = 0
  ledgers: Ledger[] = []
  /** The ledger that new slots go to. */
  lastLedger: Ledger | undefined = undefined
  nextPage = 1
  changed = false
  onDisk = false
  /** Some of its body is not in the store. */
  lost = false
  /** Whether `Regrouper` has already tried to sort it by session. */
  regrouped = false
  /** The last commit that may be reading `bytes`. */
  savedIn = 0
  /** The last record, which the next recipient of the same message shares. */
  lastId = -1
  lastOffset = 0
  private savedSize = 0
  private chunks = 0
  private compacted = false

  constructor(
    private readonly slots: Slots,
    readonly id: number,
    readonly stored: boolean,
  ) {}

  get firstKey(): number {
    return this.id * KEYS_PER_SEGMENT
  }

  /** The bytes of the records that some slot still stands for. */
  liveBytes(): number {
    let total = 0
    let previous = -1
    for (const slot of this.records()) {
      if (this.slots.offset(slot) !== previous) total += this.slots.size(slot)
      previous = this.slots.offset(slot)
    }
    return total
  }

  /** Keeps only the live records of the body, which must be in memory. */
  compact(body: Buffer): void {
    const { slots } = this
    const kept = Buffer.allocUnsafeSlow(this.liveBytes())
    let previous = -1
    let start = 0
    this.size = 0
    for (const slot of this.records()) {
      if (slots.offset(slot) !== previous) {
        previous = slots.offset(slot)
        start = this.size
        this.size = copyBytes(body, previous, previous + slots.size(slot), kept, start)
      }
      slots.moveRecord(slot, start)
    }
    this.replaceBody(kept)
  }

  /** Replaces the body and the slots that point into it. Its old slots must all be given to some segment in the same turn. */
  refill(body: Buffer, taken: number[]): void {
    for (const ledger of this.ledgers) ledger.clear()
    for (const [index, slot] of taken.entries()) {
      const ledger = this.ledgers[Math.floor(index / LEDGER_SLOTS)] ?? this.addLedger()
      this.slots.moveToLedger(slot, ledger)
      ledger.push(slot)
    }
    this.live = taken.length
    this.size = body.length
    this.replaceBody(body)
  }

  addLedger(page = this.nextPage): Ledger {
    const ledger = new Ledger(this.slots, this, page)
    this.nextPage = page + 1
    this.ledgers.push(ledger)
    return ledger
  }

  /** Adds the writes that bring the disk up to date. */
  save(writes: Write[]): void {
    const { firstKey } = this
    this.changed = false
    if (this.live === 0 || this.compacted) {
      while (this.chunks > 0) writes.push({ table: 'bodies', key: firstKey + --this.chunks })
      this.savedSize = 0
    }
    if (this.live === 0) {
      if (this.onDisk) writes.push({ table: 'ledgers', key: firstKey })
    } else if (this.size > this.savedSize || this.compacted || !this.onDisk) {
      const chunk = this.bytes?.subarray(this.savedSize, this.size)
      if (chunk?.length) writes.push({ table: 'bodies', key: firstKey + this.chunks++, value: chunk })
      writes.push({ table: 'ledgers', key: firstKey, value: this.encodeHeader() })
      this.savedSize = this.size
      this.onDisk = true
      this.compacted = false
    }
    for (const ledger of this.ledgers) if (ledger.changed) this.saveLedger(ledger, writes)
  }

  restoreHeader(row: Buffer): void {
    this.savedSize = this.size = row.readUInt32LE(0)
    this.chunks = row.readUInt32LE(4)
    this.onDisk = true
  }

  restoreLedger(page: number, row: Buffer, table: OptionsTable): Ledger {
    const ledger = this.addLedger(page)
    const view = new DataView(row.buffer, row.byteOffset, row.length)
    const optionsAt = 4 + row.readUInt32LE(0) * LEDGER_ENTRY_BYTES
    const saved: DeliveryOptions[] = optionsAt < row.length ? JSON.parse(row.toString('utf8', optionsAt)) : []
    const optionsBySlot = saved.map((options) => table.intern(options))
    for (let at = 4; at < optionsAt; at += LEDGER_ENTRY_BYTES) {
      const options = view.getInt32(at, true)
      const slot = this.slots.allocate(ledger, options === 0 ? undefined : optionsBySlot[options - 1], undefined)
      this.slots.restore(slot, view, at + 4)
      ledger.push(slot)
    }
    ledger.onDisk = true
    this.live += ledger.length
    return ledger
  }

  private replaceBody(body: Buffer): void {
    for (const ledger of this.ledgers) ledger.changed = true
    this.bytes = body
    this.compacted = true
  }

  private *records(): Generator<number> {
    for (const ledger of this.ledgers) for (const slot of ledger) if (this.slots.size(slot) > 0) yield slot
  }

  private encodeHeader(): Buffer {
    const row = Buffer.allocUnsafe(8)
    row.writeUInt32LE(this.size, 0)
    row.writeUInt32LE(this.chunks, 4)
    return row
  }

  private saveLedger(ledger: Ledger, writes: Write[]): void {
    const value = ledger.length > 0 ? this.encodeLedger(ledger) : undefined
    if (value !== undefined || ledger.onDisk) writes.push({ table: 'ledgers', key: this.firstKey + ledger.page, value })
    ledger.onDisk = value !== undefined
    ledger.changed = false
  }

  private encodeLedger(ledger: Ledger): Buffer {
    const row = Buffer.allocUnsafe(4 + ledger.length * LEDGER_ENTRY_BYTES)
    const view = new DataView(row.buffer, row.byteOffset, row.length)
    const optionsBySlot = new Map<DeliveryOptions, number>()
    view.setUint32(0, ledger.length, true)
    for (let slot = ledger.first, at = 4; slot !== 0; slot = ledger.after(slot), at += LEDGER_ENTRY_BYTES) {
      const options = this.slots.options(slot)
      if (options !== undefined && !optionsBySlot.has(options)) optionsBySlot.set(options, optionsBySlot.size + 1)
      view.setInt32(at, options === undefined ? 0 : (optionsBySlot.get(options) as number), true)
      this.slots.save(slot, view, at + 4)
    }
    return optionsBySlot.size === 0 ? row : Buffer.concat([row, Buffer.from(JSON.stringify([...optionsBySlot.keys()]))])
  }
}
