import { COST, type MemoryAccount } from '../runtime/memory-budget.js'

const ID = 0
/** The type of packet expected from the client. */
const AWAITS = 1
const SLOT = 2
/** Rises with each first PUBLISH and each first PUBREL. Sending either again does not change it. */
const ORDER = 3
const SENT_AT = 4
const TOPIC_HASH = 5
/** The bytes kept in memory for the entry, or UNSENT while it waits to be sent again. */
const MEMORY_BYTES = 6
const UNSENT = -1
/** Set if the recorder wants to hear of the acknowledgement. */
const ACK_TAG = 7
const STRIDE = 8
const FIRST_CAPACITY = 16
const NO_ENTRIES = new Int32Array(0)
/** How many packet ids each range of `addInRange` has. */
export const RANGE_IDS = 1024

export interface InflightEntry {
  packetId: number
  awaits: number
  slot: number
  /** Milliseconds since it was sent. */
  age: number
  topicHash: number
}

/** A session's unacknowledged deliveries, in a table indexed by the low bits of the packet id. */
export class Inflight {
  /** Entries sent on this connection, which count against Receive Maximum. */
  sentCount = 0
  /** What is kept in memory for those entries. */
  memoryBytes = 0
  private count = 0
  private entries = NO_ENTRIES
  private mask = -1
  private lastId = 0
  private order = 0

  constructor(private readonly account: MemoryAccount) {}

  get size(): number {
    return this.count
  }

  /** How many more may be sent before the table has to grow again. It does not grow while memory is short. */
  get room(): number {
    const free = Math.max(this.mask + 1, FIRST_CAPACITY) - this.sentCount
    return free > 0 || this.account.room <= 0 ? free : this.mask + 1 || FIRST_CAPACITY
  }

  /** Frees the table if it is empty, or always with `force`. */
  release(force = false): void {
    if (this.count > 0 && !force) return
    this.replace(NO_ENTRIES)
    this.mask = -1
    this.count = this.sentCount = this.memoryBytes = 0
  }

  /** Takes a packet id that is not in use. [MQTT-2.2.1-4] `slot` is 0 if the message is not kept. */
  add(awaits: number, slot: number): number {
    if (this.count > this.mask) this.grow()
    let id = this.lastId
    do id = id === 0xffff ? 1 : id + 1
    while (this.entries[(id & this.mask) * STRIDE] !== 0)
    this.lastId = id
    this.put(id, awaits, slot)
    return id
  }

  /** `add`, with an id from that range as long as it has room. */
  addInRange(awaits: number, slot: number, range: number): number {
    if (this.count >= RANGE_IDS) return this.add(awaits, slot)
    if (this.count > this.mask) this.grow()
    do this.lastId = 1 + range * RANGE_IDS + (this.lastId % RANGE_IDS)
    while (this.entries[(this.lastId & this.mask) * STRIDE] !== 0)
    this.put(this.lastId, awaits, slot)
    return this.lastId
  }

  /** An entry from before a restart. */
  restore(packetId: number, awaits: number, slot: number): void {
    while (this.count > this.mask || this.entries[(packetId & this.mask) * STRIDE] !== 0) this.grow()
    this.lastId = packetId
    this.put(packetId, awaits, slot)
  }

  markSent(packetId: number, now: number, topicHash: number, memoryBytes: number): void {
    const { entries } = this
    const at = (packetId & this.mask) * STRIDE
    entries[at + SENT_AT] = now
    entries[at + TOPIC_HASH] = topicHash
    entries[at + MEMORY_BYTES] = memoryBytes
    this.memoryBytes += memoryBytes
    this.sentCount++
  }

  markUnsent(packetId: number): void {
    const at = (packetId & this.mask) * STRIDE
    if (this.entries[at + MEMORY_BYTES] === UNSENT) return
    this.sentCount--
    this.memoryBytes -= this.entries[at + MEMORY_BYTES]
    this.entries[at + MEMORY_BYTES] = UNSENT
  }

  /** 0 if the id is not in use. */
  awaits(packetId: number): number {
    const at = (packetId & this.mask) * STRIDE
    return this.count > 0 && this.entries[at + ID] === packetId ? this.entries[at + AWAITS] : 0
  }

  slot(packetId: number): number {
    return this.entries[(packetId & this.mask) * STRIDE + SLOT]
  }

  topicHash(packetId: number): number {
    return this.entries[(packetId & this.mask) * STRIDE + TOPIC_HASH]
  }

  ackTag(packetId: number): number {
    return this.entries[(packetId & this.mask) * STRIDE + ACK_TAG]
  }

  setAckTag(packetId: number, tag: number): void {
    this.entries[(packetId & this.mask) * STRIDE + ACK_TAG] = tag
  }

  /** Sets the packet type that the entry awaits next, and makes it the last in send order. */
  await(packetId: number, awaits: number): void {
    const at = (packetId & this.mask) * STRIDE
    this.order = (this.order + 1) | 0
    this.entries[at + AWAITS] = awaits
    this.entries[at + ORDER] = this.order
  }

  /** Negative if the first id's packet was first sent before the other's. The counter wraps, so only differences count. */
  compare(one: number, other: number): number {
    const { entries, mask } = this
    return (entries[(one & mask) * STRIDE + ORDER] - entries[(other & mask) * STRIDE + ORDER]) | 0
  }

  remove(packetId: number): void {
    this.markUnsent(packetId)
    this.entries[(packetId & this.mask) * STRIDE + ID] = 0
    this.count--
  }

  /** What is in flight, in the order it was first sent. */
  list(now: number): InflightEntry[] {
    const { entries } = this
    const places: number[] = []
    for (let at = 0; places.length < this.sentCount; at += STRIDE) {
      if (entries[at + ID] !== 0 && entries[at + MEMORY_BYTES] !== UNSENT) places.push(at)
    }
    places.sort((one, other) => this.compare(entries[one + ID], entries[other + ID]))
    return places.map((at) => ({
      packetId: entries[at + ID],
      awaits: entries[at + AWAITS],
      slot: entries[at + SLOT],
      age: (now - entries[at + SENT_AT]) >>> 0,
      topicHash: entries[at + TOPIC_HASH],
    }))
  }

  private put(packetId: number, awaits: number, slot: number): void {
    const at = (packetId & this.mask) * STRIDE
    this.entries[at + ID] = packetId
    this.entries[at + SLOT] = slot
    this.entries[at + ACK_TAG] = 0
    this.entries[at + MEMORY_BYTES] = UNSENT
    this.await(packetId, awaits)
    this.count++
  }

  private replace(entries: Int32Array<ArrayBuffer>): void {
    const cost = ({ byteLength }: Int32Array): number => byteLength && byteLength + COST.typedArray
    this.account.bytes += cost(entries) - cost(this.entries)
    this.entries = entries
  }

  private grow(): void {
    const old = this.entries
    this.mask = Math.max(2 * this.mask + 1, FIRST_CAPACITY - 1)
    this.replace(new Int32Array((this.mask + 1) * STRIDE))
    for (let at = 0; at < old.length; at += STRIDE) {
      if (old[at + ID] !== 0) this.entries.set(old.subarray(at, at + STRIDE), (old[at + ID] & this.mask) * STRIDE)
    }
  }
}
