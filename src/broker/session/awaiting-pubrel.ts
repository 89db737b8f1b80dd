import type { Backlog } from '../persistence/backlog/backlog.js'
import { COST, type MemoryAccount } from '../runtime/memory-budget.js'

const PLACES = 64
const PLACES_BYTES = 8 * PLACES + COST.typedArray

/** The ids of a client's QoS 2 messages that await PUBREL. A stored session's are saved, each as a slot. */
export class AwaitingPubrel {
  size = 0
  /** Pairs of an id and its slot, placed by the id's low bits. Clients count their ids up, so few need `others`. */
  private placed: Int32Array | undefined = undefined
  private others: Map<number, number> | undefined = undefined

  /** `owner` is 0 for a session that is not stored. */
  constructor(
    private readonly backlog: Backlog,
    private readonly owner: number,
    private readonly account: MemoryAccount,
  ) {}

  /** When memory is short, a client can still have a few at a time. */
  get hasRoom(): boolean {
    return this.size < PLACES || this.account.room > 0
  }

  get ids(): number[] {
    const placed = this.placed?.filter((id, at) => at % 2 === 0 && id !== 0) ?? []
    return [...placed, ...(this.others?.keys() ?? [])]
  }

  has(packetId: number): boolean {
    return this.placed?.[placeOf(packetId)] === packetId || this.others?.has(packetId) === true
  }

  add(packetId: number): void {
    let slot = 0
    if (this.owner !== 0) {
      slot = this.backlog.addMark()
      this.backlog.slots.address(slot, this.owner, 2, false, undefined)
      this.backlog.slots.markIncoming(slot, packetId)
    }
    this.restore(packetId, slot)
  }

  /** The id must not be there yet. */
  restore(packetId: number, slot: number): void {
    const at = placeOf(packetId)
    if (this.placed === undefined) {
      this.placed = new Int32Array(2 * PLACES)
      this.account.bytes += PLACES_BYTES
    }
    this.size++
    if (this.placed[at] !== 0) {
      this.others = (this.others ?? new Map()).set(packetId, slot)
      this.account.bytes += COST.mapEntry
    } else {
      this.placed[at] = packetId
      this.placed[at + 1] = slot
    }
  }

  delete(packetId: number): boolean {
    const { placed, others } = this
    const at = placeOf(packetId)
    const isPlaced = placed !== undefined && placed[at] === packetId
    const slot = isPlaced ? placed[at + 1] : others?.get(packetId)
    if (slot === undefined) return false
    if (isPlaced) placed[at] = 0
    else if (others?.delete(packetId)) this.account.bytes -= COST.mapEntry
    if (--this.size === 0) this.others = undefined
    if (slot !== 0) this.backlog.free(slot)
    return true
  }

  clear(): void {
    for (const packetId of this.ids) this.delete(packetId)
    if (this.placed !== undefined) this.account.bytes -= PLACES_BYTES
    this.placed = undefined
  }
}

const placeOf = (packetId: number): number => 2 * (packetId & (PLACES - 1))
