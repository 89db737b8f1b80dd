import { DROPS, type DropReason } from './drops.js'
import { ENDING_CODES, type EndingCode } from './endings.js'

/** What the broker has done since it started. */
export class Counters {
  bytesReceived = 0
  bytesSent = 0
  /** By first byte, so that one increment counts a packet's type and its QoS. */
  readonly received = new Float64Array(256)
  readonly sent = new Float64Array(256)
  /** Acks for an unknown packet id, by packet type. */
  readonly strayAcks = new Float64Array(16)
  readonly drops = Object.fromEntries(Object.keys(DROPS).map((reason) => [reason, 0])) as Record<DropReason, number>
  readonly endings = Object.fromEntries(ENDING_CODES.map((code) => [code, 0])) as Record<EndingCode, number>
  /** Filters refused for lack of a permit, and at `limits.subscriptions`. */
  subscriptionsDenied = 0
  subscriptionsOverLimit = 0
}

/** Packets of one type in `received` or `sent`; of PUBLISH, optionally those of one QoS. */
export function countPackets(byHeader: Float64Array, type: number, qos?: number): number {
  let count = 0
  for (let flags = 0; flags < 16; flags++) {
    if (qos === undefined || ((flags >> 1) & 3) === qos) count += byHeader[(type << 4) | flags]
  }
  return count
}
