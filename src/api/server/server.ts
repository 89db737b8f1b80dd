import { existsSync } from 'node:fs'
import type { Server } from 'node:net'
import { type Duplex, duplexPair } from 'node:stream'
import type { Config } from '../../config/config.js'
import { within } from '../../pacing/within.js'
import { messageOf } from '../../text/user-error.js'
import { DescriptorReserve } from '../../transport/descriptors.js'
import type { ApiContext } from '../context.js'
import { openControlSocket } from './control-socket.js'
import type { HttpListener } from './http-listener.js'
import type { Responder } from './responder.js'

/** How long `stop` waits for readers to take their last lines. */
const STOP_GRACE_MS = 500
const SOCKET_CHECK_MS = 30_000

/** Loads in steps, because each import blocks the event loop and delays messages. */
async function loadResponder(context: ApiContext): Promise<Responder> {
  await import('node:http')
  await import('zod/v4/core')
  await import('zod')
  const { Responder } = await import('./responder.js')
  const { handlersOf } = await import('../cluster/relay.js')
  const { recordCall } = await import('./record-call.js')
  return new Responder({
    context,
    handlersOf,
    maxPayloadBytes: () => context.config.limits.packetSize,
    called: (call, by, failed) => recordCall(context, call, by, failed),
    reportBug: (error) => context.broker.events.bug.emit(error),
  })
}

/** Serves the operations on the control socket, and on `api.listen` if that is set. */
export class ApiServer {
  /** Undefined if no private folder could be created. */
  socketPath: string | undefined
  /** The URL of the HTTP API, with the real port. */
  url: string | undefined
  private http: HttpListener | undefined
  private readonly servers: Server[] = []
  private readonly sockets = new Set<Duplex>()
  private socketCheck: NodeJS.Timeout | undefined
  private serving = false
  private replacing = Promise.resolve()
  private responder: Promise<Responder> | undefined

  constructor(private readonly context: ApiContext) {}

  async start(): Promise<void> {
    const { api } = this.context.config
    this.serving = true
    if (api) await this.listenOnHttp(api.listen)
    await this.listenOnSocket()
    this.socketCheck = setInterval(() => this.replaceLostSocket(), SOCKET_CHECK_MS).unref()
  }

  async reload(config: Config): Promise<void> {
    this.http?.reload(config)
    await this.replaceLostSocket()
  }

  async stop(): Promise<void> {
    this.serving = false
    clearInterval(this.socketCheck)
    await this.replacing
    for (const server of this.servers) server.close()
    const answered = this.responder?.then((responder) => responder.stop())
    await within(STOP_GRACE_MS, answered)
    for (const socket of this.sockets) socket.destroy()
  }

  /** Serves a connection that needs no token, such as one from another node. It needs no control socket either. */
  accept(stream: Duplex): void {
    this.track(stream)
    if (this.serving) void this.serveControl(stream)
    else stream.destroy()
  }

  /** A connection from within this process. */
  connect(): Duplex {
    const [near, far] = duplexPair()
    this.accept(far.once('close', () => near.destroy()))
    return near.once('close', () => far.destroy())
  }

  private async listenOnSocket(): Promise<void> {
    try {
      const server = await openControlSocket((socket) => void this.serveControl(socket, true))
      this.adopt(server)
      this.socketPath = String(server.address())
    } catch (error) {
      // Serving clients matters more than commands, so the broker keeps running.
      const fix = 'set HUBCTL_RUNTIME_DIR to a folder that this user can write'
      this.context.log.error({ why: messageOf(error), fix }, 'no control socket, so commands cannot reach this broker')
    }
  }

  /** A broker runs for months, and in that time somebody may clear out /tmp. */
  private replaceLostSocket(): Promise<void> {
    if (this.socketPath !== undefined && !existsSync(this.socketPath)) {
      this.socketPath = undefined
      this.replacing = this.listenOnSocket()
    }
    return this.replacing
  }

  private async listenOnHttp(listen: string): Promise<void> {
    const { HttpListener } = await import('./http-listener.js')
    this.http = new HttpListener(this.context, await this.load())
    const { server, url } = await this.http.listen(listen)
    this.adopt(server)
    const descriptors = new DescriptorReserve()
    server.on('connection', (socket) => descriptors.isReached() && socket.destroy())
    this.url = url
    this.context.log.info({ url }, 'the HTTP API is listening')
  }

  private adopt(server: Server): void {
    this.servers.push(server)
    server.on('error', (error) => this.context.log.warn({ why: error.message }, 'the API could not take a connection'))
    server.on('connection', (socket) => this.track(socket))
  }

  private track(socket: Duplex): void {
    this.sockets.add(socket)
    socket.on('error', () => socket.destroy()).once('close', () => this.sockets.delete(socket))
  }

  /** HTTP and the operations cost time and memory, so they load with the first request. */
  private load(): Promise<Responder> {
    this.responder ??= loadResponder(this.context)
    return this.responder
  }

  private async serveControl(socket: Duplex, fromOwnUser = false): Promise<void> {
    try {
      const { control, ownUser } = await this.load()
      if (fromOwnUser) ownUser.add(socket)
      if (!socket.destroyed) control.emit('connection', socket.resume())
    } catch (error) {
      this.responder = undefined
      this.context.log.error({ why: messageOf(error) }, 'the API could not be loaded')
      socket.destroy()
    }
  }
}
