import { messageOf } from '../text/user-error.js'

/** A failure that the broker cannot see: it came before there was a wire, or concerns our own certificate. */
export interface TransportFault {
  /** `handshake`: too slow, malformed, or nothing in common. `accept`: the system refuses us new connections. */
  code: 'wrong-transport' | 'certificate' | 'handshake' | 'accept'
  /** The client's. Empty if the fault is no one client's. */
  address: string
  listener: string
  why: string
}

export type ReportFault = (fault: TransportFault) => void

export const CLOSED_BY_CLIENT = 'connection closed by the client'

const SOCKET_ERRORS: Record<string, string> = {
  ECONNRESET: 'connection reset by the client',
  EPIPE: CLOSED_BY_CLIENT,
  ETIMEDOUT: 'the network stopped answering',
  EHOSTUNREACH: 'the client can no longer be reached',
  ENETUNREACH: "the client's network can no longer be reached",
}

export function codeOf(error: unknown): string {
  return (error as NodeJS.ErrnoException).code ?? ''
}

export function explainSocketError(error: unknown): string {
  // OpenSSL's `message` is a trace of its own source; `reason` is the readable part.
  return SOCKET_ERRORS[codeOf(error)] ?? (error as { reason?: string }).reason ?? messageOf(error)
}
