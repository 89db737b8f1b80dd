import { createPublicKey, type KeyObject } from 'node:crypto'
import { JWT_ALGORITHMS, type JwtConfig } from '../../auth/principals.js'
import { UserError } from '../../text/user-error.js'
import type { Config } from '../config.js'
import type { Report } from '../diagnostic.js'
import { readPem } from '../formats/pem.js'

/** RFC 7518 asks for a secret as long as the hash. */
const GOOD_SECRET_BYTES = 32
const MIN_SECRET_BYTES = 16
const MIN_RSA_BITS = 2048
const CURVES: Record<string, string> = { prime256v1: 'ES256', secp384r1: 'ES384', secp521r1: 'ES512' }
const KEY_FIX =
  'Give the PEM file of a public key or certificate: RSA of 2048 bits or more, P-256, P-384, P-521 or Ed25519.'

const algorithmsLike = (pattern: RegExp): string[] => JWT_ALGORITHMS.filter((name) => pattern.test(name))

/** Checks the `jwt` section, reads its key into the config, and pins the algorithms to those that suit the key. */
export function checkJwt({ jwt }: Config, report: Report): void {
  if (jwt === undefined || report.failed('jwt')) return
  if ([jwt.secret, jwt.key, jwt.jwks].filter((each) => each !== undefined).length !== 1) {
    report.error(['jwt'], 'needs exactly one of secret, key and jwks', 'Give the one that your tokens are signed for.')
    return
  }
  if (jwt.secret !== undefined) checkSecret(jwt.secret, report)
  if (jwt.jwks !== undefined && jwt.audience === undefined) {
    const fix = 'Set jwt.audience.'
    report.warning(['jwt', 'jwks'], 'tokens that these keys sign for any other service are accepted too', fix)
  }
  const suitable =
    jwt.key === undefined
      ? algorithmsLike(jwt.jwks === undefined ? /^HS/ : /^(?!HS)/)
      : report.attempt(['jwt', 'key'], () => readKey(jwt, jwt.key as string))
  if (suitable === undefined) return
  const unsuitable = jwt.algorithms.find((name) => !suitable.includes(name))
  if (unsuitable)
    report.error(['jwt', 'algorithms'], `${unsuitable} does not suit the key`, `Use ${suitable.join(', ')}.`)
  if (jwt.algorithms.length === 0) jwt.algorithms = suitable
}

function checkSecret(secret: string, report: Report): void {
  const bytes = Buffer.byteLength(secret)
  if (secret.includes('-----BEGIN'))
    report.error(['jwt', 'secret'], 'is a key, with which anybody could sign', 'Give its file as jwt.key.')
  else if (bytes < GOOD_SECRET_BYTES) {
    report[bytes < MIN_SECRET_BYTES ? 'error' : 'warning'](
      ['jwt', 'secret'],
      'is short enough to be guessed from one token',
      `Use ${GOOD_SECRET_BYTES} random characters or more, as from \`openssl rand -hex 32\`.`,
    )
  }
}

/** Returns the algorithms that the key can verify. */
function readKey(jwt: JwtConfig, file: string): string[] {
  const pem = readPem(file)
  let key: KeyObject
  try {
    key = createPublicKey(pem)
  } catch {
    throw new UserError(`${file} holds no public key`, KEY_FIX)
  }
  jwt.publicKey = key.export({ type: 'spki', format: 'pem' }).toString()
  const { modulusLength = 0, namedCurve = '' } = key.asymmetricKeyDetails ?? {}
  if (key.asymmetricKeyType === 'rsa' && modulusLength >= MIN_RSA_BITS) return algorithmsLike(/^[RP]S/)
  if (key.asymmetricKeyType === 'ed25519') return algorithmsLike(/^Ed/)
  if (namedCurve in CURVES) return [CURVES[namedCurve]]
  throw new UserError(`${file} holds a kind of key that hubctl does not accept`, KEY_FIX)
}
