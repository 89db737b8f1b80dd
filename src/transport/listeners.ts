import { isIPv4 } from 'node:net'
import type { Accept } from '../broker/wire.js'
import type { Config } from '../config/config.js'
import { UserError } from '../text/user-error.js'
import type { ReportFault } from './fault.js'
import { Listener, type ListenerStatus } from './listener.js'

export type { TransportFault } from './fault.js'
export type { ListenerStatus }

export type TransportConfig = Pick<Config, 'listen' | 'certificate' | 'origins'> & {
  limits: Pick<Config['limits'], 'packetSize'>
}

/** Every port that MQTT clients connect to. */
export class Listeners {
  private readonly listeners: Listener[]

  constructor(
    private config: TransportConfig,
    accept: Accept,
    report: ReportFault,
  ) {
    this.listeners = config.listen.map((listener) => new Listener(listener, accept, report))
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

  stopAccepting(): void {
    for (const listener of this.listeners) listener.stopAccepting()
  }

  /** Also ends the connections that are still open. */
  async stop(): Promise<void> {
    for (const listener of this.listeners) listener.stop('the broker stopped')
  }

  list(): ListenerStatus[] {
    return this.listeners.map((listener) => listener.status())
  }

  /** Closes the port and disconnects its clients. */
  stopOne(url: string): ListenerStatus {
    const listener = this.find(url)
    listener.stop('its listener was stopped')
    return listener.status()
  }

  /** Disconnects its clients, if it is running, and binds the same port again. */
  async restart(url: string): Promise<ListenerStatus> {
    const listener = this.find(url)
    listener.stop('its listener was restarted')
    await this.listen(listener)
    return listener.status()
  }

  /** New connections get the new certificates, origins and packet size. If it throws, nothing has changed. */
  reload(config: TransportConfig): void {
    this.config = { ...config, listen: this.config.listen }
  }

  private listen(listener: Listener): Promise<void> {
    // [::] takes IPv4 clients too, unless another listener wants them.
    const { host, port } = listener.config
    const sharesPort = this.config.listen.some((other) => other.port === port && port !== 0 && isIPv4(other.host))
    return listener.listen(host === '::' && sharesPort)
  }

  private find(url: string): Listener {
    const found = this.listeners.find((listener) => listener.url === url || listener.config.url === url)
    if (found) return found
    const known = this.listeners.map((listener) => listener.url).join(', ')
    throw new UserError(`There is no listener ${url}`, `The listeners are: ${known}`)
  }
}
