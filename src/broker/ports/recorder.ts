import type { QoS } from '../../mqtt/packet.js'
import type { Message } from '../model/message.js'

/**
 * What the core tells a recorder. Unlike a listener to `routed`, it leaves publish batches intact, and is asked first
 * whether it wants a message, so that one it does not want costs next to nothing.
 */
export interface RecorderPort<Plan, Session> {
  /** Called between making a plan and carrying it out. If true, `routed` follows. */
  admits(plan: Plan): boolean
  routed(plan: Plan): void
  /** Whether the next message is treated like the first of its batch. If that one was admitted, `repeated` follows. */
  joinsBatch(message: Message): boolean
  repeated(plan: Plan, allSent: boolean): void
  /** `admits` and `routed`, for a message that another node has routed. */
  admitsArrival(message: Message): boolean
  arrived(plan: Plan): void
  /** A message that waited is being sent. Returns whether that was recorded. */
  sentLater(session: Session, message: Message, qos: QoS): boolean
  /** Only for a delivery that was recorded. See `ackTagOf`. */
  acknowledged(session: Session, ackTag: number, rejected: boolean): void
}
