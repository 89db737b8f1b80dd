import type { DisconnectCause } from '../../client/connection-error.js'
import { explainReason } from '../../client/refusals.js'
import { DUP, lowerQos, PUBACK, PUBCOMP, PUBREC, PUBREL, publishHeader, type QoS } from '../../mqtt/packet.js'
import type { Publish } from '../../mqtt/publish.js'
import { isFailure, Reason } from '../../mqtt/reasons.js'
import { backOff } from '../../pacing/back-off.js'
import { UnackedMessages } from '../flow-control/unacked-messages.js'
import type { RelayContext } from './context.js'
import type { ForwardFailure } from './direction.js'
import type { LocalEnd } from './local-end.js'
import type { RemoteEnd } from './remote-end.js'

const RATE_TOO_HIGH = 0x96
/** How long messages are skipped to test later ones, if no later one arrives. */
const TRIAL_MS = 10_000

const refusal = (reason: number): ForwardFailure => ({
  reason: 'rejected',
  why: `the other broker refused it: ${explainReason(reason)}`,
})

/**
 * Sends messages to the other broker over one link. They keep their packet ids and are acknowledged here only when the
 * other broker acknowledges them, so the local session handles the backlog, resending and QoS 2.
 */
export class Outbound {
  readonly unacked = new UnackedMessages()
  private readonly maxQos: QoS
  private readonly retains: boolean
  private readonly largestWindow: number
  /**
   * Starts at one and doubles with each round trip, so that a message that breaks the link is the only one in flight.
   */
  private window = 1
  private toSkip: number
  private skipped = 0
  /** The packet id of the first message sent on this link, or -1 once any message has been acknowledged. */
  private firstId = 0
  /** Unless flowing, messages from this broker are ignored. They stay unacknowledged, so it sends them again. */
  private state: 'flowing' | 'held' | 'rewinding' = 'flowing'
  private holds = 0
  /** The topic of the last acknowledged message, if the other broker denied it. */
  private justDenied: string | undefined = undefined
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(
    private readonly context: RelayContext,
    private readonly remote: RemoteEnd,
    private readonly local: () => LocalEnd,
    /** Whether messages wait for the rate limit. */
    private readonly throttled: () => boolean,
    ownWindow: number,
  ) {
    const { limits } = remote.client
    this.maxQos = (limits.maximumQoS ?? 2) as QoS
    this.retains = limits.retainAvailable !== false
    this.largestWindow = Math.min(limits.receiveMaximum ?? ownWindow, ownWindow) // [MQTT-3.3.4-7]
    this.toSkip = context.poison.toSkip
  }

  get firstWindow(): number {
    return this.window + this.toSkip
  }

  /** While this is true, `publish` ignores QoS 1 and 2 messages. */
  get held(): boolean {
    return this.state === 'held'
  }

  publish(message: Publish): void {
    const { context } = this
    const { qos, packetId } = message
    const again = (message.header & DUP) !== 0
    if (qos !== 0 && !this.admits(packetId, again)) return
    const qosThere = lowerQos(qos, this.maxQos) // [MQTT-3.2.2-11]
    const header = publishHeader(qosThere, message.retain && this.retains) | (again && qosThere !== 0 ? DUP : 0)
    const failure = this.verdictOn(message, again) ?? context.out.forward(message, header, this.remote)
    if (failure !== undefined) {
      // The other broker may hold the packet id from an earlier attempt, and would treat its next use as a duplicate.
      if (again && qosThere === 2) this.remote.output.ack(PUBREL, packetId)
      if (qos !== 0 && failure.reason === 'rejected') return this.giveUp(packetId, failure, message.topic.toString())
      context.drop('out', failure, message.topic.toString())
      if (qos !== 0) this.answer(qos, packetId)
      return
    }
    context.echoes?.expect(message, context.out, context.in, again)
    if (qosThere !== 0) return this.unacked.add(packetId, qos)
    context.counts.sent++
    if (qos !== 0) this.answer(qos, packetId)
  }

  /** Handles this broker's PUBREL. */
  release(packetId: number): void {
    if (this.maxQos === 2) this.remote.output.ack(PUBREL, packetId)
    else this.local().output.ack(PUBCOMP, packetId)
  }

  /** Handles the other broker's PUBACK, PUBREC or PUBCOMP. */
  acknowledged(type: number, packetId: number, reason: number): void {
    if (type === PUBCOMP) return this.local().output.ack(PUBCOMP, packetId)
    const { context } = this
    const qos = this.unacked.remove(packetId)
    if (qos === 0) return
    context.rate.answered(this.remote.client.readAt)
    if (reason === Reason.quotaExceeded || reason === RATE_TOO_HIGH) return this.hold(reason)
    this.justDenied = undefined
    if (isFailure(reason)) {
      const topic = this.local().topicOf(packetId)
      if (reason === Reason.notAuthorized) this.justDenied = topic
      this.giveUp(packetId, refusal(reason), topic)
    } else {
      context.counts.sent++
      this.answer(qos, packetId)
    }
    if (this.state !== 'flowing') return
    if (this.holds > 0) context.held(undefined)
    this.holds = 0
    if (this.skipped === 0) return
    context.poison.laterAccepted()
    this.rewindIn(0)
  }

  /** `waiting` is the number of messages left in the backlog. */
  end(cause: DisconnectCause, waiting: number): void {
    clearTimeout(this.timer)
    if (this.justDenied !== undefined && cause.byRemote) this.context.denied.deny(this.justDenied, waiting)
    if (this.firstId > 0 && this.unacked.count === 1) this.context.poison.recordFailure(this.firstId, cause)
  }

  private verdictOn({ qos, packetId, topic }: Publish, again: boolean): ForwardFailure | undefined {
    const why = again ? this.context.poison.verdictOn(packetId) : undefined
    if (why !== undefined) return { reason: 'rejected', why }
    return qos !== 0 && this.context.denied.has(topic) ? refusal(Reason.notAuthorized) : undefined
  }

  private admits(packetId: number, again: boolean): boolean {
    if (this.state === 'rewinding' && again) this.state = 'flowing'
    if (this.state !== 'flowing') return false
    this.firstId ||= packetId
    if (this.toSkip === 0) return true
    this.toSkip--
    if (this.skipped++ === 0) this.timer = setTimeout(() => this.rewindIn(0), TRIAL_MS)
    return false
  }

  private answer(qos: number, packetId: number): void {
    this.local().output.ack(qos === 1 ? PUBACK : PUBREC, packetId)
    this.settled(packetId)
  }

  private giveUp(packetId: number, failure: ForwardFailure, topic: string | undefined): void {
    this.context.deadLetter(packetId, failure, topic)
    this.settled(packetId)
  }

  private settled(packetId: number): void {
    this.context.poison.answered(packetId)
    this.context.denied.advance()
    this.firstId = -1
    if (this.window < this.largestWindow && this.skipped === 0) this.local().setWindow(++this.window)
  }

  private hold(reason: number): void {
    if (this.state === 'held') return
    this.context.held(`the other broker takes no messages for now: ${explainReason(reason)}`)
    this.rewindIn(backOff(this.holds++))
  }

  /** Resends from the first unacknowledged message, once everything in flight has been answered. */
  private rewindIn(delay: number): void {
    this.state = 'held'
    clearTimeout(this.timer)
    this.timer = setTimeout(() => {
      if (this.unacked.count > 0 || this.throttled()) return this.rewindIn(backOff(0))
      const local = this.local()
      this.window = 1
      this.toSkip = this.skipped = this.firstId = 0
      local.setWindow(1)
      local.rewind()
      this.state = 'rewinding'
    }, delay)
  }
}
