import type { Socket } from 'node:net'
import type { Peer } from '../auth/access.js'
import type { Accept, Wire, WireReader } from '../broker/ports/wire.js'
import type { Connections, OpenConnection } from './connections.js'
import { CLOSED_BY_CLIENT, explainSocketError } from './fault.js'

/** How long the client of a closing connection has to read our last bytes and close its side. */
export const LINGER_MS = 5000
/** A client that is still answering earlier packets has not read our last one yet, so it gets up to this long. */
const LONGEST_LINGER_MS = 30_000
/** After this much has been read from one client, reading pauses until the next turn so that others are served. */
export const TURN_BYTES = 256 * 1024

/** The bytes of a `Wire.write`, copied unless the caller says that they stay valid. */
export function keep(bytes: Buffer, start: number, end: number, lasting: boolean): Buffer {
  const view = bytes.subarray(start, end)
  return lasting ? view : Buffer.from(view)
}

/** What all transports share: fair reading, pausing and closing. The broker is notified of the close exactly once. */
export abstract class BaseWire implements Wire, OpenConnection {
  closing = false
  protected paused = false
  /** Unset once the broker has been notified of the close. */
  private reader: WireReader | undefined = undefined
  private readSinceYield = 0
  private yields = 0
  private closedAt = 0
  private linger: NodeJS.Timeout | undefined = undefined

  constructor(
    readonly peer: Peer,
    private readonly connections: Connections,
  ) {}

  abstract readonly buffered: number
  abstract write(bytes: Buffer, start: number, end: number, lasting: boolean): void
  protected abstract setReading(reading: boolean): void
  /** Queues the end of the stream behind what was written. */
  protected abstract finish(): void
  protected abstract destroy(): void

  get yielding(): boolean {
    return this.yields > 0
  }

  open(accept: Accept): void {
    this.connections.add(this)
    this.reader = accept(this)
  }

  pause(): void {
    if (this.closing) return
    this.paused = true
    this.setReading(false)
  }

  resume(): void {
    if (!this.paused) return
    this.paused = false
    if (this.readSinceYield < TURN_BYTES) this.setReading(true)
  }

  close(): void {
    if (this.closing) return
    this.closing = true
    this.closedAt = Math.round(performance.now())
    this.startLinger()
    this.finish()
    // Closing a socket with unread input sends a TCP reset, which can overtake our last packet. So input is read and
    // discarded until the client closes too.
    this.resume()
  }

  abort(why: string): void {
    this.closing = true
    clearTimeout(this.linger)
    this.destroy()
    this.connections.remove(this)
    this.ended(why)
  }

  protected receive(bytes: Buffer, length: number): void {
    if (!this.closing) this.reader?.received(bytes, length)
    else if (performance.now() - this.closedAt < LONGEST_LINGER_MS) this.linger?.refresh()
  }

  /** Without this limit, libuv reads a busy socket up to 32 times before it reads any other. */
  protected countRead(length: number): void {
    this.readSinceYield += length
    if (this.readSinceYield >= TURN_BYTES || this.connections.acceptPriority.active) this.yieldTurn()
  }

  private yieldTurn(): void {
    this.setReading(false)
    this.yields++
    this.connections.acceptPriority.after(() => {
      this.readSinceYield = 0
      if (!this.paused) this.setReading(true)
      // Data that arrived during the pause is read only in the next turn.
      setImmediate(() => this.yields--)
    })
  }

  protected afterWrite(error?: Error | null): void {
    if (!error && !this.closing && this.buffered === 0) this.reader?.drained()
  }

  /** Handles the socket's end, error and close events. */
  protected watchSocket(socket: Socket): void {
    socket.allowHalfOpen = true
    socket.on('end', () => this.onClientEnd())
    socket.on('error', (error) => this.abort(explainSocketError(error)))
    socket.on('close', () => this.abort(CLOSED_BY_CLIENT))
  }

  /** Closes the connection, and reports the reason to the broker. */
  protected fail(why: string): void {
    this.close()
    this.ended(why)
  }

  /** The client may only have half-closed the connection, so our side stays open for the broker's pending replies. */
  protected onClientEnd(): void {
    this.startLinger()
    this.ended(CLOSED_BY_CLIENT)
  }

  private startLinger(): void {
    this.linger ??= setTimeout(() => this.abort('closed by the broker'), LINGER_MS).unref()
  }

  private ended(why: string): void {
    const { reader } = this
    this.reader = undefined
    reader?.closed(why)
  }
}
