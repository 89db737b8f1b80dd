import type { MessageProperties } from '../../../mqtt/message-properties.js'
import type { QoS } from '../../../mqtt/packet.js'

// What mosquitto.db holds, whichever its format. Times are in ms since 1970.

export interface StoredMessage {
  topic: string
  payload: Buffer
  qos: QoS
  retain: boolean
  properties: MessageProperties
  expiresAt?: number
  clientId: string
  username?: string
}

export interface StoredClient {
  clientId: string
  username?: string
  /** The port of its listener, or 0. */
  port: number
  /** In seconds. */
  expiryInterval: number
  expiresAt?: number
}

export interface StoredSubscription {
  requested: string
  qos: QoS
  noLocal?: boolean
  retainAsPublished?: boolean
  identifier?: number
}

export interface StoredDelivery {
  /**
   * `sent`: it awaits PUBACK or PUBREC. `released`: it awaits PUBCOMP. `incoming`: the client published it at QoS 2,
   * and Mosquitto routes it only on PUBREL.
   */
  state: 'waiting' | 'sent' | 'released' | 'incoming'
  packetId: number
  qos: QoS
  retain: boolean
  identifier?: number
}

/** One chunk of the file. `key` is how other chunks refer to a message. */
export type Chunk =
  | { type: 'message'; key: string; message: StoredMessage }
  | { type: 'retained'; key: string }
  | { type: 'client'; client: StoredClient; staleName?: string }
  | { type: 'subscription'; clientId: string; subscription: StoredSubscription }
  | { type: 'delivery'; clientId: string; key: string; delivery: StoredDelivery }

export const NEVER = 0xffffffff
