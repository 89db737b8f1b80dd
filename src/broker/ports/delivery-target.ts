import type { QoS } from '../../mqtt/packet.js'
import type { Message } from '../model/message.js'
import type { DeliveryOptions } from '../model/subscription-options.js'

/** Where a session's messages go: to its client, or to the node that the session lives on. */
export interface DeliveryTarget {
  /** Whether more messages may be added, or must wait in the session's queue. */
  readonly hasRoom: boolean
  /** How many deliveries may be unacknowledged. */
  readonly maxInflight: number
  /** Whether unacknowledged deliveries are resent without waiting for a reconnect. */
  readonly retries: boolean
  fits(message: Message, qos: QoS, options: DeliveryOptions | undefined): boolean
  publish(message: Message, header: number, packetId: number, options: DeliveryOptions | undefined): void
  /** Output from here on leaves only after every change made so far is on disk. */
  holdForCommit(): void
}
