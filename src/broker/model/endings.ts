import { type ProtocolFault, Reason } from '../../mqtt/reasons.js'

/** Every way a connection ends or is refused, with the reason code that a 5.0 client gets, if any. */
const REASONS = {
  disconnect: undefined,
  'connection-lost': undefined,
  'connect-timeout': undefined,
  'wrong-transport': undefined,
  'proxy-header': undefined,
  'keepalive-timeout': Reason.keepaliveTimeout,
  'taken-over': Reason.sessionTakenOver,
  kicked: Reason.administrativeAction,
  shutdown: Reason.shuttingDown,
  revoked: Reason.notAuthorized,
  banned: Reason.banned,
  'login-expired': Reason.maximumConnectTime,
  'malformed-packet': Reason.malformedPacket,
  'oversize-packet': Reason.packetTooLarge,
  'unsupported-version': Reason.unsupportedVersion,
  'unsupported-authentication': Reason.badAuthenticationMethod,
  'invalid-client-id': Reason.clientIdNotValid,
  'bad-credentials': Reason.badCredentials,
  'not-authorized': Reason.notAuthorized,
  'will-denied': Reason.notAuthorized,
  'client-id-owned': Reason.notAuthorized,
  busy: Reason.serverBusy,
  unavailable: Reason.serverUnavailable,
  'connection-limit': Reason.quotaExceeded,
  'session-limit': Reason.quotaExceeded,
  'unreleased-limit': Reason.receiveMaximumExceeded,
  'memory-limit': Reason.quotaExceeded,
  'state-limit': Reason.quotaExceeded,
  'slow-reader': Reason.quotaExceeded,
  'publish-refused': Reason.quotaExceeded,
  'store-failing': Reason.quotaExceeded,
  bug: Reason.unspecified,
} satisfies Record<string, number | undefined>

export type EndingCode = keyof typeof REASONS
export const ENDING_CODES = Object.keys(REASONS) as EndingCode[]

export interface Ending {
  code: EndingCode
  /** In plain words, with the figures and the config key involved. */
  why: string
  reason?: number
}

export function ending(code: EndingCode, why: string): Ending {
  return { code, why, reason: REASONS[code] }
}

/** Thrown while a packet is handled, to end its connection once the packets before it have been dealt with. */
export class EndConnection extends Error {
  readonly ending: Ending

  constructor(code: EndingCode, why: string) {
    super(why)
    this.ending = ending(code, why)
  }
}

export function endingOf({ reason, message }: ProtocolFault): Ending {
  return {
    code: reason === Reason.unsupportedVersion ? 'unsupported-version' : 'malformed-packet',
    why: message,
    reason,
  }
}

const PUBLIC_CODES: EndingCode[] = [
  'malformed-packet',
  'oversize-packet',
  'keepalive-timeout',
  'unreleased-limit',
  'slow-reader',
  'login-expired',
]

/** The Reason String for the client. Other endings get none, as they could reveal users, paths or other clients. */
export const publicWhy = ({ code, why }: Ending): string | undefined => (PUBLIC_CODES.includes(code) ? why : undefined)

/** Why a session ended. */
export type SessionEnd =
  'disconnected' | 'expired' | 'clean-start' | 'deleted' | 'abandoned' | 'owner-left' | 'id-collision'
