import type { Config } from '../../config/config.js'
import { certificatesIn, privateKeyIn, readPem, revocationListsIn } from '../../config/formats/pem.js'
import { UserError } from '../../text/user-error.js'

export type CertificatePaths = Config['certificate']

/** The text of the `certificate` files. */
export interface CertificateFiles {
  cert: string
  key: string
  ca?: string
  crl?: string[]
}

export interface CertificateSummary {
  file: string
  subject: string
  /** In ms since 1970. */
  expires: number
}

export function readCertificateFiles(paths: CertificatePaths): CertificateFiles {
  if (paths?.cert === undefined || paths.key === undefined) {
    throw new UserError('A TLS listener needs a certificate', 'Set certificate.cert and certificate.key.')
  }
  const ca = paths.ca === undefined ? undefined : readPem(paths.ca)
  const crl =
    paths.crl === undefined ? undefined : revocationListsIn(readPem(paths.crl), `certificate.crl ${paths.crl}`)
  return { cert: readPem(paths.cert), key: readPem(paths.key), ca, crl }
}

/** Needed because Node accepts a truncated or empty CA file, and a key of a different type than the certificate's. */
export function checkCertificateFiles(files: CertificateFiles, paths: CertificatePaths): CertificateSummary {
  const file = paths?.cert ?? ''
  const [leaf] = certificatesIn(files.cert, `certificate.cert ${file}`)
  if (files.ca !== undefined) certificatesIn(files.ca, `certificate.ca ${paths?.ca}`)
  if (!leaf.checkPrivateKey(privateKeyIn(files.key, `certificate.key ${paths?.key}`))) {
    throw new UserError(
      `certificate.key ${paths?.key} is not the key of ${file}`,
      "Give the matching key, and put the server's own certificate first in its file.",
    )
  }
  // A certificate that has only alternative names has no subject.
  const subject = leaf.subject?.replaceAll('\n', ', ') ?? leaf.subjectAltName
  return { file, subject, expires: Date.parse(leaf.validTo) }
}
