import type { Socket } from 'node:net'
import type { Peer } from '../auth/access.js'
import type { Accept } from '../broker/ports/wire.js'
import { type BaseWire, LINGER_MS } from './base-wire.js'
import type { Connections, OpenConnection } from './connections.js'
import type { ReportFault, TransportFault } from './fault.js'

/** The deadline for the TLS handshake and the WebSocket upgrade together. Incoming bytes do not extend it. */
export const HANDSHAKE_MS = 10_000

export const FIRST_BYTE = { mqtt: 0x10, tls: 0x16 }

/** Takes a socket through one protocol's handshake, then hands it to the next layer or completes `handshake`. */
export type Layer = (socket: Socket, handshake: Handshake) => void

/** A connection from the moment it is accepted until it has a wire. */
export class Handshake implements OpenConnection {
  readonly closing = false
  /** The step that the client must complete next, such as "the TLS handshake". */
  awaiting = ''
  private failed = false
  private deadline = setTimeout(() => this.expire(), HANDSHAKE_MS)
  private readonly release = (): void => {
    clearTimeout(this.deadline)
    this.connections.remove(this)
  }

  constructor(
    private readonly socket: Socket,
    readonly peer: Peer,
    private readonly connections: Connections,
    private readonly accept: Accept,
    private readonly report: ReportFault,
  ) {
    connections.add(this)
    socket.on('error', ignore).on('close', this.release)
  }

  complete(createWire: (peer: Peer, connections: Connections) => BaseWire): void {
    if (this.socket.destroyed) return
    this.socket.off('close', this.release)
    this.release()
    createWire(this.peer, this.connections).open(this.accept)
  }

  /** Reports a fault that does not end the connection. */
  note(code: TransportFault['code'], why: string): void {
    if (!this.failed) this.report({ code, address: this.peer.address, listener: this.peer.listener, why })
  }

  fail(code: TransportFault['code'], why: string): void {
    this.note(code, why)
    this.abort()
  }

  /** Like `fail`, but gives the client time to read the response that the caller sends. */
  refuse(code: TransportFault['code'], why: string): void {
    this.note(code, why)
    if (this.failed) return
    this.failed = true
    clearTimeout(this.deadline)
    this.deadline = setTimeout(() => this.abort(), LINGER_MS)
  }

  abort(): void {
    this.failed = true
    this.socket.destroy()
    this.release()
  }

  private expire(): void {
    this.fail('handshake', `the client did not finish ${this.awaiting} within ${HANDSHAKE_MS / 1000} s`)
  }
}

function ignore(): void {}
