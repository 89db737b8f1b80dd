import type { Backlog } from './backlog/backlog.js'

/** The ids of a client's QoS 2 messages that await PUBREL. A stored session's are saved, each as a slot. */
export class Unreleased {
  private slots: Map<number, number> | undefined = undefined

  /** `owner` is 0 for a session that is not stored. */
  constructor(
    private readonly backlog: Backlog,
    private readonly owner: number,
  ) {}

  get size(): number {
    return this.slots?.size ?? 0
  }

  get ids(): number[] {
    return [...(this.slots?.keys() ?? [])]
  }

  has(packetId: number): boolean {
    return this.slots?.has(packetId) === true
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

  restore(packetId: number, slot: number): void {
    this.slots ??= new Map()
    this.slots.set(packetId, slot)
  }

  delete(packetId: number): boolean {
    const slot = this.owner === 0 ? undefined : this.slots?.get(packetId)
    if (slot !== undefined) this.backlog.free(slot)
    return this.slots?.delete(packetId) === true
  }

  clear(): void {
    for (const packetId of this.ids) this.delete(packetId)
  }
}
