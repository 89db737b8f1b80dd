import type { Frame } from '../../mqtt/frame.js'
import { PUBACK, PUBCOMP, PUBREC } from '../../mqtt/packet.js'
import { Publish } from '../../mqtt/publish.js'
import { isFailure, Reason } from '../../mqtt/reasons.js'
import { messageOf } from '../../text/user-error.js'
import type { RelayContext } from './context.js'
import { type ForwardFailure, type RelayEnd, tooLarge } from './direction.js'

/**
 * The ack for a message that was not passed to this broker. It is sent once `after` passed-on messages have been
 * acknowledged.
 */
interface PendingAck {
  after: number
  type: number
  packetId: number
  reason: number
}

const message = new Publish()

/**
 * Receives the other broker's messages over one link. A message is acknowledged there only after this broker
 * acknowledges it.
 */
export class Inbound {
  arrived = 0
  private passedOn = 0
  private answered = 0
  /** Acks must be sent in the order that their messages arrived. [MQTT-4.6.0-2] */
  private readonly waiting: PendingAck[] = []
  private full = false

  /**
   * `onFull` is called when this broker has no room. Later messages are ignored, and the other broker resends them on a
   * new link.
   */
  constructor(
    private readonly context: RelayContext,
    private readonly remote: RelayEnd,
    private readonly local: () => RelayEnd,
    private readonly onFull: () => void,
  ) {}

  /** Whether every message received so far was accepted and acknowledged. */
  get settled(): boolean {
    return !this.full && this.answered === this.passedOn
  }

  publish(frame: Frame): void {
    const { context } = this
    this.arrived++
    const whole = frame.end <= frame.bytes.length
    const fault = this.read(frame, whole)
    const { qos } = message
    if (qos !== 0 && this.full) return
    if (fault !== undefined) return this.refuse(fault)
    if (!whole) return this.refuse(tooLarge(frame.end - frame.start, this.local()), message.topic.toString())
    if (context.out.isEcho(message) || context.echoes?.isEcho(message)) return this.ackDirectly(Reason.success)
    const failure = context.in.forward(message, message.header, this.local())
    if (failure !== undefined) this.refuse(failure, message.topic.toString())
    else if (qos !== 0) this.passedOn++
    else context.counts.received++
  }

  /** Handles this broker's PUBACK, PUBREC or PUBCOMP. */
  acknowledged(type: number, packetId: number, reason: number): void {
    if (type === PUBCOMP) return this.remote.output.ack(PUBCOMP, packetId)
    if (reason !== Reason.quotaExceeded) {
      this.context.counts[isFailure(reason) ? 'dropped' : 'received']++
      this.ack(type, packetId, reason)
    } else if (!this.full) {
      this.full = true
      this.onFull()
    }
    this.answered++
    if (this.waiting.length > 0) this.answerWaiting()
  }

  /**
   * A message that the other broker allows but this one finds invalid is refused. Treating it as a protocol error would
   * end every link.
   */
  private read(frame: Frame, whole: boolean): ForwardFailure | undefined {
    message.packetId = -1
    try {
      // Only the start of an oversized packet is available, and its properties may be cut off.
      message.read(frame, whole && this.remote.v5)
    } catch (error) {
      if (message.packetId < 0) throw error
      return { reason: 'rejected', why: messageOf(error) }
    }
    if (message.aliasAt !== 0) frame.failHeader('begins a message with a topic alias, though none was allowed')
    return undefined
  }

  private refuse(failure: ForwardFailure, topic?: string): void {
    this.context.drop('in', failure, topic)
    this.ackDirectly(failure.reason === 'rejected' ? Reason.implementationSpecific : Reason.success)
  }

  private ackDirectly(reason: number): void {
    const { qos, packetId } = message
    if (qos === 0) return
    this.waiting.push({ after: this.passedOn, type: qos === 1 ? PUBACK : PUBREC, packetId, reason })
    this.answerWaiting()
  }

  private answerWaiting(): void {
    while (this.waiting.length > 0 && this.waiting[0].after <= this.answered) {
      const { type, packetId, reason } = this.waiting.shift() as PendingAck
      this.ack(type, packetId, reason)
    }
  }

  private ack(type: number, packetId: number, reason: number): void {
    this.remote.output.ack(type, packetId, this.remote.v5 && isFailure(reason) ? reason : Reason.success)
  }
}
