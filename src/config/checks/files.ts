import type { KeyObject, X509Certificate } from 'node:crypto'
import { accessSync, constants, existsSync, statSync } from 'node:fs'
import { dirname, isAbsolute } from 'node:path'
import type { CertificatePaths, Config } from '../config.js'
import type { KeyPath, Report } from '../diagnostic.js'
import { certificatesIn, privateKeyIn, readPem, revocationListsIn } from '../formats/pem.js'
import { readTextFile, systemCause } from '../formats/text-file.js'
import type { Settings } from '../schema/schema.js'
import { boundPorts } from './listeners.js'

const EXPIRY_NOTICE_MS = 30 * 86_400_000
/** More than this is a system's bundle, in which some authority has always expired. */
const MAX_OWN_AUTHORITIES = 20

/** The files and folders that the config names. */
export function checkFiles(settings: Settings, config: Config, report: Report): void {
  const { certificate, bridges, cluster, plugins, logger } = config
  if (certificate && boundPorts(settings, config).some((port) => port.encrypted && !port.certificate)) {
    checkCertificates(certificate, ['certificate'], report)
  }
  config.listen.forEach((listener, index) => {
    if (listener.certificate) checkCertificates(listener.certificate, ['listen', index, 'certificate'], report)
  })
  bridges.forEach((bridge, index) => {
    checkClientCertificates(bridge.certificate, ['bridges', index, 'certificate'], report)
  })
  checkClientCertificates(cluster?.certificate, ['cluster', 'certificate'], report)
  readFile(cluster?.credentials, ['cluster', 'credentials'], report, readTextFile)
  plugins.forEach(({ module }, index) => {
    if (isAbsolute(module)) readFile(module, ['plugins', index, 'module'], report, readTextFile)
  })
  if (settings.storage.dir) checkWritable(settings.storage.dir, ['storage', 'dir'], report)
  if (logger.path) checkWritable(dirname(logger.path), ['logger', 'path'], report)
}

function readFile<Content>(
  file: string | undefined,
  path: KeyPath,
  report: Report,
  read: (file: string) => Content,
): Content | undefined {
  return file === undefined ? undefined : report.attempt(path, () => read(file))
}

function checkClientCertificates(files: CertificatePaths | undefined, path: KeyPath, report: Report): void {
  if (!files) return
  if (!files.cert !== !files.key && !report.failed(...path)) {
    report.error(path, 'cert and key go together', 'Give both, or neither.')
  }
  checkCertificates(files, path, report)
}

function checkCertificates(files: CertificatePaths, path: KeyPath, report: Report): void {
  const authorities = readFile(files.ca, [...path, 'ca'], report, parseCertificates)
  const chain = readFile(files.cert, [...path, 'cert'], report, parseCertificates)
  const key = readFile(files.key, [...path, 'key'], report, parseKey)
  readFile(files.crl, [...path, 'crl'], report, (file) => revocationListsIn(readPem(file), 'the file'))
  if (files.crl && !files.ca && !report.failed(...path)) report.error([...path, 'crl'], 'needs a ca', 'Add one.')
  if (chain && key && !chain[0].checkPrivateKey(key)) {
    const fix = 'Use the key that the certificate was made with. In a chain, that certificate comes first.'
    report.error([...path, 'key'], `the key does not match the certificate in ${files.cert}`, fix)
  }
  if (authorities && authorities.length <= MAX_OWN_AUTHORITIES)
    for (const one of authorities) checkDates(one, [...path, 'ca'], report)
  for (const one of chain ?? []) checkDates(one, [...path, 'cert'], report)
}

const parseCertificates = (file: string): X509Certificate[] => certificatesIn(readPem(file), 'the file')
const parseKey = (file: string): KeyObject => privateKeyIn(readPem(file), 'the file')

/** Only warnings: the other listeners still work, and an edge machine may start before it knows the time. */
function checkDates({ subject, validFrom, validTo }: X509Certificate, path: KeyPath, report: Report): void {
  const name = `the certificate of ${subject?.split('\n').at(-1) ?? 'an unnamed subject'}`
  const day = (date: string): string => new Date(date).toISOString().slice(0, 10)
  const left = Date.parse(validTo) - Date.now()
  if (Date.parse(validFrom) > Date.now()) {
    report.warning(path, `${name} is not valid until ${day(validFrom)}`, "Check this machine's clock.")
  } else if (left < EXPIRY_NOTICE_MS) {
    report.warning(path, `${name} ${left < 0 ? 'expired' : 'expires'} on ${day(validTo)}`, 'Renew it.')
  }
}

/** The path itself, or the closest one above it that exists. */
export const nearestExisting = (path: string): string => (existsSync(path) ? path : nearestExisting(dirname(path)))

/**
 * Lack of permission is only a warning, because the broker may run as a different user than the one who checks its
 * config.
 */
function checkWritable(folder: string, path: KeyPath, report: Report): void {
  if (/\/~(\/|$)/.test(folder)) {
    report.warning(path, `~ is not the home folder here, so this is in ${folder}`, "Write '{{.HOME}}' in its place.")
  }
  const existing = nearestExisting(folder)
  if (!statSync(existing).isDirectory()) {
    report.error(path, `${existing} is not a folder`, 'Choose another place.')
    return
  }
  try {
    accessSync(existing, constants.W_OK)
  } catch (error) {
    report.warning(path, `cannot write in ${existing}: ${systemCause(error)}`, "Give it to the broker's user.")
  }
}
