import type { Hangup } from '../client/link-error.js'
import { explainReason } from '../client/refusals.js'
import { DUP, lowerQos, PUBACK, PUBCOMP, PUBREC, PUBREL, publishHeader, type QoS } from '../mqtt/packet.js'
import type { Publish } from '../mqtt/publish.js'
import { isFailure, Reason } from '../mqtt/reasons.js'
import { backOff, type Crossing } from './crossing.js'
import type { LocalEnd } from './local-end.js'
import type { RemoteEnd } from './remote-end.js'
import { Unanswered } from './unanswered.js'
import type { Obstacle } from './way.js'

const RATE_TOO_HIGH = 0x96
/** How long messages are passed over while no later one comes. */
const TRIAL_MS = 10_000

const refusal = (reason: number): Obstacle => ({
  reason: 'rejected',
  why: `the other broker refused it: ${explainReason(reason)}`,
})

/**
 * Messages on their way to the other broker, over one link. They keep their packet ids and are acknowledged
 * here only by its acks, so the backlog, the resending and QoS 2 are all the session's work.
 */
export class Outbound {
  readonly unanswered = new Unanswered()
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
  /** The topic of the last message that was answered, if that was denied. */
  private justDenied: string | undefined = undefined
  private timer: NodeJS.Timeout | undefined = undefined

  constructor(
    private readonly crossing: Crossing,
    private readonly remote: RemoteEnd,
    private readonly local: () => LocalEnd,
    /** Whether messages wait for the rate limit. */
    private readonly throttled: () => boolean,
    ownWindow: number,
  ) {
    const { limits } = remote.link
    this.maxQos = (limits.maximumQoS ?? 2) as QoS
    this.retains = limits.retainAvailable !== false
    this.largestWindow = Math.min(limits.receiveMaximum ?? ownWindow, ownWindow) // [MQTT-3.3.4-7]
    this.toPassOver = crossing.suspect.toPassOver
  }

  get firstWindow(): number {
    return this.window + this.toPassOver
  }

  /** If so, `publish` passes over what needs an ack. */
  get held(): boolean {
    return this.state === 'held'
  }

  publish(message: Publish): void {
    const { crossing } = this
    const { qos, packetId } = message
    const again = (message.header & DUP) !== 0
    if (qos !== 0 && !this.admits(packetId, again)) return
    const qosThere = lowerQos(qos, this.maxQos) // [MQTT-3.2.2-11]
    const header = publishHeader(qosThere, message.retain && this.retains) | (again && qosThere !== 0 ? DUP : 0)
    const obstacle = this.verdictOn(message, again) ?? crossing.out.carry(message, header, this.remote)
    if (obstacle !== undefined) {
      // The other broker may hold the id from an earlier try, and would take its next use for a repeat.
      if (again && qosThere === 2) this.remote.output.ack(PUBREL, packetId)
      if (qos !== 0 && obstacle.reason === 'rejected') return this.giveUp(packetId, obstacle, message.topic.toString())
      crossing.drop('out', obstacle, message.topic.toString())
      if (qos !== 0) this.answer(qos, packetId)
      return
    }
    crossing.echoes?.expect(message, crossing.out, crossing.in, again)
    if (qosThere !== 0) return this.unanswered.add(packetId, qos)
    crossing.counts.sent++
    if (qos !== 0) this.answer(qos, packetId)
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
    const qos = this.unanswered.remove(packetId)
    if (qos === 0) return
    crossing.rate.answered(this.remote.link.readAt)
    if (reason === Reason.quotaExceeded || reason === RATE_TOO_HIGH) return this.hold(reason)
    this.justDenied = undefined
    if (isFailure(reason)) {
      const topic = this.local().topicOf(packetId)
      if (reason === Reason.notAuthorized) this.justDenied = topic
      this.giveUp(packetId, refusal(reason), topic)
    } else {
      crossing.counts.sent++
      this.answer(qos, packetId)
    }
    if (this.state !== 'flowing') return
    if (this.holds > 0) crossing.held(undefined)
    this.holds = 0
    if (this.passedOver === 0) return
    crossing.suspect.laterAccepted()
    this.rewindIn(0)
  }

  /** `waiting`: the messages that are left in the backlog. */
  end(hangup: Hangup, waiting: number): void {
    clearTimeout(this.timer)
    if (this.justDenied !== undefined && hangup.byRemote) this.crossing.denied.deny(this.justDenied, waiting)
    if (this.firstId > 0 && this.unanswered.count === 1) this.crossing.suspect.strike(this.firstId, hangup)
  }

  private verdictOn({ qos, packetId, topic }: Publish, again: boolean): Obstacle | undefined {
    const why = again ? this.crossing.suspect.verdictOn(packetId) : undefined
    if (why !== undefined) return { reason: 'rejected', why }
    return qos !== 0 && this.crossing.denied.has(topic) ? refusal(Reason.notAuthorized) : undefined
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

  private answer(qos: number, packetId: number): void {
    this.local().output.ack(qos === 1 ? PUBACK : PUBREC, packetId)
    this.settled(packetId)
  }

  private giveUp(packetId: number, obstacle: Obstacle, topic: string | undefined): void {
    this.crossing.deadLetter(packetId, obstacle, topic)
    this.settled(packetId)
  }

  private settled(packetId: number): void {
    this.crossing.suspect.answered(packetId)
    this.crossing.denied.advance()
    this.firstId = -1
    if (this.window < this.largestWindow && this.passedOver === 0) this.local().setWindow(++this.window)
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
      if (this.unanswered.count > 0 || this.throttled()) return this.rewindIn(backOff(0))
      const local = this.local()
      this.window = 1
      this.toPassOver = this.passedOver = this.firstId = 0
      local.setWindow(1)
      local.rewind()
      this.state = 'rewinding'
    }, delay)
  }
}
