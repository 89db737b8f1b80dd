import { once } from 'node:events'
import { type AddressInfo, createServer, type Server, type Socket } from 'node:net'
import type { Peer } from '../auth/access.js'
import { plainAddress } from '../auth/addresses.js'
import type { Accept } from '../broker/ports/wire.js'
import type { ListenerConfig } from '../config/config.js'
import { messageOf, UserError } from '../text/user-error.js'
import type { AcceptPriority } from './accept-priority.js'
import { Connections } from './connections.js'
import { DescriptorReserve, isOutOfDescriptors, OUT_OF_DESCRIPTORS } from './descriptors.js'
import { codeOf, type ReportFault } from './fault.js'
import { Handshake, type Layer } from './handshake.js'
import { TcpWire, takeHandles } from './tcp-wire.js'
import { removeStaleSocket, shareWithGroup, UNIX_ADDRESS } from './unix-socket.js'

/** The kernel lowers it to its own limit, `net.core.somaxconn` on Linux. */
const BACKLOG = 65_535

const BIND_ERRORS: Record<string, [why: string, fix: string]> = {
  EADDRINUSE: ['the port is in use', 'Stop the program that has it, or choose another port.'],
  EACCES: ['this user may not use that port', 'Choose a port above 1023, or grant CAP_NET_BIND_SERVICE.'],
  EADDRNOTAVAIL: ['this machine has no such address', 'Use one of its addresses, or 0.0.0.0 for all of them.'],
  EAFNOSUPPORT: ['this machine has no IPv6', 'Use an IPv4 address.'],
  ENOTFOUND: ['the host name is unknown', 'Use an address of this machine.'],
}
const SOCKET_ERRORS: typeof BIND_ERRORS = {
  EADDRINUSE: ['the path is in use', 'Stop the program that has it, or choose another path.'],
  EACCES: [
    'its folder is missing, or this user may not write there',
    "Make the folder, and give it to the broker's user.",
  ],
}

export function bindFailure(url: string, error: unknown): UserError {
  const [why, fix] = (url.startsWith('unix:') ? SOCKET_ERRORS : BIND_ERRORS)[codeOf(error)] ?? [messageOf(error)]
  return new UserError(`Cannot listen on ${url}: ${why}`, fix)
}

export interface ListenerStatus {
  /** Has the actual port, if the config asked for port 0. */
  url: string
  transport: ListenerConfig['transport']
  state: 'listening' | 'stopped'
  /** Open now, including those still in a handshake. */
  connections: number
  /** Connections accepted since the broker started. */
  accepted: number
}

/** One listening port and its connections. */
export class Listener {
  url: string
  private port: number
  private server?: Server
  private accepted = 0
  private readonly descriptors = new DescriptorReserve()
  readonly connections: Connections

  constructor(
    readonly config: ListenerConfig,
    private readonly accept: Accept,
    private readonly report: ReportFault,
    acceptPriority: AcceptPriority,
  ) {
    this.connections = new Connections(acceptPriority)
    this.url = config.url
    this.port = config.port
  }

  /** `layer` performs the handshake with each client. Plain TCP has none. */
  async listen(layer: Layer | undefined, ipv6Only: boolean): Promise<void> {
    const server = createServer({ noDelay: true })
    const { host, path } = this.config
    try {
      if (path !== undefined) await removeStaleSocket(path)
      const place = path === undefined ? { host: host || undefined, port: this.port, ipv6Only } : { path }
      server.listen({ ...place, backlog: BACKLOG })
      await once(server, 'listening')
      if (path !== undefined) shareWithGroup(path)
    } catch (error) {
      throw bindFailure(this.url, error)
    }
    this.server = server
    if (path === undefined) {
      this.port = (server.address() as AddressInfo).port
      this.url = this.url.replace(/:0+(?=\/|$)/, `:${this.port}`)
    }
    server.on('error', (error) => this.reportAcceptError(error))
    if (layer) server.on('connection', (socket) => this.startHandshake(socket, layer))
    else {
      takeHandles(server, (handle, address, port) => {
        if (this.mustRefuse(handle.fd)) handle.close()
        else new TcpWire(handle, this.recordAccept(address, port), this.connections).open(this.accept)
      })
    }
  }

  stopAccepting(): void {
    this.server?.close()
    this.server = undefined
  }

  status(): ListenerStatus {
    const { url, accepted, config, server, connections } = this
    const state = server ? 'listening' : 'stopped'
    return { url, transport: config.transport, state, connections: connections.size, accepted }
  }

  private startHandshake(socket: Socket, layer: Layer): void {
    const { remoteAddress, remotePort } =
      this.config.path === undefined ? socket : { remoteAddress: UNIX_ADDRESS, remotePort: 0 }
    // The address and port are unknown if the client has already reset the connection.
    if (remoteAddress === undefined || remotePort === undefined || this.mustRefuse()) socket.destroy()
    else {
      const peer = this.recordAccept(remoteAddress, remotePort)
      layer(socket, new Handshake(socket, peer, this.connections, this.accept, this.report))
    }
  }

  private recordAccept(address: string, port: number): Peer {
    this.accepted++
    this.connections.acceptPriority.noteAccept()
    return {
      address: plainAddress(address),
      port,
      listener: this.url,
      loopback: this.config.loopback,
      rules: this.config,
    }
  }

  /** With no descriptor left, libuv closes new connections without reporting it. So each accept checks the reserve. */
  private mustRefuse(fd?: number): boolean {
    const reached = this.descriptors.isReached(fd)
    const full = this.connections.size >= (this.config.connections ?? Number.POSITIVE_INFINITY)
    if (reached) this.reportAcceptFault(OUT_OF_DESCRIPTORS)
    else if (full) this.reportAcceptFault(`${this.url} has all the connections that its item of listen allows`)
    return reached || full
  }

  private reportAcceptError(error: unknown): void {
    this.reportAcceptFault(
      isOutOfDescriptors(error) ? OUT_OF_DESCRIPTORS : `cannot accept a connection: ${messageOf(error)}`,
    )
  }

  private reportAcceptFault(why: string): void {
    this.report({ code: 'accept', address: '', listener: this.url, why })
  }
}
