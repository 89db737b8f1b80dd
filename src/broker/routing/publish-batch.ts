import { publishHeader, type QoS } from '../../mqtt/packet.js'
import { MAX_PACKETS, PacketRange } from '../connection/packet-range.js'
import { MAX_GROWTH_BYTES, type PacketWriter } from '../connection/packet-writer.js'
import type { Message } from '../model/message.js'
import { type Arena, LARGE_PACKET_BYTES } from '../runtime/arena.js'
import type { FilterSubscribers } from '../subscription/filter-subscribers.js'
import type { Delivery, Plan } from './plan.js'

/**
 * Consecutive messages of one read that share a plan. Most recipients (`batched`) get them all at once, as one range
 * of the arena. The others (`singles`) get each message from the router.
 * Batched recipients get nothing until the range is full or the batch ends, so end it before doing anything else.
 */
export class PublishBatch {
  readonly singles: Delivery[] = []
  singleCount = 0
  /** Whether the router has to see each message. If not, the recorder is given them all at once. */
  oneByOne = false
  /** Whether the router has recorded any of the waiting messages. */
  recorded = false
  private readonly batched: Delivery[] = []
  private batchedCount = 0
  /** The first byte of its packets, or 0 while there is no plan to share. */
  private header = 0
  private matches: readonly FilterSubscribers[] | undefined = undefined
  /** The packets not yet sent to the batched recipients: as received, and in each QoS and version that one of them needs. */
  private readonly packets = new PacketRange()
  private readonly reencoded = Array.from({ length: 6 }, () => new PacketRange())
  /** The limits of the batched recipient with the least room. */
  private maxCount = 0
  private maxBytes = 0
  private maxSize = 0
  /** The id of the first of `packets`. The others follow it. */
  private firstId = 0

  constructor(
    private readonly arena: Arena,
    private readonly record: (packets: PacketRange, firstId: number) => boolean,
  ) {}

  /** Starts a batch: the plan just executed for this message may be reused for the next. */
  open({ header }: Message, matches: readonly FilterSubscribers[]): void {
    this.header = header
    this.matches = matches
  }

  resembles({ header }: Message, matches: readonly FilterSubscribers[]): boolean {
    return header === this.header && matches === this.matches
  }

  /** Adds the message. The caller must still deliver it to `singles`. */
  add(message: Message, plan: Plan): void {
    if (this.packets.count === 0 || !this.hasRoomFor(message)) {
      this.send()
      this.sortRecipients(message, plan)
    }
    this.packets.add(message)
  }

  end(): void {
    this.header = 0
    if (this.packets.count !== 0) this.send()
  }

  private hasRoomFor({ bytes, start, end }: Message): boolean {
    const { from, to, count } = this.packets
    const follows = start === to && bytes === this.arena.bytes
    return (
      follows && count < this.maxCount && to - from < this.maxBytes && end - start + MAX_GROWTH_BYTES <= this.maxSize
    )
  }

  private sortRecipients(message: Message, { deliveries, deliveryCount }: Plan): void {
    const inArena =
      message.bytes === this.arena.bytes && message.end - message.start + MAX_GROWTH_BYTES <= LARGE_PACKET_BYTES
    this.firstId = message.id
    this.recorded = false
    this.batchedCount = this.singleCount = 0
    this.maxCount = MAX_PACKETS
    this.maxBytes = this.maxSize = LARGE_PACKET_BYTES
    for (let index = 0; index < deliveryCount; index++) {
      const delivery = deliveries[index]
      const { deliveryQueue } = delivery.subscription.session
      if (!inArena || !deliveryQueue.takesBatches(message, delivery.qos, delivery.options)) {
        this.singles[this.singleCount++] = delivery
        continue
      }
      const { room, maxPacketSize, maxCopiedBytes, maxInflight } = deliveryQueue.target as PacketWriter
      delivery.fate = 'sent'
      this.batched[this.batchedCount++] = delivery
      this.maxBytes = Math.min(this.maxBytes, room)
      this.maxSize = Math.min(this.maxSize, maxPacketSize, maxCopiedBytes)
      if (delivery.qos !== 0)
        this.maxCount = Math.min(
          this.maxCount,
          maxInflight - deliveryQueue.inflight.sentCount,
          deliveryQueue.inflight.room,
        )
    }
    this.oneByOne = !inArena || this.singleCount > 0
  }

  private send(): void {
    const { packets, reencoded } = this
    if (packets.count === 0) return
    const recorded = this.oneByOne ? this.recorded : this.record(packets, this.firstId)
    const { used } = this.arena
    for (let index = 0; index < this.batchedCount; index++) {
      const { subscription, qos } = this.batched[index]
      const { deliveryQueue } = subscription.session
      deliveryQueue.sendBatch(this.encoded(qos, (deliveryQueue.target as PacketWriter).v5), recorded ? this.firstId : 0)
    }
    packets.count = 0
    // The arena grew if, and only if, any packets were re-encoded.
    if (this.arena.used !== used) for (const each of reencoded) each.count = 0
  }

  private encoded(qos: QoS, v5: boolean): PacketRange {
    const { packets } = this
    const header = publishHeader(qos, false)
    if (header === packets.header && v5 === packets.v5) return packets
    const reencoded = this.reencoded[v5 ? 3 + qos : qos]
    if (reencoded.count === 0) reencoded.reencode(packets, header, v5, this.arena)
    return reencoded
  }
}
