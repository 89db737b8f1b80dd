const MAX_SPARE_BYTES = 64 * 1024 * 1024

/** The buffers of large packets, used again where possible: a new one for each keeps the garbage collector busy. */
export class LargeBuffers {
  /** The size of the buffers that unflushed output may point into. */
  lentBytes = 0
  spareBytes = 0
  private lent: Buffer[] = []
  private spare: Buffer[] = []
  private lentSinceTrim = false

  /** A spare buffer of one to two times that size, if there is one. */
  takeSpare(size: number): Buffer | undefined {
    const index = this.spare.findLastIndex(({ length }) => length >= size && length <= 2 * size)
    if (index < 0) return undefined
    this.spareBytes -= this.spare[index].length
    return this.spare.splice(index, 1)[0]
  }

  /** A buffer of at least that size, valid until the next flush. */
  borrow(size: number): Buffer {
    const bytes = this.takeSpare(size) ?? Buffer.allocUnsafeSlow(size)
    this.lend(bytes)
    return bytes
  }

  /** Keeps the buffer unchanged until the next flush, after which it becomes a spare. */
  lend(bytes: Buffer): void {
    this.lent.push(bytes)
    this.lentBytes += bytes.length
    this.lentSinceTrim = true
  }

  /** Gives up reusing the buffers lent so far, because some output points into them beyond the flush. */
  forfeit(): void {
    this.lent = []
  }

  /** Call when all output has been flushed. */
  reclaim(): void {
    for (const bytes of this.lent.splice(0)) {
      this.spare.push(bytes)
      this.spareBytes += bytes.length
    }
    while (this.spareBytes > MAX_SPARE_BYTES) this.spareBytes -= (this.spare.shift() as Buffer).length
    this.lentBytes = 0
  }

  /** Gives the memory back if no large packet came since the last call. */
  trim(): void {
    if (!this.lentSinceTrim) this.dropSpares()
    this.lentSinceTrim = false
  }

  dropSpares(): void {
    this.spare.length = this.spareBytes = 0
  }
}
