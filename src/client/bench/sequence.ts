import type { Faults } from './load.js'

/** What one subscriber has had of one publisher's messages, which are numbered from 0. */
export class Sequence {
  /** One more than the highest number seen. */
  next = 0
  /** A bit for each message that was skipped, from the first gap on. */
  private missing: Uint8Array | undefined = undefined

  /** Message `n` is on topic `n % topics`. */
  constructor(
    private readonly length: number,
    private readonly topics: number,
    private readonly faults: Faults,
  ) {}

  /** False for a repeat. */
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
