import type { Wire } from '../ports/wire.js'
import type { SharedPayload, SharedPayloads } from '../runtime/shared-payloads.js'

const MAX_JOINED_BYTES = 16 * 1024

/** Output that was copied out of the arena, and the commit that it waits for. */
interface Chunk {
  commit: number
  bytes: Buffer
  /** Set if the bytes are a shared payload, or the unwritten end of one. */
  payload?: SharedPayload
}

/** One connection's output that waits for a commit, or for the wire to take it. */
export class WaitingOutput {
  /** Not handed to the wire yet. */
  bytes = 0
  /** The part of `bytes` that is not shared with other connections. */
  ownBytes = 0
  private readonly chunks: Chunk[] = []
  /** Payloads that were fully passed to the wire, which may still point into them. */
  private readonly written: SharedPayload[] = []

  constructor(private readonly payloads: SharedPayloads) {}

  get empty(): boolean {
    return this.chunks.length === 0 && this.written.length === 0
  }

  /** This connection's share of the memory of the shared payloads that it holds. */
  get share(): number {
    const held = [...this.written, ...this.chunks.flatMap(({ payload }) => payload ?? [])]
    return held.reduce((sum, { buffer, holders }) => sum + buffer.length / holders, 0)
  }

  add(commit: number, bytes: Buffer, payload?: SharedPayload): void {
    this.chunks.push({ commit, bytes, payload })
    this.bytes += bytes.length
    if (payload === undefined) this.ownBytes += bytes.length
  }

  /** Stops all chunks from waiting for a commit. */
  ungate(): void {
    for (const chunk of this.chunks) chunk.commit = 0
  }

  /** Shared payloads go in slices, as the wire takes them, because TLS copies all that it is given. */
  writeTo(wire: Wire, committed: number, sliceBytes: number, write: (bytes: Buffer) => void): void {
    const { chunks } = this
    while (chunks.length > 0 && chunks[0].commit <= committed) {
      if (chunks.length > 1) this.joinReady(committed)
      const { bytes, payload } = chunks[0]
      const length = payload === undefined ? bytes.length : Math.min(bytes.length, sliceBytes - wire.buffered)
      if (length <= 0) break
      this.bytes -= length
      if (payload === undefined) this.ownBytes -= length
      if (length < bytes.length) chunks[0].bytes = bytes.subarray(length)
      else {
        chunks.shift()
        if (payload !== undefined) this.written.push(payload)
      }
      write(length < bytes.length ? bytes.subarray(0, length) : bytes)
    }
  }

  /** A commit releases the output of several turns. Copying it costs less than a write for each. */
  private joinReady(committed: number): void {
    const { chunks } = this
    let count = 0
    for (let size = 0; count < chunks.length; count++) {
      const { commit, bytes, payload } = chunks[count]
      size += bytes.length
      if (commit > committed || payload !== undefined || size > MAX_JOINED_BYTES) break
    }
    if (count < 2) return
    const joined = Buffer.concat(chunks.slice(0, count).map(({ bytes }) => bytes))
    chunks.splice(0, count, { commit: committed, bytes: joined, payload: undefined })
  }

  /** Call once the wire's buffer is empty. */
  releaseWritten(): void {
    for (const payload of this.written.splice(0)) this.payloads.release(payload)
  }

  /** Drops the chunks that wait for a commit later than `commit` and have not been passed to the wire. */
  dropAfter(commit: number): void {
    const { chunks } = this
    while (chunks.length > 0 && chunks[chunks.length - 1].commit > commit) {
      const { bytes, payload } = chunks.pop() as Chunk
      this.bytes -= bytes.length
      if (payload === undefined) this.ownBytes -= bytes.length
      else this.payloads.release(payload)
    }
  }
}
