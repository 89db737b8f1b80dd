import { messageOf } from '../text/user-error.js'

/**
 * A failure that the broker core cannot see: it happened before the connection had a wire, or concerns our own
 * certificate.
 */
export interface TransportFault {
  /**
   * `handshake`: too slow, malformed, or no common version or cipher. `accept`: the system cannot accept connections.
   */
  code: 'wrong-transport' | 'proxy-header' | 'certificate' | 'handshake' | 'accept'
  /** The client's address. Empty if the fault does not concern one client. */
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
  // OpenSSL's `message` includes locations in its source code; `reason` is the readable part.
  return SOCKET_ERRORS[codeOf(error)] ?? (error as { reason?: string }).reason ?? messageOf(error)
}
