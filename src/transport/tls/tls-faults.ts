import { codeOf, explainSocketError, type TransportFault } from '../fault.js'
import { FIRST_BYTE } from '../handshake.js'

type Explanation = [code: TransportFault['code'], why: string]

// Matched by pattern, because the prefix of an alert's code differs between OpenSSL versions.
const HANDSHAKE_ERRORS: [RegExp, ...Explanation][] = [
  [/ALERT_UNKNOWN_CA$/, 'certificate', 'the client does not trust the CA that signed our certificate: give it that CA'],
  [
    /ALERT_CERTIFICATE_EXPIRED$/,
    'certificate',
    'the client says that our certificate has expired: check it and the clock',
  ],
  [
    /ALERT_(BAD_CERTIFICATE|CERTIFICATE_\w+|UNSUPPORTED_CERTIFICATE|DECRYPT_ERROR|INTERNAL_ERROR)$/,
    'certificate',
    'the client rejected our certificate: check that it trusts our CA, and uses a host name that the certificate lists',
  ],
  [
    /^(ECONNRESET|EPIPE)$|UNEXPECTED_EOF|BAD_RECORD_MAC$/,
    'certificate',
    'the client gave up in the TLS handshake, most likely because it does not trust our certificate',
  ],
  [
    /UNSUPPORTED_PROTOCOL$|VERSION_TOO_LOW$|ALERT_PROTOCOL_VERSION$/,
    'handshake',
    'the client offers only TLS versions older than 1.2, or than minTls',
  ],
  [/NO_SHARED_|NO_SUITABLE_/, 'handshake', 'the client offers no cipher that suits us and our certificate'],
]

const UNTRUSTED = 'is not signed by certificate.ca'
const VERIFY_ERRORS: Record<string, string> = {
  CERT_HAS_EXPIRED: 'has expired, or its CA has',
  CERT_REVOKED: 'is revoked',
  CRL_HAS_EXPIRED: 'cannot be checked, because a list in certificate.crl has expired',
  UNABLE_TO_GET_CRL: 'cannot be checked, because certificate.crl lacks the list of an authority in its chain',
  CERT_NOT_YET_VALID: "is not valid yet by this machine's clock",
  INVALID_PURPOSE: 'is not meant for clients (its extended key usage lacks clientAuth)',
  UNABLE_TO_GET_ISSUER_CERT: 'cannot be checked, because certificate.ca lacks the root CA',
  CERT_SIGNATURE_FAILURE: UNTRUSTED,
  DEPTH_ZERO_SELF_SIGNED_CERT: UNTRUSTED,
  SELF_SIGNED_CERT_IN_CHAIN: UNTRUSTED,
  UNABLE_TO_GET_ISSUER_CERT_LOCALLY: UNTRUSTED,
  UNABLE_TO_VERIFY_LEAF_SIGNATURE: UNTRUSTED,
}

export function explainHandshakeError(error: Error): Explanation {
  const known = HANDSHAKE_ERRORS.find(([pattern]) => pattern.test(codeOf(error)))
  return known ? [known[1], known[2]] : ['handshake', `the TLS handshake failed: ${explainSocketError(error)}`]
}

export function explainVerifyError(code: string): string {
  return VERIFY_ERRORS[code] ?? `failed a check (${code})`
}

/** Why a client's first bytes are not TLS, if they are not. */
export function explainNotTls(bytes: Buffer): string | undefined {
  if (bytes[0] === FIRST_BYTE.tls) return undefined
  if (bytes[0] === FIRST_BYTE.mqtt) return 'MQTT without TLS on a TLS port: turn TLS on in the client'
  if (/^[A-Z]+ \//.test(bytes.toString('latin1', 0, 16))) {
    return 'HTTP or WebSocket without TLS on a TLS port: turn TLS on in the client'
  }
  return 'something other than TLS on a TLS port'
}
