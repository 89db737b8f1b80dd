import type { IConnackPacket } from 'mqtt-packet'
import { explainReason } from '../client/refusals.js'
import { DUP, lowerQos, PUBACK, PUBCOMP, PUBREC, PUBREL, publishHeader, type QoS } from '../mqtt/packet.js'
import type { Publish } from '../mqtt/publish.js'
import { isFailure, Reason } from '../mqtt/reasons.js'
import { backOff, type Crossing } from './crossing.js'
import type { LocalEnd } from './local-end.js'
import type { Hangup } from './remote-end.js'
import type { End, Obstacle } from './way.js'

const RATE_TOO_HIGH = 0x96
/** The failures that PUBACK and PUBREC can carry to the broker as they are. */
const ACK_FAILURES = [0x83, 0x87, 0x90, 0x91, 0x99]
/** How long messages are passed over while no later one comes. */
const TRIAL_MS = 10_000

/**
 * Messages on their way to the other broker, over one link. They keep their packet ids and are acknowledged
 * here only by its acks, so the backlog, the resending and QoS 2 are all the session's work.
 */
export class Outbound {
  /** By packet id: the QoS here of each message that awaits the other broker's answer. */
  private readonly awaited = new Uint8Array(0x10000)
  private awaitedCount = 0
  private readonly maxQos: QoS
  private readonly retains: boolean
  private readonly largestWindow: number
  /** Starts at one and doubles with each round trip, so that a message which breaks the link does so alone. */
  private window = 1
  private toPassOver: number
  private passedOver = 0
  /** The packet id of the first in line; -1 once anything is answered. */
  private firstId = 0
  /** Unless flowing, what the broker sends is ignored: it stays unacknowledged there, and comes again. */
  private state: 'flowing' | 'held' | 'rewinding' = 'flowing'
  private holds = 0
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(
    private readonly crossing: Crossing,
    private readonly remote: End,
    private readonly local: () => LocalEnd,
    { properties: limits = {} }: IConnackPacket,
    ownWindow: number,
  ) {
    this.maxQos = (limits.maximumQoS ?? 2) as QoS
    this.retains = limits.retainAvailable !== false
    this.largestWindow = Math.min(limits.receiveMaximum ?? ownWindow, ownWindow) // [MQTT-3.3.4-7]
    this.toPassOver = crossing.suspect.toPassOver
  }

  get firstWindow(): number {
    return this.window + this.toPassOver
  }

  publish(message: Publish): void {
    const { crossing } = this
    const { qos, packetId } = message
    const again = (message.header & DUP) !== 0
    if (qos !== 0 && !this.admits(packetId, again)) return
    const qosThere = lowerQos(qos, this.maxQos) // [MQTT-3.2.2-11]
    const header = publishHeader(qosThere, message.retain && this.retains) | (again && qosThere !== 0 ? DUP : 0)
    const verdict = again ? crossing.suspect.verdictOn(packetId) : undefined
    const obstacle: Obstacle | undefined =
      verdict === undefined ? crossing.out.carry(message, header, this.remote) : { reason: 'rejected', why: verdict }
    if (obstacle !== undefined) {
      const told = qos !== 0 && obstacle.reason === 'rejected'
      crossing.drop('out', obstacle, message.topic.toString(), told)
      // The other broker may hold the id from an earlier try, and would take its next use for a repeat.
      if (again && qosThere === 2) this.remote.output.ack(PUBREL, packetId)
      if (qos !== 0) this.answer(qos, packetId, told ? Reason.implementationSpecific : Reason.success)
      return
    }
    crossing.echoes?.expect(message, crossing.out, crossing.in, again)
    if (qosThere !== 0) {
      if (this.awaited[packetId] === 0) this.awaitedCount++
      this.awaited[packetId] = qos
      return
    }
    crossing.counts.sent++
    if (qos !== 0) this.answer(qos, packetId, Reason.success)
  }

  /** The broker's PUBREL. */
  release(packetId: number): void {
    if (this.maxQos === 2) this.remote.output.ack(PUBREL, packetId)
    else this.local().output.ack(PUBCOMP, packetId)
  }

  /** The other broker's PUBACK, PUBREC or PUBCOMP. */
  acknowledged(type: number, packetId: number, reason: number): void {
    if (type === PUBCOMP) return this.local().output.ack(PUBCOMP, packetId)
    const { crossing } = this
    const qos = this.awaited[packetId]
    if (qos === 0) return
    this.awaited[packetId] = 0
    this.awaitedCount--
    if (reason === Reason.quotaExceeded || reason === RATE_TOO_HIGH) return this.hold(reason)
    if (isFailure(reason)) {
      const why = `the other broker refused it: ${explainReason(reason)}`
      crossing.drop('out', { reason: 'rejected', why }, this.local().topicOf(packetId), true)
      this.answer(qos, packetId, ACK_FAILURES.includes(reason) ? reason : Reason.unspecified)
    } else {
      crossing.counts.sent++
      this.answer(qos, packetId, Reason.success)
    }
    if (this.state !== 'flowing') return
    if (this.holds > 0) crossing.held(undefined)
    this.holds = 0
    if (this.passedOver === 0) return
    crossing.suspect.laterAccepted()
    this.rewindIn(0)
  }

  end(hangup: Hangup): void {
    clearTimeout(this.timer)
    if (this.firstId > 0 && this.awaitedCount === 1) this.crossing.suspect.strike(this.firstId, hangup)
  }

  private admits(packetId: number, again: boolean): boolean {
    if (this.state === 'rewinding' && again) this.state = 'flowing'
    if (this.state !== 'flowing') return false
    this.firstId ||= packetId
    if (this.toPassOver === 0) return true
    this.toPassOver--
    if (this.passedOver++ === 0) this.timer = setTimeout(() => this.rewindIn(0), TRIAL_MS)
    return false
  }

  private answer(qos: number, packetId: number, reason: number): void {
    const local = this.local()
    local.output.ack(qos === 1 ? PUBACK : PUBREC, packetId, reason)
    this.crossing.suspect.answered(packetId)
    this.firstId = -1
    if (this.window < this.largestWindow && this.passedOver === 0) local.setWindow(++this.window)
  }

  private hold(reason: number): void {
    if (this.state === 'held') return
    this.crossing.held(`the other broker takes no messages for now: ${explainReason(reason)}`)
    this.rewindIn(backOff(this.holds++))
  }

  /** Starts again from the first unacknowledged message, once all that was sent has been answered. */
  private rewindIn(delay: number): void {
    this.state = 'held'
    clearTimeout(this.timer)
    this.timer = setTimeout(() => {
      if (this.awaitedCount > 0) return this.rewindIn(backOff(0))
      const local = this.local()
      this.window = 1
      this.toPassOver = this.passedOver = this.firstId = 0
      local.setWindow(1)
      local.rewind()
      this.state = 'rewinding'
    }, delay)
  }
}
