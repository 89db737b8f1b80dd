import type { Faults } from './load.js'

/** Tracks which of one publisher's messages, numbered from 0, one subscriber has received. */
export class Sequence {
  /** One more than the highest number seen. */
  next = 0
  /** A bit for each skipped message. Allocated at the first gap. */
  private missing: Uint8Array | undefined = undefined

  /** Message `n` is on topic `n % topics`. */
  constructor(
    private readonly length: number,
    private readonly topics: number,
    private readonly faults: Faults,
  ) {}

  /** Returns false for a duplicate. */
  note(number: number): boolean {
    if (number >= this.next) {
      while (this.next < number) this.flip(this.next++)
      this.next++
      return true
    }
    if (!this.isMissing(number)) {
      this.faults.repeated++
      return false
    }
    this.flip(number)
    // MQTT keeps order only within a topic. [MQTT-4.6.0-5]
    let later = number + this.topics
    while (later < this.next && this.isMissing(later)) later += this.topics
    if (later < this.next) this.faults.reordered++
    return true
  }

  private isMissing(number: number): boolean {
    return this.missing !== undefined && (this.missing[number >> 3] & (1 << (number & 7))) !== 0
  }

  private flip(number: number): void {
    this.missing ??= new Uint8Array(Math.ceil(this.length / 8))
    this.missing[number >> 3] ^= 1 << (number & 7)
  }
}
