import { isIPv4 } from 'node:net'
import { rangeTest } from '../auth/addresses.js'
import type { Accept } from '../broker/ports/wire.js'
import type { CertificatePaths, Config, ListenerConfig } from '../config/config.js'
import { Serial } from '../pacing/serial.js'
import { UserError } from '../text/user-error.js'
import { AcceptPriority } from './accept-priority.js'
import type { ReportFault } from './fault.js'
import type { Layer } from './handshake.js'
import { Listener, type ListenerStatus } from './listener.js'
import type { IsProxy } from './proxy/forwarded.js'
import { mqttLayer } from './socket-wire.js'
import type { CertificateSummary } from './tls/certificate-files.js'
import type { TlsLayer } from './tls/tls-layer.js'

export type { TransportFault } from './fault.js'
export type { CertificateSummary, ListenerStatus }

/** How long `stop` waits for clients to read the last packet that the broker wrote to them. */
const STOP_GRACE_MS = 500

export type TransportConfig = Pick<Config, 'listen' | 'certificate' | 'origins'> & {
  limits: Pick<Config['limits'], 'packetSize'>
}

/** Every port that MQTT clients connect to. */
export class Listeners {
  private readonly listeners: Listener[]
  /** Listeners with the same TLS settings share a layer. `own` is unset if they use the top-level `certificate`. */
  private readonly tls = new Map<string, { layer: TlsLayer; own?: CertificatePaths }>()
  /** Binding is asynchronous, so a restart or stop waits for the previous restart. */
  private readonly restarts = new Serial()

  constructor(
    private config: TransportConfig,
    accept: Accept,
    private readonly report: ReportFault,
  ) {
    const acceptPriority = new AcceptPriority()
    this.listeners = config.listen.map((listener) => new Listener(listener, accept, report, acceptPriority))
  }

  /** Binds every listener, or none. */
  async start(): Promise<void> {
    try {
      for (const listener of this.listeners) await this.listen(listener)
    } catch (error) {
      await this.stop()
      throw error
    }
  }

  /** Applies to the listener with that URL, or to all. */
  stopAccepting(url?: string): void {
    for (const listener of url === undefined ? this.listeners : [this.find(url)]) listener.stopAccepting()
  }

  /** Also ends the connections that are still open. */
  async stop(): Promise<void> {
    await this.restarts.idle()
    this.stopAccepting()
    for (const { layer } of this.tls.values()) layer.close()
    await Promise.all(this.listeners.map(({ connections }) => connections.end('the broker stopped', STOP_GRACE_MS)))
  }

  list(): ListenerStatus[] {
    return this.listeners.map((listener) => listener.status())
  }

  /** Closes the port and disconnects its clients. */
  stopOne(url: string): ListenerStatus {
    return this.halt(url, 'its listener was stopped').status()
  }

  /** Disconnects the listener's clients, if it is running, and binds the same port again. */
  async restart(url: string): Promise<ListenerStatus> {
    const listener = this.find(url)
    await this.restarts.run(() => this.listen(this.halt(url, 'its listener was restarted')))
    return listener.status()
  }

  /** New connections get the new certificates, origins and packet size. If it throws, nothing has changed. */
  reload(config: TransportConfig): void {
    const steps = [...this.tls.values()].map(({ layer, own }) => layer.prepareReload(own ?? config.certificate))
    for (const apply of steps) apply()
    this.config = { ...config, listen: this.config.listen }
  }

  /** Of the certificates that are now presented to TLS clients, the first to expire. */
  certificate(): CertificateSummary | undefined {
    return [...this.tls.values()].map(({ layer }) => layer.summary).sort((a, b) => a.expires - b.expires)[0]
  }

  private async listen(listener: Listener): Promise<void> {
    // [::] accepts IPv4 clients too, unless an IPv4 listener has the same port.
    const { host, port } = listener.config
    const sharesPort = this.config.listen.some((other) => other.port === port && port !== 0 && isIPv4(other.host))
    await listener.listen(await this.layerOf(listener.config), host === '::' && sharesPort)
  }

  /** TLS, HTTP and `ws` cost time and memory, so each is loaded only for a listener that needs it. */
  private async layerOf(listener: ListenerConfig): Promise<Layer | undefined> {
    const { transport, path, proxies, requireCertificate = false } = listener
    if (transport === 'tcp' && path === undefined && proxies === undefined) return undefined
    const isProxy = proxies ? rangeTest(proxies) : () => false
    const webSocket = transport === 'ws' || transport === 'wss'
    let layer = webSocket ? await this.webSocketLayer(isProxy) : mqttLayer
    if (transport === 'tls' || transport === 'wss')
      layer = (await this.tlsLayer(listener)).around(layer, requireCertificate)
    if (proxies === undefined) return layer
    return (await import('./proxy/proxy-layer.js')).proxyLayer(isProxy, webSocket, layer)
  }

  private async tlsLayer(listener: ListenerConfig): Promise<TlsLayer> {
    const { url, certificate, minTls, ciphers, login, requireCertificate } = listener
    // A browser that is asked for a certificate may ask its user.
    const usesCertificates = requireCertificate === true || (login !== 'password' && login !== 'unchecked')
    const options = { minTls, ciphers, usesCertificates }
    const { TlsLayer } = await import('./tls/tls-layer.js')
    const key = JSON.stringify([certificate, options])
    const warn = (why: string): void => this.report({ code: 'certificate', address: '', listener: url, why })
    const layer = this.tls.get(key)?.layer ?? new TlsLayer(certificate ?? this.config.certificate, options, warn)
    this.tls.set(key, { layer, own: certificate })
    return layer
  }

  private async webSocketLayer(isProxy: IsProxy): Promise<Layer> {
    const { webSocketLayer } = await import('./websocket/websocket-layer.js')
    return webSocketLayer(() => ({ origins: this.config.origins, packetSize: this.config.limits.packetSize }), isProxy)
  }

  private halt(url: string, why: string): Listener {
    const listener = this.find(url)
    listener.stopAccepting()
    listener.connections.abortAll(why)
    return listener
  }

  private find(url: string): Listener {
    const found = this.listeners.find((listener) => listener.url === url || listener.config.url === url)
    if (found) return found
    const known = this.listeners.map((listener) => listener.url).join(', ')
    throw new UserError(`There is no listener ${url}`, `The listeners are: ${known}`)
  }
}
