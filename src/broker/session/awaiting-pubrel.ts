import type { Backlog } from '../persistence/backlog/backlog.js'
import { COST, type MemoryAccount } from '../runtime/memory-budget.js'

const TABLE_SIZE = 64
const TABLE_BYTES = 8 * TABLE_SIZE + COST.typedArray

/** The ids of a client's QoS 2 messages that await PUBREL. A stored session's are saved, each as a slot. */
export class AwaitingPubrel {
  size = 0
  /**
   * Pairs of a packet id and its slot, indexed by the id's low bits. Ids are mostly sequential, so few collide and go
   * to `overflow`.
   */
  private table: Int32Array | undefined = undefined
  private overflow: Map<number, number> | undefined = undefined

  /** `owner` is 0 for a session that is not stored. */
  constructor(
    private readonly backlog: Backlog,
    private readonly owner: number,
    private readonly account: MemoryAccount,
  ) {}

  /** When memory is short, a client can still have a few at a time. */
  get hasRoom(): boolean {
    return this.size < TABLE_SIZE || this.account.room > 0
  }

  get ids(): number[] {
    const table = this.table?.filter((id, at) => at % 2 === 0 && id !== 0) ?? []
    return [...table, ...(this.overflow?.keys() ?? [])]
  }

  has(packetId: number): boolean {
    return this.table?.[indexOf(packetId)] === packetId || this.overflow?.has(packetId) === true
  }

  /** What `add` was given for a stored session. */
  checksumOf(packetId: number): number | undefined {
    const at = indexOf(packetId)
    const slot = this.table?.[at] === packetId ? this.table[at + 1] : this.overflow?.get(packetId)
    return slot ? this.backlog.slots.checksum(slot) : undefined
  }

  add(packetId: number, checksum?: number): void {
    let slot = 0
    if (this.owner !== 0) {
      slot = this.backlog.addMark()
      this.backlog.slots.address(slot, this.owner, 2, false, undefined)
      this.backlog.slots.markIncoming(slot, packetId, checksum)
    }
    this.restore(packetId, slot)
  }

  /** The id must not be there yet. */
  restore(packetId: number, slot: number): void {
    const at = indexOf(packetId)
    if (this.table === undefined) {
      this.table = new Int32Array(2 * TABLE_SIZE)
      this.account.bytes += TABLE_BYTES
    }
    this.size++
    if (this.table[at] !== 0) {
      this.overflow = (this.overflow ?? new Map()).set(packetId, slot)
      this.account.bytes += COST.mapEntry
    } else {
      this.table[at] = packetId
      this.table[at + 1] = slot
    }
  }

  delete(packetId: number): boolean {
    const { table, overflow } = this
    const at = indexOf(packetId)
    const inTable = table !== undefined && table[at] === packetId
    const slot = inTable ? table[at + 1] : overflow?.get(packetId)
    if (slot === undefined) return false
    if (inTable) table[at] = 0
    else if (overflow?.delete(packetId)) this.account.bytes -= COST.mapEntry
    if (--this.size === 0) this.overflow = undefined
    if (slot !== 0) this.backlog.free(slot)
    return true
  }

  clear(): void {
    for (const packetId of this.ids) this.delete(packetId)
    if (this.table !== undefined) this.account.bytes -= TABLE_BYTES
    this.table = undefined
  }
}

const indexOf = (packetId: number): number => 2 * (packetId & (TABLE_SIZE - 1))
