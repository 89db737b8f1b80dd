import { createPublicKey, createSecretKey } from 'node:crypto'
import { createRemoteJWKSet, errors, type JWTVerifyGetKey, jwtVerify } from 'jose'
import { nameFault } from '../mqtt/utf8.js'
import { isoTime } from '../text/phrases.js'
import { messageOf } from '../text/user-error.js'
import type { Login } from './access.js'
import type { JwtConfig } from './principals.js'

/** The year 10000. A larger `exp` was given in milliseconds, and would never be reached. */
const MAX_EXPIRY_SECONDS = 253_402_300_800

export type TokenChecker = (token: string) => Promise<Login>

/** The key set could not be fetched or read, so the token may well be good. */
class KeysUnavailable extends Error {}

const refuse = (why: string): Login => ({ refused: 'bad-credentials', why: `its token ${why}` })

function keysOf({ secret, publicKey, jwks }: JwtConfig): JWTVerifyGetKey {
  if (jwks === undefined) {
    const key = secret === undefined ? createPublicKey(publicKey as string) : createSecretKey(Buffer.from(secret))
    return () => key
  }
  const remote = createRemoteJWKSet(new URL(jwks))
  return (header, token) =>
    remote(header, token).catch((error: unknown) => {
      if (error instanceof errors.JWKSNoMatchingKey || error instanceof errors.JWKSMultipleMatchingKeys) throw error
      throw new KeysUnavailable(messageOf((error as Error).cause ?? error))
    })
}

/** Never quotes the token. */
function explain(error: unknown, { algorithms }: JwtConfig): Login {
  if (error instanceof KeysUnavailable)
    return { refused: 'unavailable', why: `the keys at jwt.jwks cannot be fetched: ${error.message}` }
  if (error instanceof errors.JWTExpired)
    return refuse(`expired at ${isoTime(1000 * Math.max(0, Number(error.payload.exp)))}`)
  if (error instanceof errors.JWTClaimValidationFailed) {
    if (error.reason === 'missing') return refuse(`has no ${error.claim}`)
    return refuse(error.claim === 'nbf' ? "is not valid yet by this machine's clock" : `has the wrong ${error.claim}`)
  }
  if (error instanceof errors.JOSEAlgNotAllowed) return refuse(`is not signed with ${algorithms.join(' or ')}`)
  if (error instanceof errors.JWSSignatureVerificationFailed) return refuse('has a wrong signature')
  if (error instanceof errors.JWKSNoMatchingKey) return refuse('is signed with a key that is not at jwt.jwks')
  if (error instanceof errors.JWKSMultipleMatchingKeys) return refuse('does not say by a kid which key signed it')
  return refuse('is malformed')
}

/** Checks JSON Web Tokens. The config decides the key and the algorithms, never the token. */
export function createTokenChecker(config: JwtConfig): TokenChecker {
  const keys = keysOf(config)
  const { algorithms, issuer, audience } = config
  return (token) =>
    jwtVerify(token, keys, { algorithms, issuer, audience, requiredClaims: ['exp', 'sub'] }).then(
      ({ payload: { sub, exp = 0 } }) => {
        if (typeof sub !== 'string' || sub === '' || nameFault(sub)) return refuse('has a sub that is no user name')
        if (exp > MAX_EXPIRY_SECONDS) return refuse('has an exp that is not in seconds since 1970')
        return { identity: { kind: 'token', username: sub, expiresAt: 1000 * exp } }
      },
      (error: unknown) => explain(error, config),
    )
}
