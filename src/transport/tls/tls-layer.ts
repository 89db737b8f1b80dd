import { constants, X509Certificate } from 'node:crypto'
import type { Socket } from 'node:net'
import { createServer, type Server, type TLSSocket } from 'node:tls'
import { isDeepStrictEqual } from 'node:util'
import type { ListenerConfig } from '../../config/config.js'
import { startsProxyHeader, UNEXPECTED_PROXY_HEADER } from '../../mqtt/foreign.js'
import { messageOf, UserError } from '../../text/user-error.js'
import { explainSocketError } from '../fault.js'
import type { Handshake, Layer } from '../handshake.js'
import { socketUnder } from '../tcp-wire.js'
import {
  type CertificateFiles,
  type CertificatePaths,
  type CertificateSummary,
  checkCertificateFiles,
  readCertificateFiles,
} from './certificate-files.js'
import { explainHandshakeError, explainNotTls, explainVerifyError } from './tls-faults.js'

/**
 * How often the certificate files are read again. Unlike watching them, polling notices a swapped link or folder too.
 */
export const RENEWAL_CHECK_MS = 2000

export interface TlsOptions extends Pick<ListenerConfig, 'minTls' | 'ciphers'> {
  /** Whether clients are asked for a certificate, given a `ca`. */
  usesCertificates: boolean
}

interface LoadedCertificate {
  paths: CertificatePaths
  files: CertificateFiles
  summary: CertificateSummary
  /** Never listens: it is given accepted sockets. A new server cannot resume TLS sessions that an old CA verified. */
  server: Server
}

/** TLS for the listeners that share these settings. Certificates are reloaded when their files change. */
export class TlsLayer {
  private loaded: LoadedCertificate
  private readonly pending = new WeakMap<Socket, { handshake: Handshake; next: Layer; requireCertificate: boolean }>()
  private readonly timer: NodeJS.Timeout
  private problem = { why: '', checks: 0 }

  constructor(
    paths: CertificatePaths,
    private readonly options: TlsOptions,
    private readonly warn: (why: string) => void,
  ) {
    this.loaded = this.load(paths, readCertificateFiles(paths))
    this.timer = setInterval(() => this.checkForRenewal(), RENEWAL_CHECK_MS).unref()
  }

  get summary(): CertificateSummary {
    return this.loaded.summary
  }

  /** Reads the files, and returns the function that puts them to use. */
  prepareReload(paths: CertificatePaths): () => void {
    const loaded = this.load(paths, readCertificateFiles(paths))
    return () => {
      this.loaded = loaded
    }
  }

  close(): void {
    clearInterval(this.timer)
  }

  around(next: Layer, requireCertificate: boolean): Layer {
    return (socket, handshake) => {
      handshake.awaiting = 'the TLS handshake'
      socket.once('data', (first) => {
        if (startsProxyHeader(first[0], first[1])) return handshake.fail('proxy-header', UNEXPECTED_PROXY_HEADER)
        const mistake = explainNotTls(first)
        if (mistake) return handshake.fail('wrong-transport', mistake)
        socket.pause().unshift(first)
        this.pending.set(socket, { handshake, next, requireCertificate })
        this.loaded.server.emit('connection', socket)
      })
    }
  }

  private load(paths: CertificatePaths, files: CertificateFiles): LoadedCertificate {
    const summary = checkCertificateFiles(files, paths)
    const requestCert = files.ca !== undefined && this.options.usesCertificates
    const server = this.serverFor(files, summary, requestCert)
    server.on('secureConnection', (socket) => this.secured(socket, requestCert))
    server.on('tlsClientError', (error, socket) => {
      this.pending.get(socketUnder(socket))?.handshake.fail(...explainHandshakeError(error))
    })
    if (summary.expires < Date.now()) {
      this.warn(`our certificate ${summary.file} expired on ${new Date(summary.expires).toISOString()}: renew it`)
    }
    return { paths, files, summary, server }
  }

  private serverFor(files: CertificateFiles, { file }: CertificateSummary, requestCert: boolean): Server {
    try {
      // `ca` replaces Node's own CAs. A client without a certificate from it can still log in with a password.
      return createServer({
        ...files,
        requestCert,
        rejectUnauthorized: false,
        minVersion: this.options.minTls ?? 'TLSv1.2',
        ciphers: this.options.ciphers,
        secureOptions: constants.SSL_OP_NO_RENEGOTIATION,
      })
    } catch (error) {
      throw new UserError(`Cannot use the certificate ${file}: ${explainSocketError(error)}`)
    }
  }

  private secured(socket: TLSSocket, askedForCertificate: boolean): void {
    const pending = this.pending.get(socketUnder(socket))
    if (pending === undefined) return
    this.pending.delete(socketUnder(socket))
    const { handshake, next, requireCertificate } = pending
    const problem = askedForCertificate ? identify(socket, handshake) : undefined
    if (requireCertificate && handshake.peer.certificate === undefined)
      return handshake.fail('certificate', problem ?? 'the client sent no certificate, and this listener requires one')
    if (problem !== undefined) handshake.note('certificate', `${problem}, so it is ignored`)
    next(socket, handshake)
  }

  private checkForRenewal(): void {
    const { paths, files } = this.loaded
    try {
      const current = readCertificateFiles(paths)
      if (!isDeepStrictEqual(current, files)) this.loaded = this.load(paths, current)
      this.problem = { why: '', checks: 0 }
    } catch (error) {
      const why = messageOf(error)
      if (why !== this.problem.why) this.problem = { why, checks: 0 }
      // Warn at the second failure: the first may have come between the writes of the certificate and the key.
      if (++this.problem.checks === 2) this.warn(`${why}; the previous certificate stays in use`)
    }
  }
}

/** Gives the peer its certificate. Returns what is wrong with it, if it sent one that is not trusted. */
function identify(socket: TLSSocket, handshake: Handshake): string | undefined {
  const leaf = socket.getPeerCertificate()
  if (leaf?.raw === undefined) return undefined
  const name: unknown = leaf.subject?.CN
  // A certificate with several common names is treated as having none.
  const commonName = typeof name === 'string' ? name : undefined
  const problem = verifyErrorOf(socket, Date.parse(leaf.valid_to))
  if (problem === undefined) {
    handshake.peer.certificate = { commonName, serialNumber: leaf.serialNumber, fingerprint256: leaf.fingerprint256 }
    if (handshake.peer.rules?.login === 'subject') handshake.peer.certificate.subject = subjectOf(leaf.raw)
    return undefined
  }
  const which = commonName === undefined ? `with serial number ${leaf.serialNumber}` : `of "${commonName}"`
  return `the client certificate ${which} ${explainVerifyError(problem)}`
}

/** In the form of RFC 2253, as `openssl x509 -subject -nameopt RFC2253` prints it. Node has escaped all but non-ASCII. */
function subjectOf(certificate: Buffer): string | undefined {
  const subject = new X509Certificate(certificate).subject?.split('\n').reverse().join(',')
  return subject?.replace(/[^ -~]+/g, (text) => encodeURIComponent(text).replaceAll('%', '\\'))
}

function verifyErrorOf(socket: TLSSocket, expires: number): string | undefined {
  if (!socket.authorized) return String(socket.authorizationError)
  // A resumed TLS session keeps the result of its first handshake, so the certificate may have expired since.
  return expires < Date.now() ? 'CERT_HAS_EXPIRED' : undefined
}
