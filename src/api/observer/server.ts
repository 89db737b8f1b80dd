import type { Server } from 'node:net'
import { type Duplex, duplexPair } from 'node:stream'
import { within } from '../../pacing/within.js'
import { ApiClient } from '../client/client.js'
import { openControlSocket } from '../server/control-socket.js'
import { Responder } from '../server/responder.js'
import { observerHandlers } from './handlers.js'
import type { Observed } from './observed.js'

/** How long `stop` waits for readers to take their last lines. */
const STOP_GRACE_MS = 500
/** For payloads that are sent to be decoded. */
const MAX_PAYLOAD_BYTES = 16 * 1024 * 1024

/** Answers the broker's operations from a source of events: within this process, and on a control socket if asked. */
export class ObserverServer {
  readonly client: ApiClient
  private readonly responder: Responder<Observed>
  private readonly sockets = new Set<Duplex>()
  private server: Server | undefined

  constructor(observed: Observed, reportBug: (error: unknown) => void = console.error) {
    const { info } = observed.source
    const maxPayloadBytes = (): number => MAX_PAYLOAD_BYTES
    this.responder = new Responder({ context: observed, handlersOf: observerHandlers, maxPayloadBytes, reportBug })
    this.client = new ApiClient({ name: info.name, dial: () => this.connect() }, {}, info)
  }

  /** From now on, commands find it as they find a broker. */
  async listen(): Promise<void> {
    this.server = await openControlSocket((socket) => this.accept(socket))
    this.server.on('error', () => {})
  }

  async stop(): Promise<void> {
    this.server?.close()
    await within(STOP_GRACE_MS, this.responder.stop())
    for (const socket of this.sockets) socket.destroy()
  }

  private connect(): Duplex {
    const [near, far] = duplexPair()
    this.accept(far.once('close', () => near.destroy()))
    return near.once('close', () => far.destroy())
  }

  private accept(socket: Duplex): void {
    this.sockets.add(socket)
    socket.on('error', () => socket.destroy()).once('close', () => this.sockets.delete(socket))
    this.responder.control.emit('connection', socket.resume())
  }
}
