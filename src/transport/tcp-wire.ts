// All of hubctl's use of undocumented Node behaviour is in this file.
//
// A net.Socket costs memory for each connection and time for each read. So a connection starts as the bare handle that
// Node accepted: it reads into one shared buffer and writes straight to its descriptor. At the first unusual event
// (a full kernel buffer, an error, the end) it is wrapped in a Socket, which deals with all of those.
import { writeSync } from 'node:fs'
import { type Server, Socket, type SocketConstructorOpts } from 'node:net'
import type { Peer } from '../auth/access.js'
import type { Accept } from '../broker/wire.js'
import { BaseWire, keep, type OpenConnection } from './base-wire.js'
import { codeOf, explainSocketError } from './fault.js'

/** The most that one client is read in one turn of the event loop. */
export const READ_SIZE = 256 * 1024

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

const readBuffer = Buffer.allocUnsafeSlow(READ_SIZE)

/** One function for every handle, since a closure each would cost memory. */
function onread(this: TcpHandle): void {
  this.wire.onBareRead()
}

export class TcpWire extends BaseWire {
  private readonly fd: number
  private socket: Socket | undefined = undefined
  private bytesRead = 0
  private paused = false

  constructor(
    private readonly handle: TcpHandle,
    peer: Peer,
    private readonly connections: Set<OpenConnection>,
  ) {
    super(peer)
    this.fd = handle.fd
  }

  override open(accept: Accept): void {
    const { handle } = this
    this.connections.add(this)
    handle.wire = this
    handle.onread = onread
    handle.setNoDelay(true)
    // biome-ignore lint/correctness/useHookAtTopLevel: not a React hook
    handle.useUserBuffer(readBuffer)
    this.setReading(true)
    super.open(accept)
  }

  get buffered(): number {
    return this.socket === undefined ? 0 : this.socket.writableLength
  }

  write(bytes: Buffer, start: number, end: number, lasting: boolean): void {
    if (this.closing || this.socket?.destroyed) return
    let from = start
    if (this.buffered === 0 && this.fd >= 0) {
      try {
        from += writeSync(this.fd, bytes, start, end - start)
      } catch (error) {
        if (codeOf(error) !== 'EAGAIN') {
          this.wrap().destroy(new Error(explainSocketError(error)))
          return
        }
      }
    }
    if (from < end) this.wrap().write(keep(bytes, from, end, lasting), (error) => this.afterWrite(error))
  }

  pause(): void {
    if (this.closing) return
    this.paused = true
    this.setReading(false)
  }

  resume(): void {
    this.paused = false
    this.setReading(true)
  }

  protected finish(): void {
    this.wrap().end()
    this.resume()
  }

  protected destroy(): void {
    this.wrap().destroy()
  }

  protected override released(): void {
    this.connections.delete(this)
    super.released()
  }

  private setReading(reading: boolean): void {
    const { handle, socket } = this
    if (handle.reading === reading || socket?.destroyed) return
    handle.reading = reading
    if (reading) handle.readStart()
    else handle.readStop()
  }

  /** A bare handle is not told how much was read, but it keeps a total. */
  onBareRead(): void {
    const { bytesRead } = this.handle
    const length = bytesRead - this.bytesRead
    this.bytesRead = bytesRead
    if (length > 0) {
      this.onRead(length)
      return
    }
    // The end, or an error. Only Node's own `onread`, which wrapping installs, can see which.
    this.wrap()
    this.handle.onread()
  }

  private onRead(length: number): void {
    this.receive(readBuffer, length)
    if (length < READ_SIZE) return
    // libuv would go on to read this client up to 32 times before it looked at any other.
    this.setReading(false)
    setImmediate(() => this.setReading(!this.paused))
  }

  private wrap(): Socket {
    if (this.socket !== undefined) return this.socket
    const options = {
      handle: this.handle,
      allowHalfOpen: true,
      manualStart: true,
      onread: { buffer: readBuffer, callback: (length: number) => this.onRead(length) },
    }
    this.socket = new Socket(options as SocketConstructorOpts)
    this.follow(this.socket)
    return this.socket
  }
}
