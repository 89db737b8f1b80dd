/** 3 is MQTT 3.1, 4 is 3.1.1 and 5 is 5.0. */
export type Version = 3 | 4 | 5
export type QoS = 0 | 1 | 2

export const VERSION_NAMES: Record<Version, string> = { 3: '3.1', 4: '3.1.1', 5: '5.0' }

export const CONNECT = 1
export const CONNACK = 2
export const PUBLISH = 3
export const PUBACK = 4
export const PUBREC = 5
export const PUBREL = 6
export const PUBCOMP = 7
export const SUBSCRIBE = 8
export const SUBACK = 9
export const UNSUBSCRIBE = 10
export const UNSUBACK = 11
export const PINGREQ = 12
export const PINGRESP = 13
export const DISCONNECT = 14
export const AUTH = 15

export const PACKET_NAMES: readonly string[] = [
  'reserved packet type 0',
  'CONNECT',
  'CONNACK',
  'PUBLISH',
  'PUBACK',
  'PUBREC',
  'PUBREL',
  'PUBCOMP',
  'SUBSCRIBE',
  'SUBACK',
  'UNSUBSCRIBE',
  'UNSUBACK',
  'PINGREQ',
  'PINGRESP',
  'DISCONNECT',
  'AUTH',
]

export const MAX_PACKET_BYTES = 268_435_455
/** The flag in a packet's first byte that marks a possible retransmission. */
export const DUP = 0x08
/** The Session Expiry Interval of a session that never expires. */
export const NEVER_EXPIRES = 0xffffffff

/** The first byte of a packet whose flags are fixed. [MQTT-2.1.3-1] */
export function headerOf(type: number): number {
  return (type << 4) | (type === PUBREL || type === SUBSCRIBE || type === UNSUBSCRIBE ? 2 : 0)
}

export function publishHeader(qos: number, retain: boolean): number {
  return 0x30 | (qos << 1) | (retain ? 1 : 0)
}

export const qosOf = (header: number): QoS => ((header >> 1) & 3) as QoS

export const lowerQos = (one: QoS, other: QoS): QoS => (one < other ? one : other)

/**
 * Before 5.0 a broker cannot announce its Receive Maximum. Mosquitto acknowledges QoS 2 messages beyond this many, but
 * loses them.
 */
export const OLD_QOS2_WINDOW = 20
