import { Reason } from '../mqtt/reasons.js'
import { UserError } from '../text/user-error.js'
import { CLOSED_BY_BROKER, NOTHING_LISTENS, UNTRUSTED } from './dial.js'

const OPENING_FIXES: Record<string, string | undefined> = {
  [CLOSED_BY_BROKER]: 'That port may want mqtts://, ws:// or wss://, or an old broker --protocol 3.1.1.',
  [NOTHING_LISTENS]: 'Start a broker with `hubctl serve`, or name another with --url.',
  [UNTRUSTED]: 'Name the PEM file with --ca.',
}
const LOGIN_FIXES: Record<number, string | undefined> = {
  [Reason.unsupportedVersion]: 'Try --protocol 3.1.1.',
  [Reason.badCredentials]: 'Give --username, and the password in HUBCTL_PASSWORD.',
  [Reason.notAuthorized]: 'Check --username, the password in HUBCTL_PASSWORD, and that the client id is free.',
}

/** Why a connection to a broker ended. */
export interface DisconnectCause {
  why: string
  /** Set if the broker ended the connection, with the code that it sent in CONNACK or DISCONNECT, if any. */
  byRemote?: { reason?: number }
  fix?: string
}

/** A lost or failed connection, as an error for a command's user. */
export class ConnectionError extends UserError {
  constructor(
    readonly disconnectCause: DisconnectCause,
    url: string,
    opening: boolean,
  ) {
    const { why, byRemote, fix } = disconnectCause
    const openingFix = opening ? (OPENING_FIXES[why] ?? LOGIN_FIXES[byRemote?.reason ?? 0]) : undefined
    super(`${opening ? 'Cannot connect to' : 'Lost the connection to'} ${url}: ${why}`, openingFix ?? fix)
  }
}
