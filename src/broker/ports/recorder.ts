import type { QoS } from '../../mqtt/packet.js'
import type { Message } from '../model/message.js'

/** PUBLISH packets that lie end to end in the arena. */
export interface Packets {
  count: number
  from: number
  to: number
  v5: boolean
}

/**
 * What the core tells a recorder. Unlike a listener to `routed`, it leaves publish batches intact, and is asked first
 * whether it wants a message, so that one it does not want costs next to nothing.
 */
export interface RecorderPort<Plan, Session> {
  /** Called between making a plan and carrying it out. If true, `routed` follows. */
  admits(plan: Plan): boolean
  routed(plan: Plan): void
  /** In place of `routed`, for a later message of a batch that goes to its recipients one by one. */
  repeated(plan: Plan, allSent: boolean): void
  /** In place of all three, for later messages of a batch that are about to be sent. Returns whether any was recorded. */
  batched(plan: Plan, packets: Packets, firstId: number): boolean
  /** `admits` and `routed`, for a message that another node has routed. */
  admitsArrival(message: Message): boolean
  arrived(plan: Plan): void
  /** A message that waited is being sent. Returns whether that was recorded. */
  sentLater(session: Session, message: Message, qos: QoS): boolean
  /** Only for a delivery that was recorded. See `ackTagOf`. */
  acknowledged(session: Session, ackTag: number, rejected: boolean): void
}
