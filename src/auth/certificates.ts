import { UserError } from '../text/user-error.js'
import type { Peer } from './access.js'
import type { PrincipalConfig } from './principals.js'

type Certificate = NonNullable<Peer['certificate']>

/** Returns the number in decimal, as OpenEdge writes it. Hex needs `0x` or colons, since `1000` could be either. */
export function parseSerialNumber(text: string): string {
  if (/^(\d{1,80}|0x[\da-f]{1,64})$/i.test(text)) return BigInt(text).toString()
  if (/^[\da-f]{2}(:[\da-f]{2}){1,31}$/i.test(text)) return BigInt(`0x${text.replaceAll(':', '')}`).toString()
  throw new UserError('is not a serial number', 'Write it in decimal, or put 0x before the hex that openssl prints.')
}

const bareHex = (text: string): string => text.replaceAll(':', '').toLowerCase()

export function parseFingerprint(text: string): string {
  if (/^[\da-f]{64}$/.test(bareHex(text))) return bareHex(text)
  throw new UserError('is not a SHA-256 fingerprint', 'Take it from `openssl x509 -noout -fingerprint -sha256`.')
}

/** What a certificate must have to log in as this principal, such as `serial 42` or `CN sensor`. */
export function claimOf({
  username,
  serialnumber,
  fingerprint,
}: Pick<PrincipalConfig, 'username' | 'serialnumber' | 'fingerprint'>): string {
  if (fingerprint)
    return serialnumber ? `fingerprint ${fingerprint} with serial ${serialnumber}` : `fingerprint ${fingerprint}`
  return serialnumber ? `serial ${serialnumber}` : `CN ${username}`
}

/** Every claim that a certificate satisfies, the most specific first. */
export function claimsOf({ commonName, serialNumber, fingerprint256 }: Certificate): string[] {
  const fingerprint = `fingerprint ${bareHex(fingerprint256)}`
  // A negative serial number, which some authorities have issued, matches no principal.
  const serial = `serial ${/^[\da-f]+$/i.test(serialNumber) ? BigInt(`0x${serialNumber}`) : 'none'}`
  const claims = [`${fingerprint} with ${serial}`, fingerprint, serial]
  // Node gives a list for a subject with several common names. Such a subject matches no principal by CN.
  return typeof commonName === 'string' ? [...claims, `CN ${commonName}`] : claims
}
