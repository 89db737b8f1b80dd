import { once } from 'node:events'
import { createServer, type RequestListener, type Server, type ServerOptions } from 'node:http'
import type { AddressInfo } from 'node:net'
import { isDeepStrictEqual } from 'node:util'
import type { Config } from '../../config/config.js'
import { parseEndpoint } from '../../config/formats/urls.js'
import { bindFailure } from '../../transport/listener.js'
import {
  type CertificateFiles,
  checkCertificateFiles,
  readCertificateFiles,
} from '../../transport/tls/certificate-files.js'
import type { ApiContext } from '../context.js'
import type { Responder } from './responder.js'
import { TokenGuard } from './token-guard.js'

/** These limits keep idle or slow connections from using up the file descriptors that MQTT clients need. */
const MAX_CONNECTIONS = 256
const HEADERS_TIMEOUT_MS = 10_000
const LIMITS: ServerOptions = {
  headersTimeout: HEADERS_TIMEOUT_MS,
  requestTimeout: 120_000,
  connectionsCheckingInterval: 2000,
}

/** The API on `api.listen`, behind its tokens. */
export class HttpListener {
  private readonly guard: TokenGuard
  private server: Server | undefined

  constructor(
    private readonly context: Pick<ApiContext, 'config' | 'log'>,
    private readonly responder: Responder,
  ) {
    this.guard = new TokenGuard((address) => context.log.warn({ address }, 'the API refused a wrong token'))
  }

  async listen(listen: string): Promise<{ server: Server; url: string }> {
    const { scheme, host, port } = parseEndpoint(listen, ['http', 'https'])
    const answer: RequestListener = (request, response) =>
      this.responder.respond(request, response, (needed, signal) => this.guard.check(request, needed, signal))
    this.reload(this.context.config)
    const server = scheme === 'https' ? await this.secureServer(answer) : createServer(LIMITS, answer)
    server.maxConnections = MAX_CONNECTIONS
    await once(server.listen({ host: host || undefined, port }), 'listening').catch((error) => {
      server.close()
      throw bindFailure(`${listen} (api.listen)`, error)
    })
    this.server = server
    return { server, url: listen.replace(/:0+(?=\/|$)/, `:${(server.address() as AddressInfo).port}`) }
  }

  reload({ api }: Config): void {
    if (this.guard.setTokens(api?.tokens ?? []) && this.server) this.responder.revokeStreams()
  }

  private async secureServer(answer: RequestListener): Promise<Server> {
    const https = await import('node:https')
    const { RENEWAL_CHECK_MS } = await import('../../transport/tls/tls-layer.js')
    let files = readCertificateFiles(this.context.config.certificate)
    checkCertificateFiles(files, this.context.config.certificate)
    const contextOf = ({ cert, key }: CertificateFiles) => ({ cert, key, minVersion: 'TLSv1.2' }) as const
    const server = https.createServer({ ...LIMITS, ...contextOf(files), handshakeTimeout: HEADERS_TIMEOUT_MS }, answer)
    const renewal = setInterval(() => {
      try {
        const { certificate } = this.context.config
        const current = readCertificateFiles(certificate)
        if (isDeepStrictEqual(current, files)) return
        checkCertificateFiles(current, certificate)
        server.setSecureContext(contextOf(current))
        files = current
      } catch {
        // A renewal may be half written. The current certificate stays until the files are valid again.
      }
    }, RENEWAL_CHECK_MS).unref()
    return server.once('close', () => clearInterval(renewal))
  }
}
