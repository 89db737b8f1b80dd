import type { IConnackPacket, IDisconnectPacket } from 'mqtt-packet'
import { reasonText } from '../mqtt/reasons.js'

/** What a server means by each failure code of MQTT 5.0. */
const MEANINGS: Record<number, string> = {
  128: 'no reason given',
  129: 'malformed packet',
  130: 'protocol error',
  131: 'valid, but not accepted',
  132: 'unsupported MQTT version',
  133: 'the client id is not valid',
  134: 'wrong user name or password',
  135: 'not authorized',
  136: 'the broker is unavailable',
  137: 'the broker is busy',
  138: 'banned',
  139: 'the broker is shutting down',
  140: 'unsupported way to log in',
  141: 'keepalive timeout',
  142: 'another connection took the client id',
  143: 'the filter is not valid',
  144: 'the topic is not valid',
  145: 'the packet id is in use',
  147: 'too many unacknowledged messages',
  149: 'the packet is too large',
  150: 'the message rate is too high',
  151: 'a quota is exceeded',
  152: 'an operator ended it',
  153: 'the payload does not match its format',
  154: 'retained messages are not supported',
  155: 'that QoS is not supported',
  156: 'use another broker',
  157: 'the broker has moved',
  158: 'shared subscriptions are not supported',
  159: 'the connection rate is too high',
  160: 'the connection has lasted too long',
  162: 'wildcards are not supported',
}
/** The 5.0 codes for the CONNACK return codes 1 to 5 of 3.1 and 3.1.1. */
const OLD_CODES = [0, 0x84, 0x85, 0x88, 0x86, 0x87]

export function explainReason(reason: number, said?: string): string {
  return `${MEANINGS[reason] ?? 'unknown reason'} (${reasonText(reason)}${said ? `: ${said}` : ''})`
}

/**
 * The 5.0 reason code. A broker without 5.0 answers with the old return codes, whichever version the client asked for.
 */
export function connackReason({ reasonCode, returnCode }: IConnackPacket): number {
  const code = reasonCode ?? returnCode ?? 0
  return OLD_CODES[code] ?? code
}

export function explainConnack(connack: IConnackPacket): string {
  return `the broker refused the login: ${explainReason(connackReason(connack), connack.properties?.reasonString)}`
}

export function explainDisconnect({ reasonCode, properties }: IDisconnectPacket): string {
  return `the broker ended the connection: ${explainReason(reasonCode || 0x80, properties?.reasonString)}`
}
