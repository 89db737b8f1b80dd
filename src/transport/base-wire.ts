import type { Socket } from 'node:net'
import type { Peer } from '../auth/access.js'
import type { Accept, Wire, WireReader } from '../broker/wire.js'
import { CLOSED_BY_CLIENT, explainSocketError } from './fault.js'

/** How long a closing connection has to take its last bytes and hang up. */
export const LINGER_MS = 2000

/** Whatever a listener has to end when it stops. */
export interface OpenConnection {
  abort(why: string): void
}

/** The bytes of a `Wire.write`, safe to keep. */
export function keep(bytes: Buffer, start: number, end: number, lasting: boolean): Buffer {
  const view = bytes.subarray(start, end)
  return lasting ? view : Buffer.from(view)
}

/** What every transport shares: the broker hears of the end once, and of nothing after it or after its own `close`. */
export abstract class BaseWire implements Wire, OpenConnection {
  /** Unset once the broker has been told of the end. */
  protected reader: WireReader | undefined = undefined
  protected closing = false
  private linger: NodeJS.Timeout | undefined = undefined

  constructor(readonly peer: Peer) {}

  abstract readonly buffered: number
  abstract write(bytes: Buffer, start: number, end: number, lasting: boolean): void
  abstract pause(): void
  abstract resume(): void
  /** Queues the end of the stream behind what was written, and reads on. */
  protected abstract finish(): void
  protected abstract destroy(): void

  open(accept: Accept): void {
    this.reader = accept(this)
  }

  close(): void {
    if (this.closing) return
    this.closing = true
    // Closing with input unread sends a reset, which can overtake our last packet. So input is read and discarded
    // until the client hangs up too.
    this.finish()
    this.linger = setTimeout(() => this.abort('closed by the broker'), LINGER_MS)
  }

  abort(why: string): void {
    this.closing = true
    this.destroy()
    this.ended(why)
  }

  protected receive(bytes: Buffer, length: number): void {
    if (!this.closing) this.reader?.received(bytes, length)
  }

  protected afterWrite(error?: Error | null): void {
    if (!error && !this.closing && this.buffered === 0) this.reader?.drained()
  }

  /** The socket is gone. */
  protected released(): void {
    this.closing = true
    clearTimeout(this.linger)
    this.ended(CLOSED_BY_CLIENT)
  }

  protected ended(why: string): void {
    const { reader } = this
    this.reader = undefined
    reader?.closed(why)
  }

  /** Follows a socket to its end. It must allow half-open connections. */
  protected follow(socket: Socket): void {
    socket.on('error', (error) => this.abort(explainSocketError(error)))
    socket.on('close', () => this.released())
    // A client that has only stopped sending still gets the answers to what it sent: the broker writes as a turn ends.
    socket.on('end', () =>
      setImmediate(() => {
        this.ended(CLOSED_BY_CLIENT)
        setImmediate(() => this.close())
      }),
    )
  }
}
