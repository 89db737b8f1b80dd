/** The MQTT 5.0 reason codes that hubctl sends or acts on. */
export const Reason = {
  success: 0x00,
  noMatchingSubscribers: 0x10,
  noSubscriptionExisted: 0x11,
  unspecified: 0x80,
  malformedPacket: 0x81,
  protocolError: 0x82,
  implementationSpecific: 0x83,
  unsupportedVersion: 0x84,
  clientIdNotValid: 0x85,
  badCredentials: 0x86,
  notAuthorized: 0x87,
  serverUnavailable: 0x88,
  serverBusy: 0x89,
  banned: 0x8a,
  shuttingDown: 0x8b,
  badAuthenticationMethod: 0x8c,
  keepaliveTimeout: 0x8d,
  sessionTakenOver: 0x8e,
  filterInvalid: 0x8f,
  topicInvalid: 0x90,
  packetIdNotFound: 0x92,
  receiveMaximumExceeded: 0x93,
  topicAliasInvalid: 0x94,
  packetTooLarge: 0x95,
  quotaExceeded: 0x97,
  administrativeAction: 0x98,
  maximumConnectTime: 0xa0,
} as const

export const isFailure = (reason: number): boolean => reason >= 0x80

export const reasonText = (reason: number): string => `0x${reason.toString(16).toUpperCase().padStart(2, '0')}`

const RETURN_CODES: Record<number, number> = {
  [Reason.success]: 0,
  [Reason.unsupportedVersion]: 1,
  [Reason.clientIdNotValid]: 2,
  [Reason.serverUnavailable]: 3,
  [Reason.serverBusy]: 3,
  [Reason.quotaExceeded]: 3,
  [Reason.badCredentials]: 4,
  [Reason.notAuthorized]: 5,
  [Reason.banned]: 5,
}

/** The CONNACK code of 3.1 and 3.1.1. Where none applies, no CONNACK is sent. [MQTT-3.2.2-6 of 3.1.1] */
export const returnCodeOf = (reason: number): number | undefined => RETURN_CODES[reason]

/** A packet that breaks the protocol. The message names the packet, the field, its offset and the rule. */
export class ProtocolFault extends Error {
  constructor(
    readonly reason: number,
    message: string,
  ) {
    super(message)
  }
}
