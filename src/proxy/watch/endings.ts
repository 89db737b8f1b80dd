import type { IConnackPacket, IDisconnectPacket } from 'mqtt-packet'
import { connackReason, explainConnack, explainDisconnect } from '../../client/refusals.js'
import { PACKET_NAMES } from '../../mqtt/packet.js'
import { Reason } from '../../mqtt/reasons.js'
import type { LinkEnd } from '../link.js'
import type { Ending } from './watched.js'

/** A close this soon after a packet may be the broker's answer to it. */
export const JUST_BEFORE_MS = 2000
/** A broker that closes a silent connection sooner is not timing it out. */
const MIN_CONNECT_TIMEOUT_MS = 3000
const BANNED = 0x8a

type Codes = Record<number, Ending['code'] | undefined>

const COMMON_CODES: Codes = {
  [Reason.malformedPacket]: 'malformed-packet',
  [Reason.protocolError]: 'malformed-packet',
  [Reason.packetTooLarge]: 'oversize-packet',
}
const REFUSAL_CODES: Codes = {
  ...COMMON_CODES,
  [Reason.unsupportedVersion]: 'unsupported-version',
  [Reason.clientIdNotValid]: 'invalid-client-id',
  [Reason.badCredentials]: 'bad-credentials',
  [Reason.notAuthorized]: 'not-authorized',
  [BANNED]: 'not-authorized',
  [Reason.serverBusy]: 'busy',
  [Reason.badAuthenticationMethod]: 'unsupported-authentication',
  [Reason.quotaExceeded]: 'connection-limit',
}
const DISCONNECT_CODES: Codes = {
  ...COMMON_CODES,
  [Reason.shuttingDown]: 'shutdown',
  [Reason.keepaliveTimeout]: 'keepalive-timeout',
  [Reason.sessionTakenOver]: 'taken-over',
  [Reason.receiveMaximumExceeded]: 'unreleased-limit',
  [Reason.administrativeAction]: 'kicked',
}

export const refusalOf = (connack: IConnackPacket): Ending => ({
  code: REFUSAL_CODES[connackReason(connack)] ?? 'unavailable',
  reason: explainConnack(connack),
})

export const disconnectOf = (packet: IDisconnectPacket): Ending => ({
  code: DISCONNECT_CODES[packet.reasonCode ?? 0] ?? 'closed-by-broker',
  reason: explainDisconnect(packet),
})

export const takenOverFrom = (address: string | undefined): Ending => ({
  code: 'taken-over',
  reason: `another connection took its client id, from ${address}`,
  inferred: true,
})

/** What came before a close for which no packet gave the reason. */
export interface Clues {
  loggedIn: boolean
  /** In seconds. */
  keepalive: number
  silentMs: number
  /** The client's last packet. Its type is 0 if it has sent none. */
  last: { type: number; size: number; topic?: string }
  /** What was wrong with its last bytes, if anything. */
  fault?: Ending
  /** The address of another connection that is logging in with its id. */
  rival?: string
}

/** Before 5.0, and often with it, a broker closes without a word. */
export function inferEnding({ by, why }: LinkEnd, clues: Clues): Ending {
  const { loggedIn, keepalive, silentMs, last, fault, rival } = clues
  const silence = (silentMs / 1000).toFixed(1)
  if (by === 'fault') return { code: 'injected', reason: why }
  if (by === 'proxy') return { code: 'shutdown', reason: why }
  if (by === 'network') return { code: 'broker-unreachable', reason: why }
  if (fault?.code === 'wrong-transport') return fault
  if (by === 'client')
    return { code: 'connection-lost', reason: loggedIn ? why : `${why}, with no CONNACK for ${silence} s` }
  if (fault !== undefined && silentMs < JUST_BEFORE_MS) return { ...fault, inferred: true }
  if (rival !== undefined) return takenOverFrom(rival)
  if (last.type === 0 && silentMs >= MIN_CONNECT_TIMEOUT_MS)
    return {
      code: 'connect-timeout',
      reason: `the broker closed it after ${silence} s without a CONNECT`,
      inferred: true,
    }
  // MQTT says one and a half keepalives. A broker that counts in whole seconds may be one early.
  if (loggedIn && keepalive > 0 && silentMs >= Math.max(1000 * keepalive, 1500 * keepalive - 1000) - 100) {
    const reason = `silent for ${silence} s after a ${PACKET_NAMES[last.type]}, with a keepalive of ${keepalive} s`
    return { code: 'keepalive-timeout', reason, inferred: true }
  }
  const packet = `${PACKET_NAMES[last.type]} of ${last.size} bytes${last.topic === undefined ? '' : ` on ${last.topic}`}`
  const after = last.type !== 0 && silentMs < JUST_BEFORE_MS ? `, right after its ${packet}` : ''
  return { code: 'closed-by-broker', reason: `the broker closed the connection without a reason${after}` }
}
