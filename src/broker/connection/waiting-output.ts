import type { Wire } from '../ports/wire.js'
import type { SharedPayload, SharedPayloads } from '../runtime/shared-payloads.js'

/** Output that left the arena, and the commit it waits for. */
interface Parcel {
  commit: number
  bytes: Buffer
  /** Set if the bytes are, or are the rest of, a payload that other connections may hold too. */
  payload?: SharedPayload
}

/** One connection's output that waits for a commit, or for the wire to take it. */
export class WaitingOutput {
  /** Not handed to the wire yet. */
  bytes = 0
  /** The part of that which is this connection's own copy. */
  ownBytes = 0
  private readonly parcels: Parcel[] = []
  /** Handed over whole, but the wire may still point into them. */
  private readonly written: SharedPayload[] = []

  constructor(private readonly payloads: SharedPayloads) {}

  get empty(): boolean {
    return this.parcels.length === 0 && this.written.length === 0
  }

  /** Its part of the shared payloads that it keeps in memory. */
  get share(): number {
    const held = [...this.written, ...this.parcels.flatMap(({ payload }) => payload ?? [])]
    return held.reduce((sum, { buffer, holders }) => sum + buffer.length / holders, 0)
  }

  add(commit: number, bytes: Buffer, payload?: SharedPayload): void {
    this.parcels.push({ commit, bytes, payload })
    this.bytes += bytes.length
    if (payload === undefined) this.ownBytes += bytes.length
  }

  /** Lets all of it leave without waiting for any commit. */
  ungate(): void {
    for (const parcel of this.parcels) parcel.commit = 0
  }

  /** Shared payloads go in slices, as the wire takes them, because TLS copies all that it is given. */
  writeTo(wire: Wire, committed: number, sliceBytes: number, write: (bytes: Buffer) => void): void {
    const { parcels } = this
    while (parcels.length > 0 && parcels[0].commit <= committed) {
      const { bytes, payload } = parcels[0]
      const length = payload === undefined ? bytes.length : Math.min(bytes.length, sliceBytes - wire.buffered)
      if (length <= 0) break
      this.bytes -= length
      if (payload === undefined) this.ownBytes -= length
      if (length < bytes.length) parcels[0].bytes = bytes.subarray(length)
      else {
        parcels.shift()
        if (payload !== undefined) this.written.push(payload)
      }
      write(length < bytes.length ? bytes.subarray(0, length) : bytes)
    }
  }

  /** The wire holds nothing any more. */
  releaseWritten(): void {
    for (const payload of this.written.splice(0)) this.payloads.release(payload)
  }

  /** Drops what waits for a later commit than that, and has not been given to the wire. */
  dropAfter(commit: number): void {
    const { parcels } = this
    while (parcels.length > 0 && parcels[parcels.length - 1].commit > commit) {
      const { bytes, payload } = parcels.pop() as Parcel
      this.bytes -= bytes.length
      if (payload === undefined) this.ownBytes -= bytes.length
      else this.payloads.release(payload)
    }
  }
}
