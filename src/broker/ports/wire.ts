import type { Peer } from '../../auth/access.js'

/** One client's byte stream, as a transport hands it to the broker. */
export interface Wire {
  readonly peer: Peer
  /** Bytes taken by `write` that have not left yet. Once they have, the transport calls `drained`. */
  readonly buffered: number
  /** The transport has left it unread, so that other clients get a turn. */
  readonly yielding?: boolean
  /** Bytes that it has read, but cannot hand over yet. It calls `received`, if need be with no bytes, when that changes. */
  readonly assembling?: number
  /** Whatever cannot leave at once is copied, unless the bytes are `lasting`: those stay as they are while `buffered`. */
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
