import type { Frame } from '../mqtt/frame.js'
import { PUBACK, PUBCOMP, PUBREC } from '../mqtt/packet.js'
import { Publish } from '../mqtt/publish.js'
import { isFailure, Reason } from '../mqtt/reasons.js'
import { messageOf } from '../text/user-error.js'
import type { Crossing } from './crossing.js'
import { type End, type Obstacle, tooLarge } from './way.js'

/** The ack for a message that went no further, and how many that did are to be answered before it. */
interface Answer {
  after: number
  type: number
  packetId: number
  reason: number
}

const message = new Publish()

/** Messages from the other broker, over one link. Each is acknowledged there only by this broker's own ack. */
export class Inbound {
  arrived = 0
  private passedOn = 0
  private answered = 0
  /** Acks leave in the order that their messages came. [MQTT-4.6.0-2] */
  private readonly waiting: Answer[] = []
  private full = false

  /** `onFull`: from now on nothing is taken, and only a new link brings it again. */
  constructor(
    private readonly crossing: Crossing,
    private readonly remote: End,
    private readonly local: () => End,
    private readonly onFull: () => void,
  ) {}

  /** Whether all that has come was taken, and has been acknowledged. */
  get settled(): boolean {
    return !this.full && this.answered === this.passedOn
  }

  publish(frame: Frame): void {
    const { crossing } = this
    this.arrived++
    const whole = frame.end <= frame.bytes.length
    const fault = this.read(frame, whole)
    const { qos } = message
    if (qos !== 0 && this.full) return
    if (fault !== undefined) return this.refuse(fault)
    if (!whole) return this.refuse(tooLarge(frame.end - frame.start, this.local()), message.topic.toString())
    if (crossing.out.isEcho(message) || crossing.echoes?.isEcho(message)) return this.answerItself(Reason.success)
    const obstacle = crossing.in.carry(message, message.header, this.local())
    if (obstacle !== undefined) this.refuse(obstacle, message.topic.toString())
    else if (qos !== 0) this.passedOn++
    else crossing.counts.received++
  }

  /** This broker's PUBACK, PUBREC or PUBCOMP. */
  acknowledged(type: number, packetId: number, reason: number): void {
    if (type === PUBCOMP) return this.remote.output.ack(PUBCOMP, packetId)
    if (reason !== Reason.quotaExceeded) {
      this.crossing.counts[isFailure(reason) ? 'dropped' : 'received']++
      this.ack(type, packetId, reason)
    } else if (!this.full) {
      this.full = true
      this.onFull()
    }
    this.answered++
    if (this.waiting.length > 0) this.answerWaiting()
  }

  /** A message that another broker allows and this one does not is refused, or it would end every link. */
  private read(frame: Frame, whole: boolean): Obstacle | undefined {
    message.packetId = -1
    try {
      // The head of a packet may end before its properties do.
      message.read(frame, whole && this.remote.v5)
    } catch (error) {
      if (message.packetId < 0) throw error
      return { reason: 'rejected', why: messageOf(error) }
    }
    if (message.aliasAt !== 0) frame.failHeader('begins a message with a topic alias, though none was allowed')
    return undefined
  }

  private refuse(obstacle: Obstacle, topic?: string): void {
    this.crossing.drop('in', obstacle, topic)
    this.answerItself(obstacle.reason === 'rejected' ? Reason.implementationSpecific : Reason.success)
  }

  private answerItself(reason: number): void {
    const { qos, packetId } = message
    if (qos === 0) return
    this.waiting.push({ after: this.passedOn, type: qos === 1 ? PUBACK : PUBREC, packetId, reason })
    this.answerWaiting()
  }

  private answerWaiting(): void {
    while (this.waiting.length > 0 && this.waiting[0].after <= this.answered) {
      const { type, packetId, reason } = this.waiting.shift() as Answer
      this.ack(type, packetId, reason)
    }
  }

  private ack(type: number, packetId: number, reason: number): void {
    this.remote.output.ack(type, packetId, this.remote.v5 && isFailure(reason) ? reason : Reason.success)
  }
}
