import { randomBytes } from 'node:crypto'
import { viewOf } from '../../mqtt/bytes.js'
import type { Publish } from '../../mqtt/publish.js'
import type { Content } from '../../mqtt/publish-head.js'

/** A payload begins with a stamp: its publisher and sequence number. */
export const STAMP_BYTES = 8
/** The sequence number of the messages that test delivery before a run. */
export const PROBE = -1
const VARIANTS = 251
/** Up to this length, a loop is faster than a native call. */
const SHORT_COMPARE = 256

/** After its stamp, each payload is a different slice of one random buffer, so that swapped payloads are detected. */
export class Payloads {
  private readonly content: Content

  constructor(readonly size: number) {
    const bytes = randomBytes(size + VARIANTS)
    this.content = { bytes, propertiesStart: 0, payloadStart: 0, end: 0, expiryAt: 0, aliasAt: 0 }
  }

  /** The payload without its stamp written. Valid until the next call. */
  of(publisher: number, sequence: number): Content {
    const { content } = this
    content.propertiesStart = content.payloadStart = (publisher + sequence + 1) % VARIANTS
    content.end = content.payloadStart + this.size
    return content
  }

  matches({ bytes, payloadStart, end }: Publish, publisher: number, sequence: number): boolean {
    const { bytes: wanted, payloadStart: from, end: to } = this.of(publisher, sequence)
    const { size } = this
    if (end - payloadStart !== size) return false
    if (size > SHORT_COMPARE || size < STAMP_BYTES + 4)
      return bytes.compare(wanted, from + STAMP_BYTES, to, payloadStart + STAMP_BYTES, end) === 0
    const got = viewOf(bytes)
    const sent = viewOf(wanted)
    for (let at = STAMP_BYTES; at < size; at += 4) {
      // The last word may overlap the one before, but never the stamp.
      const word = Math.min(at, size - 4)
      if (got.getInt32(payloadStart + word, true) !== sent.getInt32(from + word, true)) return false
    }
    return true
  }
}
