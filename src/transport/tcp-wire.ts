// All of hubctl's use of undocumented Node behaviour is in this file.
//
// A net.Socket costs memory for each connection and time for each read. So a connection starts as the bare handle that
// Node accepted: it reads into one shared buffer and writes straight to its descriptor. At the first unusual event
// (a full kernel buffer, an error, a close by the broker) it is wrapped in a Socket, which handles all of those.

import { readSync, writeSync } from 'node:fs'
import { type Server, Socket, type SocketConstructorOpts } from 'node:net'
import type { TLSSocket } from 'node:tls'
import type { Peer } from '../auth/access.js'
import type { Accept } from '../broker/ports/wire.js'
import { BaseWire, keep, TURN_BYTES } from './base-wire.js'
import type { Connections } from './connections.js'
import { CLOSED_BY_CLIENT, codeOf, explainSocketError } from './fault.js'
import { PerTurnLimit } from './per-turn-limit.js'

export interface TcpHandle {
  /** Negative on Windows. */
  readonly fd: number
  readonly bytesRead: number
  /** Tells a Socket that reading has started. */
  reading: boolean
  onread(this: TcpHandle): void
  wire: TcpWire
  useUserBuffer(buffer: Buffer): void
  readStart(): number
  readStop(): number
  setNoDelay(on: boolean): number
  getpeername(into: { address?: string; port?: number }): number
  close(): void
}

type OnConnection = (status: number, handle: TcpHandle) => void

/** Makes a listening server hand over bare handles instead of emitting `connection`. */
export function takeHandles(server: Server, take: (handle: TcpHandle, address: string, port: number) => void): void {
  const listening = (server as unknown as { _handle: { onconnection: OnConnection } })._handle
  const emitError = listening.onconnection.bind(listening)
  listening.onconnection = (status, handle) => {
    if (status !== 0) return emitError(status, handle)
    const remote = { address: '', port: 0 }
    // It fails if the client has already reset the connection.
    if (handle.getpeername(remote) === 0) take(handle, remote.address, remote.port)
    else handle.close()
  }
}

/** The TCP socket underneath a TLS socket. After a failed handshake, it is the only way to identify the client. */
export function socketUnder(secured: TLSSocket): Socket {
  return (secured as unknown as { _parent: Socket })._parent
}

/** Returns how many bytes were written, or discarded because the other side has gone. */
function writeToDescriptor(fd: number, bytes: Buffer, start: number, length: number): number {
  try {
    return writeSync(fd, bytes, start, length)
  } catch (error) {
    const code = codeOf(error)
    if (code === 'EAGAIN') return 0
    // Its DISCONNECT may still be unread. Reading goes on, to get that before the end of the stream.
    if (code === 'ECONNRESET' || code === 'EPIPE') return length
    throw error
  }
}

/** Like `socket.write` of a copy, but it copies only what the kernel does not take at once. Only for plain TCP. */
export function writeBorrowed(socket: Socket, bytes: Buffer): boolean {
  const fd = (socket as unknown as { _handle: TcpHandle | null })._handle?.fd ?? -1
  const isClear = fd >= 0 && !socket.connecting && socket.writable && socket.writableLength === 0
  try {
    const written = isClear ? writeToDescriptor(fd, bytes, 0, bytes.length) : 0
    return written === bytes.length || socket.write(Buffer.from(bytes.subarray(written)))
  } catch (error) {
    socket.destroy(error as Error)
    return true
  }
}

/** Ending a connection takes time, so when thousands of clients leave at once the others are served in between. */
const ends = new PerTurnLimit(128)
const readBuffer = Buffer.allocUnsafeSlow(TURN_BYTES)

/** One function for every handle, since a closure each would cost memory. */
function onread(this: TcpHandle): void {
  this.wire.onBareRead()
}

export class TcpWire extends BaseWire {
  private readonly fd: number
  private socket: Socket | undefined = undefined
  private bytesRead = 0
  /** The client closed its side, and no Socket was needed to learn that. */
  private endedBare = false
  private closedBare = false

  constructor(
    private readonly handle: TcpHandle,
    peer: Peer,
    connections: Connections,
  ) {
    super(peer, connections)
    this.fd = handle.fd
  }

  override open(accept: Accept): void {
    const { handle } = this
    handle.wire = this
    handle.onread = onread
    handle.setNoDelay(true)
    handle.useUserBuffer(readBuffer)
    this.setReading(true)
    super.open(accept)
  }

  get buffered(): number {
    return this.socket === undefined ? 0 : this.socket.writableLength
  }

  private get destroyed(): boolean {
    return this.closedBare || this.socket?.destroyed === true
  }

  write(bytes: Buffer, start: number, end: number, lasting: boolean): void {
    if (this.closing || this.destroyed) return
    const from = this.buffered === 0 && this.fd >= 0 ? start + this.writeNow(bytes, start, end - start) : start
    if (from < end) this.wrap().write(keep(bytes, from, end, lasting), (error) => this.afterWrite(error))
  }

  /** Returns how many bytes were written, or discarded because the connection failed. */
  private writeNow(bytes: Buffer, start: number, length: number): number {
    try {
      return writeToDescriptor(this.fd, bytes, start, length)
    } catch (error) {
      this.wrap().destroy(error as Error)
      return length
    }
  }

  protected finish(): void {
    if (!this.endedBare) this.wrap().end()
    else if (this.socket === undefined) this.abort(CLOSED_BY_CLIENT)
    else this.socket.destroySoon()
  }

  protected destroy(): void {
    if (this.socket !== undefined) this.socket.destroy()
    else if (!this.closedBare) {
      this.closedBare = true
      this.handle.close()
    }
  }

  protected setReading(reading: boolean): void {
    const { handle } = this
    if (handle.reading === reading || this.destroyed || this.endedBare) return
    handle.reading = reading
    if (reading) handle.readStart()
    else handle.readStop()
  }

  /**
   * A bare handle's callback does not receive the size of the read, so it is computed from the handle's running total.
   */
  onBareRead(): void {
    const { bytesRead } = this.handle
    const length = bytesRead - this.bytesRead
    this.bytesRead = bytesRead
    if (length > 0) {
      this.onRead(length)
      return
    }
    if (!ends.admit(() => this.readEndAgain())) return this.setReading(false)
    // A connection that failed has no peer any more. Only Node's own `onread`, which `wrap` installs, can tell why.
    if (this.fd >= 0 && this.handle.getpeername({}) === 0) return this.readEnd()
    this.wrap()
    this.handle.onread()
  }

  /** An empty read is nearly always the end of the stream. Reading once more makes sure. */
  private readEnd(): void {
    let length: number
    try {
      length = readSync(this.fd, readBuffer, 0, readBuffer.length, null)
    } catch (error) {
      if (codeOf(error) !== 'EAGAIN') this.abort(explainSocketError(error as Error))
      return
    }
    if (length > 0) return this.onRead(length)
    this.setReading(false)
    this.endedBare = true
    this.onClientEnd()
  }

  /** The end of a stream can be read a second time. After an error, libuv refuses to read again. */
  private readEndAgain(): void {
    if (this.destroyed) return
    this.wrap()
    if (this.handle.reading) return
    this.handle.reading = true
    if (this.handle.readStart() !== 0) this.abort('connection reset by the client')
  }

  private onRead(length: number): void {
    this.receive(readBuffer, length)
    this.countRead(length)
  }

  private wrap(): Socket {
    if (this.socket !== undefined) return this.socket
    const options = {
      handle: this.handle,
      manualStart: true,
      onread: { buffer: readBuffer, callback: (length: number) => this.onRead(length) },
    }
    this.socket = new Socket(options as SocketConstructorOpts)
    this.watchSocket(this.socket)
    return this.socket
  }
}
