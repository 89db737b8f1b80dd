import { publishHeader, type QoS } from '../mqtt/packet.js'
import { type Arena, LARGE } from './arena.js'
import type { Message } from './message.js'
import { MAX_PACKETS, Packets } from './packets.js'
import type { Delivery, Plan } from './plan.js'
import { GROWTH, type Sender } from './sender.js'
import type { Audience } from './subscriptions.js'

/**
 * Messages that follow one another in a read and share one plan. Most recipients take them all at once, as one range
 * of the arena: the `takers`. The others, the `singles`, get each from the router.
 * Takers are sent nothing until the range breaks off or the run ends, so it must end before anything else happens.
 */
export class Run {
  readonly singles: Delivery[] = []
  singleCount = 0
  private readonly takers: Delivery[] = []
  private takerCount = 0
  /** The first byte of its packets, or 0 while there is no plan to share. */
  private header = 0
  private audiences: readonly Audience[] | undefined = undefined
  /** What the takers have not been sent yet: as it came, and in each QoS and version that one of them needs. */
  private readonly packets = new Packets()
  private readonly reworded = Array.from({ length: 6 }, () => new Packets())
  /** What the taker with the least room allows. */
  private maxCount = 0
  private maxBytes = 0
  private maxSize = 0

  constructor(private readonly arena: Arena) {}

  /** The message's plan, which has been carried out, may serve the next. */
  open({ header }: Message, audiences: readonly Audience[]): void {
    this.header = header
    this.audiences = audiences
  }

  resembles({ header }: Message, audiences: readonly Audience[]): boolean {
    return header === this.header && audiences === this.audiences
  }

  /** Afterwards `singles` says who still has to be given the message. */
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
    return follows && count < this.maxCount && to - from < this.maxBytes && end - start + GROWTH <= this.maxSize
  }

  private sortRecipients(message: Message, { deliveries, deliveryCount }: Plan): void {
    const inArena = message.bytes === this.arena.bytes && message.end - message.start + GROWTH <= LARGE
    this.takerCount = this.singleCount = 0
    this.maxCount = MAX_PACKETS
    this.maxBytes = this.maxSize = LARGE
    for (let index = 0; index < deliveryCount; index++) {
      const delivery = deliveries[index]
      const { courier } = delivery.subscription.session
      if (!inArena || !courier.takesRuns(message, delivery)) {
        this.singles[this.singleCount++] = delivery
        continue
      }
      const { room, maxPacketSize, maxCopiedBytes, window } = courier.outlet as Sender
      this.takers[this.takerCount++] = delivery
      this.maxBytes = Math.min(this.maxBytes, room)
      this.maxSize = Math.min(this.maxSize, maxPacketSize, maxCopiedBytes)
      if (delivery.qos !== 0)
        this.maxCount = Math.min(this.maxCount, window - courier.window.inFlight, courier.window.room)
    }
  }

  private send(): void {
    const { packets, reworded } = this
    if (packets.count === 0) return
    const { used } = this.arena
    for (let index = 0; index < this.takerCount; index++) {
      const { subscription, qos } = this.takers[index]
      const { courier } = subscription.session
      courier.sendRun(this.worded(qos, (courier.outlet as Sender).v5))
    }
    packets.count = 0
    // The arena grew if, and only if, any were reworded.
    if (this.arena.used !== used) for (const each of reworded) each.count = 0
  }

  private worded(qos: QoS, v5: boolean): Packets {
    const { packets } = this
    const header = publishHeader(qos, false)
    if (header === packets.header && v5 === packets.v5) return packets
    const reworded = this.reworded[v5 ? 3 + qos : qos]
    if (reworded.count === 0) reworded.reword(packets, header, v5, this.arena)
    return reworded
  }
}
