import type { QoS } from '../mqtt/packet.js'
import { type Arena, LARGE } from './arena.js'
import type { Courier } from './courier.js'
import type { Message } from './message.js'
import type { Delivery, Plan } from './plan.js'
import type { Audience } from './subscriptions.js'

const MAX_COUNT = 1024

/**
 * Messages that follow one another in a read and share one plan. A recipient that takes them as they came gets them
 * all at once, as one range of the arena; the others, the `singles`, get each from the router.
 */
export class Run {
  /** The first byte of its packets, or 0 while there is no plan to share. */
  header = 0
  qos: QoS = 0
  /** The messages that have not been sent yet: how many, where they lie, and the last one's size. */
  count = 0
  from = 0
  to = 0
  lastSize = 0
  /** For each of them: its topic's hash, and how far after `from` its packet id is. */
  readonly hashes = new Int32Array(MAX_COUNT)
  readonly idOffsets = new Int32Array(MAX_COUNT)
  readonly singles: Delivery[] = []
  singleCount = 0
  private readonly takers: Courier[] = []
  private takerCount = 0
  private audiences: readonly Audience[] | undefined = undefined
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

  add(message: Message, plan: Plan): void {
    const { start, end } = message
    if (this.count === 0 || !this.hasRoomFor(message)) this.restart(message, plan)
    this.hashes[this.count] = message.topic.hash
    this.idOffsets[this.count++] = message.topic.end - this.from
    this.to = end
    this.lastSize = end - start
  }

  end(): void {
    this.header = 0
    if (this.count !== 0) this.send()
  }

  private hasRoomFor({ bytes, start, end }: Message): boolean {
    const { from, to } = this
    const follows = start === to && bytes === this.arena.bytes
    return follows && this.count < this.maxCount && to - from < this.maxBytes && end - start <= this.maxSize
  }

  private restart(message: Message, { deliveries, deliveryCount }: Plan): void {
    if (this.count !== 0) this.send()
    this.qos = message.qos
    this.from = message.start
    this.takerCount = this.singleCount = 0
    this.maxCount = MAX_COUNT
    this.maxBytes = this.maxSize = LARGE
    for (let index = 0; index < deliveryCount; index++) {
      const delivery = deliveries[index]
      const { courier } = delivery.subscription.session
      const sender = message.bytes === this.arena.bytes ? courier.directSender(message, delivery) : undefined
      if (sender === undefined) this.singles[this.singleCount++] = delivery
      else {
        this.takers[this.takerCount++] = courier
        this.maxBytes = Math.min(this.maxBytes, sender.room)
        this.maxSize = Math.min(this.maxSize, sender.maxPacketSize)
        if (this.qos !== 0) this.maxCount = Math.min(this.maxCount, sender.window - courier.window.inFlight)
      }
    }
  }

  private send(): void {
    for (let index = 0; index < this.takerCount; index++) this.takers[index].sendRun(this)
    this.count = 0
  }
}
