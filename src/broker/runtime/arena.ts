import { copyBytes } from '../../mqtt/bytes.js'
import { LargeBuffers } from './large-buffers.js'

/** Bytes past this size are not copied into the arena: they have a buffer of their own. */
export const LARGE_PACKET_BYTES = 128 * 1024
const CAPACITY = 8 * 1024 * 1024

/**
 * The one buffer that reads and replies are put in, so that output can be described by offsets.
 * When it grows, offsets stay valid and the old buffer stays readable. Any flush of the turn may empty it.
 */
export class Arena {
  private usual = Buffer.allocUnsafeSlow(CAPACITY)
  bytes: Buffer
  used = 0
  readonly large = new LargeBuffers()
  /** Lets `RecentTopics`, the only part that points into the arena across flushes, copy its values out. */
  beforeReset: () => void = () => {}

  constructor() {
    // Given an initializer, V8 would take it for a constant, and compile the fast path again at the first `reset`.
    this.bytes = this.usual
  }

  get outgrown(): boolean {
    return this.bytes !== this.usual
  }

  /** Returns the offset of `length` new bytes. Read `bytes` after the call. */
  reserve(length: number): number {
    const at = this.used
    if (at + length > this.bytes.length) {
      const grown = Buffer.allocUnsafeSlow(2 * (at + length))
      this.bytes.copy(grown, 0, 0, at)
      this.bytes = grown
    }
    this.used = at + length
    return at
  }

  append(source: Buffer, start: number, end: number): number {
    const at = this.reserve(end - start)
    copyBytes(source, start, end, this.bytes, at)
    return at
  }

  /** Room for one packet, until the next flush: in the arena, or in a buffer of its own if it is large. `place` is filled in. */
  allocate(length: number, place: Place): Place {
    const large = length > LARGE_PACKET_BYTES
    place.start = large ? 0 : this.reserve(length)
    place.bytes = large ? this.large.borrow(length) : this.bytes
    return place
  }

  reset(): void {
    this.beforeReset()
    // Once outgrown, the old buffer was treated as immutable, and output may still point into it.
    if (this.outgrown) this.usual = Buffer.allocUnsafeSlow(CAPACITY)
    this.bytes = this.usual
    this.used = 0
  }
}

export interface Place {
  bytes: Buffer
  start: number
}
