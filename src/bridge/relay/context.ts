import type { DeniedTopics } from '../flow-control/denied-topics.js'
import type { PoisonMessageDetector } from '../flow-control/poison-message-detector.js'
import type { RateLimit } from '../flow-control/rate-limit.js'
import type { BridgeDirection, ForwardFailure } from './direction.js'
import type { EchoFilter } from './echo-filter.js'

export interface BridgeCounts {
  /** Accepted by the other broker. */
  sent: number
  received: number
  /** In either direction. */
  dropped: number
  /** Outgoing messages that could not be delivered, and were kept as dead letters. */
  deadLettered: number
}

/** What the two directions of a link share. The counters and detectors outlive the link. */
export interface RelayContext {
  out: BridgeDirection
  in: BridgeDirection
  counts: BridgeCounts
  poison: PoisonMessageDetector
  denied: DeniedTopics
  rate: RateLimit
  /** Set only on 3.1.1 without bridge mode. */
  echoes: EchoFilter | undefined
  /** Reports a message that is not forwarded. */
  drop(direction: 'out' | 'in', failure: ForwardFailure, topic: string | undefined): void
  /** Moves an outgoing message that awaits its ack to the dead letters. */
  deadLetter(packetId: number, failure: ForwardFailure, topic: string | undefined): void
  /** Reports why outgoing messages are held back or, with undefined, that they flow again. */
  held(why: string | undefined): void
}
