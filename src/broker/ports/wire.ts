import type { Peer } from '../../auth/access.js'

/** One client's byte stream, as a transport hands it to the broker. */
export interface Wire {
  readonly peer: Peer
  /** Bytes taken by `write` that have not left yet. Once they have, the transport calls `drained`. */
  readonly buffered: number
  /** The transport has stopped reading this wire for now, so that other clients get a turn. */
  readonly yielding?: boolean
  /** Bytes read but not yet passed on, such as part of a WebSocket frame. On a change, `received` is called, even with no bytes. */
  readonly assembling?: number
  /** Copies whatever it cannot send at once, unless `lasting` says that the bytes stay unchanged while buffered. */
  write(bytes: Buffer, start: number, end: number, lasting: boolean): void
  pause(): void
  resume(): void
  /** Sends what is buffered, for a short while at most, then closes. */
  close(): void
  /** Closes at once, and frees what is buffered. A wire that has no socket needs none. */
  abort?(why: string): void
}

/** The broker's side of a wire. */
export interface WireReader {
  /** The first `length` bytes are new. They are not used after the call. */
  received(bytes: Buffer, length: number): void
  drained(): void
  /** The stream ended or failed. `why` is in plain words, such as "connection reset by the client". */
  closed(why: string): void
}

export type Accept = (wire: Wire) => WireReader
